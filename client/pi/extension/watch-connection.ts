import type { RawListing } from "../../../core/api/requests.ts";
import { MODERN_VERSION } from "../../../core/api/version.ts";
import { hintsOf, type PagedList } from "../../../core/listing/freshness.ts";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import { driftOf, isUnknownTool } from "../../turn/drift.ts";
import { PolicyCheck } from "../../turn/policy-check.ts";
import { isRefusal } from "../builtin/internals.ts";
import { type SeededServer, secretsIn, type TurnLink } from "../protocol.ts";
import type { Message, Transport } from "./pi-types.ts";
import type { SuppliedListings } from "./turn-events.ts";

/** Notes for the runner what passes over one of Pi's real connections, and changes none of it. */
export function watchConnection(
  transport: Transport,
  latest: () => SeededServer,
  link: TurnLink,
  supplied: SuppliedListings,
): Transport {
  const { name: server } = latest();
  const begun = Date.now();
  const requests = new Map<Message["id"], Message>();
  let greeting: Omit<RawListing, "tools"> | undefined;
  let tools: PagedList = { items: [], pages: [] };
  let usedRoots: true | undefined;
  let isClosing = false;

  const onList = (): void => {
    const { listing: seeded, config, policy, supplies, pins } = latest();
    const { capabilities, instructions, serverInfo, protocolVersion } = greeting ?? seeded ?? {};
    const shown = { capabilities, instructions, serverInfo, protocolVersion, tools: tools.items };
    if (supplies) {
      const hints = { ...hintsOf(tools, []), usedRoots };
      link.note({ type: "listed", server, ms: Date.now() - begun, listing: shown, hints });
      supplied.end(server);
    } else if (seeded) {
      const check = new PolicyCheck(policy, pins, () => secretsIn(latest().secrets, link.env));
      const isWrong = driftOf(seeded, shown, check, "url" in config).length > 0;
      link.note({ type: "checked", server, sign: isWrong ? "changed" : undefined });
    }
  };

  const onAnswer = ({ method, params }: Message, { result, error }: Message): void => {
    if (method === "tools/call") {
      const text = error?.message ?? (result?.isError ? JSON.stringify(result.content) : "");
      if (isUnknownTool(text)) link.note({ type: "checked", server, sign: "unknown_tool" });
    } else if (result && (method === "initialize" || method === "server/discover")) {
      greeting = greetingOf(method, result);
      const { listing: seeded } = latest();
      if (!greeting.capabilities?.tools) onList();
      // Pi asks for no tools of a server whose seed did not advertise any.
      else if (seeded && !seeded.capabilities.tools && seeded.tools.length === 0) {
        link.note({ type: "checked", server, sign: "changed" });
        supplied.end(server);
      }
    } else if (method === "tools/list" && Array.isArray(result?.tools)) {
      if (params?.cursor === undefined) tools = { items: [], pages: [] };
      tools = { items: tools.items.concat(result.tools), pages: [...tools.pages, result] };
      if (!result.nextCursor) onList();
    }
  };

  transport.onMessage((message) => {
    const request = message.method === undefined ? requests.get(message.id) : undefined;
    if (request) requests.delete(message.id);
    try {
      if (request) onAnswer(request, message);
      else if (message.method === "roots/list") usedRoots = true;
      else if (message.method === "notifications/tools/list_changed" && !latest().supplies) {
        link.note({ type: "checked", server, sign: "notified" });
      }
    } catch {
      // A list past the store's limits is still Pi's to use.
    }
  });
  transport.onClose(() => {
    if (!isClosing && !greeting && tools.pages.length === 0) link.note({ type: "failed", server, code: "unreachable" });
    supplied.end(server);
  });

  // The object stays Pi's own, since Pi goes by its class.
  const [send, close] = [transport.send.bind(transport), transport.close.bind(transport)];
  transport.send = (message, options) => {
    if (message.method !== undefined && message.id !== undefined) requests.set(message.id, message);
    if (message.method === "tools/call" || message.method === "resources/read") link.note({ type: "called", server });
    return send(message, options).catch((error: Error) => {
      requests.delete(message.id);
      if (isRefusal(error)) link.note({ type: "checked", server, sign: "refused" });
      throw error;
    });
  };
  transport.close = () => {
    isClosing = true;
    return close();
  };
  return transport;
}

function greetingOf(method: string, result: JsonObject): Omit<RawListing, "tools"> {
  const { capabilities, instructions, _meta } = result;
  const serverInfo = (isObject(_meta) && _meta["io.modelcontextprotocol/serverInfo"]) || result.serverInfo;
  return {
    capabilities: isObject(capabilities) ? capabilities : {},
    instructions: typeof instructions === "string" ? instructions : undefined,
    serverInfo: isObject(serverInfo) ? serverInfo : undefined,
    protocolVersion: method === "initialize" ? String(result.protocolVersion) : MODERN_VERSION,
  };
}
