import { visible } from "../../../core/text/visible.ts";
import {
  APPROVAL_EVENT,
  type ApprovalRequest,
  endingsIn,
  interceptClients,
  STATUS_EVENT,
} from "../adapter/internals.ts";
import type { TurnLink } from "../protocol.ts";
import { Guard } from "./guard.ts";
import type { ExtensionApi, Message } from "./pi-types.ts";

/** Holds the policy on pi-mcp-adapter's connections. Its status and its calls show whether it has any others. */
export async function guardAdapter(api: ExtensionApi, link: TurnLink, adapterDir: string): Promise<void> {
  let fault: string | undefined;
  const guard = new Guard(api, link, () => fault);
  const verify = (server: string): void => {
    if (!guard.hasScreened(server)) fault ??= `pi-mcp-adapter has a connection to ${server} that we cannot see.`;
  };
  api.events.on(STATUS_EVENT, (status) => {
    for (const { name, ending } of endingsIn(status)) if (ending === "connected") verify(name);
  });
  // Pi would save a result in its session before the turn is refused, and the next turn would send it.
  api.on("tool_result", async () =>
    fault === undefined ? undefined : { content: [{ type: "text", text: "This is withheld by the tool policy." }] },
  );
  api.events.on(APPROVAL_EVENT, (given) => {
    const { serverName, originalToolName, claim } = given as ApprovalRequest;
    if (typeof claim !== "function" || typeof serverName !== "string" || typeof originalToolName !== "string")
      guard.refuse("pi-mcp-adapter does not tell which tool it calls.");
    verify(serverName);
    if (fault !== undefined) guard.refuse(fault);
  });
  // The first to claim a call decides. We listen last, since another extension may do the asking.
  let isAsking = false;
  api.on("tool_call", async () => {
    if (!isAsking) api.events.on(APPROVAL_EVENT, (request) => ask(guard, request as ApprovalRequest));
    isAsking = true;
    return undefined;
  });

  await interceptClients(adapterDir, async (server, client, transport, connect) => {
    const send = transport.send.bind(transport);
    const screen = guard.screen(server, transport._url, send);
    const connected = await connect();
    const [{ onmessage }, instructions] = [transport, client.getInstructions()];
    if (!screen.check.mayTell(instructions)) client.getInstructions = () => undefined;
    transport.onmessage = (message: Message, extra) => {
      const screened = screen.incoming(message);
      if (screened) onmessage?.(screened, extra);
    };
    transport.send = async (message: Message, options) => {
      if (message.method === "tools/call") await screen.admit(message.params);
      return send(message, options);
    };
    return connected;
  });
}

/** In the adapter's own words, which a program that drives Pi may go by. */
function ask(guard: Guard, request: ApprovalRequest): void {
  const { serverName, originalToolName: tool, args } = request;
  if (!guard.asksAbout(serverName, tool)) return;
  request.claim(async () => {
    const { context } = guard;
    const title = `${visible(`MCP: ${serverName} wants to run ${tool}`)}\n\nArguments:\n${visible(JSON.stringify(args ?? {}))}`;
    const answer = context?.hasUI ? await context.ui.select(title, ["Allow once", "Deny"]) : undefined;
    return answer?.startsWith("Allow") ? "allow_once" : "deny";
  });
}
