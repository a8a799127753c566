import { isObject, type JsonObject } from "../../service/core/json.ts";

// What differs between a message of 2026-07-28 and one of the revisions before it.

const META = "io.modelcontextprotocol/";
export const SUBSCRIPTION_ID = `${META}subscriptionId`;
const ENVELOPE = ["protocolVersion", "clientInfo", "clientCapabilities"].map((name) => META + name);
const CACHEABLE = /^(server\/discover|resources\/read|.*\/list)$/;

/** The capabilities that a modern client declares with each request. A legacy client's request has none. */
export function modernCapabilitiesIn(params: JsonObject | undefined): JsonObject | undefined {
  const meta = metaOf(params);
  if (!(`${META}protocolVersion` in meta)) return undefined;
  const capabilities = meta[`${META}clientCapabilities`];
  return isObject(capabilities) ? capabilities : {};
}

export function metaOf(params: JsonObject | undefined): JsonObject {
  return isObject(params?._meta) ? params._meta : {};
}

/** A request's parameters without the client's introduction, which the connection to the server makes in its own way. */
export function withoutEnvelope(params: JsonObject | undefined): JsonObject | undefined {
  if (!params?._meta) return params;
  const kept = Object.entries(metaOf(params)).filter(([key]) => !ENVELOPE.includes(key));
  return { ...params, _meta: kept.length > 0 ? Object.fromEntries(kept) : undefined };
}

/** A result as this client expects it. Whatever passes through here is one caller's, and is not to be kept. */
export function resultFor(isModern: boolean, method: string, result: JsonObject): JsonObject {
  if (!isModern) {
    const { resultType: _, ...rest } = result;
    return rest;
  }
  return { resultType: "complete", ...(CACHEABLE.test(method) && { ttlMs: 0, cacheScope: "private" }), ...result };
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
      const text = String(value);
      const isPlain = /^[\x21-\x7e]([\x20-\x7e]*[\x21-\x7e])?$/.test(text) && !text.startsWith("=?base64?");
      headers[`Mcp-Param-${header}`] = isPlain ? text : `=?base64?${Buffer.from(text).toString("base64")}?=`;
    }
  }
  return headers;
}
