import type { JsonObject } from "../../../core/text/json.ts";
import { visible, visibleJson } from "../../../core/text/visible.ts";
import { namesInPi } from "../builtin/internals.ts";
import type { TurnLink } from "../protocol.ts";
import { Guard } from "./guard.ts";
import type { Context, ExtensionApi, Transport } from "./pi-types.ts";

/** Holds the policy on the connections of Pi's built-in MCP, where tools have their own names. */
export class BuiltinGuard {
  /** For Pi's MCP extension, in place of Pi's own. */
  readonly api: ExtensionApi;
  /** Whether Pi has taken its servers and their transports from us. */
  readonly taken = { servers: false, transports: false };
  readonly #guard: Guard;
  /** The calls that were approved, and have yet to be sent. */
  readonly #approved: string[] = [];

  constructor(api: ExtensionApi, link: TurnLink) {
    let hasTools = false;
    const registerTool = (definition: object): void => {
      hasTools = true;
      api.registerTool(definition);
    };
    this.api = Object.assign(Object.create(api), { registerTool });
    this.#guard = new Guard(api, link, () =>
      hasTools && !(this.taken.servers && this.taken.transports)
        ? "this Pi's MCP support has tools that did not come through the turn's connections."
        : undefined,
    );
    // Ahead of the call where its name is known, since Pi's time limit for a call would otherwise run while the user thinks.
    const asked = link.seed.servers.flatMap(({ name: server, askTools }) =>
      askTools.flatMap((tool) => namesInPi(server, tool).map((name) => ({ name, id: idOf(server, tool) }))),
    );
    api.on("tool_call", async ({ toolName, input }, context) => {
      const { id } = asked.find(({ name }) => name === toolName) ?? {};
      const reason = id && (await whyNotApproved(context, toolName, input));
      if (id && !reason) this.#approved.push(id);
      return reason ? { block: true, reason } : undefined;
    });
  }

  /** The object stays Pi's own, since Pi goes by its class. */
  screen(server: string, url: unknown, transport: Transport): Transport {
    const [send, onMessage] = [transport.send.bind(transport), transport.onMessage.bind(transport)];
    const screen = this.#guard.screen(server, url, send);
    const waiting = new Set<unknown>();
    transport.send = async (message, options) => {
      const { id, method, params } = message;
      if (method === "notifications/cancelled") waiting.delete(params?.requestId);
      if (method !== "tools/call") return send(message, options);
      waiting.add(id);
      const reason = await screen.admit(params).then(() => this.#whyNotSent(server, String(params?.name), params));
      if (!waiting.delete(id) || options?.signal?.aborted) return;
      if (reason) throw new Error(reason);
      return send(message, options);
    };
    transport.onMessage = (listener) =>
      onMessage((message) => {
        const screened = screen.incoming(message);
        if (screened) listener(screened);
      });
    return transport;
  }

  async #whyNotSent(server: string, tool: string, params: JsonObject | undefined): Promise<string | undefined> {
    if (!this.#guard.asksAbout(server, tool)) return undefined;
    const at = this.#approved.indexOf(idOf(server, tool));
    if (at < 0) return whyNotApproved(this.#guard.context, `${tool} of ${server}`, params?.arguments);
    this.#approved.splice(at, 1);
    return undefined;
  }
}

/** Pi's built-in MCP has no approvals of its own. */
async function whyNotApproved(context: Context | undefined, tool: string, args: unknown): Promise<string | undefined> {
  if (!context?.hasUI) return "ask_unattended: this tool needs an approval, and nobody can give one.";
  const isApproved = await context.ui.confirm(`Allow ${visible(tool)}?`, visibleJson(args ?? {}));
  return isApproved ? undefined : "The user did not approve this call.";
}

function idOf(server: string, tool: string): string {
  return JSON.stringify([server, tool]);
}
