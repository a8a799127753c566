import {
  CLIENT_CAPABILITIES_META_KEY,
  CLIENT_INFO_META_KEY,
  LATEST_PROTOCOL_VERSION,
  PROTOCOL_VERSION_META_KEY,
  SERVER_INFO_META_KEY,
} from "@modelcontextprotocol/client";
import { ListingError } from "../core/failure.ts";
import { isObject, type JsonObject } from "../core/json.ts";
import { VERSION } from "../core/version.ts";
import type { Channel } from "./channel.ts";
import { garbled, RpcError } from "./errors.ts";

const MODERN_VERSION = "2026-07-28";
const UNSUPPORTED_VERSION = -32022;
const CLIENT_INFO = { name: "mcp-tool-store", version: VERSION };

/** What a server says of itself. */
export interface Greeting {
  capabilities: JsonObject;
  instructions?: string;
  serverInfo?: JsonObject;
  protocolVersion: string;
}

export type Send = (method: string, params?: JsonObject) => Promise<JsonObject>;

/** Revisions up to 2025-11-25 open a session. */
export async function initialize(channel: Channel, capabilities: JsonObject): Promise<Greeting> {
  const params = { protocolVersion: LATEST_PROTOCOL_VERSION, capabilities, clientInfo: CLIENT_INFO };
  const result = await channel.request("initialize", params);
  const version = result.protocolVersion;
  if (typeof version !== "string" || !/^[\w.-]{1,32}$/.test(version)) throw garbled("no protocol version");
  channel.useVersion(version);
  await channel.notify("notifications/initialized");
  return greetingOf(result, result.serverInfo, version);
}

/** From 2026-07-28 on there is no session: each request says who is asking. */
export function modernSender(channel: Channel, capabilities: JsonObject): Send {
  const _meta = {
    [PROTOCOL_VERSION_META_KEY]: MODERN_VERSION,
    [CLIENT_INFO_META_KEY]: CLIENT_INFO,
    [CLIENT_CAPABILITIES_META_KEY]: capabilities,
  };
  return (method, params) => channel.request(method, { ...params, _meta });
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
  const serverInfo = isObject(result._meta) ? result._meta[SERVER_INFO_META_KEY] : undefined;
  return greetingOf(result, serverInfo ?? result.serverInfo, MODERN_VERSION);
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
