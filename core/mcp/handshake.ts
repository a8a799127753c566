import { ListingError } from "../api/failure.ts";
import { LAST_LEGACY_VERSION, META, MODERN_VERSION, VERSION } from "../api/version.ts";
import { isObject, type JsonObject } from "../text/json.ts";
import type { Channel, RequestOptions } from "./channel.ts";
import { garbled, RpcError } from "./errors.ts";

const UNSUPPORTED_VERSION = -32022;
const CLIENT_INFO = { name: "mcp-tool-store", version: VERSION };

/** What a server says of itself. */
export interface Greeting {
  capabilities: JsonObject;
  instructions?: string;
  serverInfo?: JsonObject;
  protocolVersion: string;
  /** The cache scope of a modern server's instructions, which may be written for one caller. */
  cacheScope?: unknown;
}

/** Who is connecting. Whatever it lacks is ours. */
export interface Introduction {
  clientCapabilities: JsonObject;
  /** A client's own `initialize` parameters, or the same from its `_meta`. */
  client?: JsonObject;
  /** For the `_meta` of a modern server's requests. */
  traceparent?: string;
}

export type Send = (method: string, params?: JsonObject, options?: RequestOptions) => Promise<JsonObject>;

/** Revisions up to 2025-11-25 open a session. The caller is to send `notifications/initialized` next. */
export async function initialize(channel: Channel, { clientCapabilities, client }: Introduction): Promise<Greeting> {
  const ours = { protocolVersion: LAST_LEGACY_VERSION, capabilities: clientCapabilities, clientInfo: CLIENT_INFO };
  const params = { ...ours, ...client };
  const result = await channel.request("initialize", params);
  const version = result.protocolVersion;
  if (typeof version !== "string" || !/^[\w.-]{1,32}$/.test(version)) throw garbled("no protocol version");
  // That revision has no session, so this answer is a way of refusing one.
  if (version === MODERN_VERSION) throw new RpcError({ code: UNSUPPORTED_VERSION });
  channel.useVersion(version);
  return greetingOf(result, result.serverInfo, version);
}

/** From 2026-07-28 on there is no session: each request says who is asking. */
export function modernSender(channel: Channel, { clientCapabilities, client, traceparent }: Introduction): Send {
  const _meta = {
    [META.version]: MODERN_VERSION,
    [META.clientInfo]: client?.clientInfo ?? CLIENT_INFO,
    [META.capabilities]: clientCapabilities,
  };
  channel.isModern = true;
  return (method, params, options) => {
    const own = isObject(params?._meta) ? params._meta : {};
    return channel.request(method, { ...params, _meta: { traceparent, ...own, ..._meta } }, options);
  };
}

export async function discover(send: Send): Promise<Greeting> {
  const result = await send("server/discover").catch((error: unknown) => {
    // A server that refuses a version and yet names it as supported is asked once more.
    const refused =
      error instanceof RpcError && error.rpcCode === UNSUPPORTED_VERSION && isObject(error.data) && error.data;
    if (refused && namesOurVersion(refused.supported)) return send("server/discover");
    throw error;
  });
  if (!namesOurVersion(result.supportedVersions)) {
    throw new ListingError("protocol_error", `The server does not speak protocol ${MODERN_VERSION}.`);
  }
  const serverInfo = isObject(result._meta) ? result._meta[META.serverInfo] : undefined;
  const greeting = greetingOf(result, serverInfo ?? result.serverInfo, MODERN_VERSION);
  return greeting.instructions ? { ...greeting, cacheScope: result.cacheScope ?? "private" } : greeting;
}

/** For a server that has named its revisions, where all are newer than ours. No other way to it can work then. */
export function unspokenVersions(error: unknown): ListingError | undefined {
  const named =
    error instanceof RpcError && error.rpcCode === UNSUPPORTED_VERSION && isObject(error.data) && error.data.supported;
  const isNewer = (version: unknown): boolean =>
    /^\d{4}-\d\d-\d\d$/.test(String(version)) && String(version) > MODERN_VERSION;
  if (!Array.isArray(named) || named.length === 0 || !named.every(isNewer)) return undefined;
  const message = `The server speaks only protocol ${named.slice(0, 3).join(", ")} (error ${UNSUPPORTED_VERSION}). The newest spoken here is ${MODERN_VERSION}.`;
  return new ListingError("protocol_error", message);
}

function namesOurVersion(versions: unknown): boolean {
  return Array.isArray(versions) && versions.includes(MODERN_VERSION);
}

function greetingOf(
  { capabilities, instructions }: JsonObject,
  serverInfo: unknown,
  protocolVersion: string,
): Greeting {
  return {
    capabilities: isObject(capabilities) ? capabilities : {},
    instructions: typeof instructions === "string" ? instructions : undefined,
    serverInfo: isObject(serverInfo) ? serverInfo : undefined,
    protocolVersion,
  };
}
