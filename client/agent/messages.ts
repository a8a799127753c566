import { META } from "../../core/api/version.ts";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { textOf } from "../../core/text/long-numbers.ts";

export type Id = string | number;

export interface Message {
  jsonrpc?: "2.0";
  id?: Id;
  method?: string;
  params?: JsonObject;
  result?: JsonObject;
  error?: JsonObject;
}

export type Request = Message & { id: Id; method: string };

/** Who is at the other end of a transport. */
export interface Client {
  /** The client speaks 2026-07-28 or later. */
  isModern: boolean;
  capabilities: JsonObject;
  /** The client's `initialize` parameters. A modern client has only the `clientInfo`. */
  hello: JsonObject;
}

export const RPC = {
  parse: -32700,
  invalidRequest: -32600,
  methodNotFound: -32601,
  invalidParams: -32602,
  internal: -32603,
  headerMismatch: -32020,
  missingCapability: -32021,
  unsupportedVersion: -32022,
};
export const METHOD_NOT_FOUND = { code: RPC.methodNotFound, message: "Method not found" };

/** A legacy client introduces itself in `initialize`, and a modern one in each request. */
export function clientOf({ method, params = {} }: Message): Client {
  const meta = metaOf(params);
  const isModern = META.version in meta;
  const clientInfo = meta[META.clientInfo];
  const hello: JsonObject = method === "initialize" && !isModern ? params : clientInfo ? { clientInfo } : {};
  const capabilities = isModern ? meta[META.capabilities] : hello.capabilities;
  return { isModern, hello, capabilities: isObject(capabilities) ? capabilities : {} };
}

export function metaOf(holder: JsonObject | undefined): JsonObject {
  return isObject(holder?._meta) ? holder._meta : {};
}

/** A result that no modern server has made, in that era's form. It is one caller's, and is not to be kept. */
export function asModern(method: string, result: JsonObject): JsonObject {
  const isCacheable = /^(server\/discover|resources\/read|.*\/list)$/.test(method);
  return { resultType: "complete", ...(isCacheable && { ttlMs: 0, cacheScope: "private" }), ...result };
}

/** Over HTTP, a modern server wants the arguments that are marked `x-mcp-header` as headers too. */
export function paramHeaders(schema: unknown, args: unknown): Record<string, string> {
  if (!isObject(schema) || !isObject(schema.properties) || !isObject(args)) return {};
  const headers: Record<string, string> = {};
  for (const [name, property] of Object.entries(schema.properties)) {
    const [value, header] = [args[name], isObject(property) && property["x-mcp-header"]];
    if (typeof header !== "string" || value === undefined || value === null)
      Object.assign(headers, paramHeaders(property, value));
    else {
      const text = textOf(value);
      const isPlain = /^[\x21-\x7e]([\x20-\x7e]*[\x21-\x7e])?$/.test(text) && !text.startsWith("=?base64?");
      headers[`Mcp-Param-${header}`] = isPlain ? text : `=?base64?${Buffer.from(text).toString("base64")}?=`;
    }
  }
  return headers;
}
