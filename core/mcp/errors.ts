import { ListingError } from "../api/failure.ts";
import { isObject, type JsonObject } from "../text/json.ts";

const METHOD_NOT_FOUND = -32601;

/** The server answered with a JSON-RPC error. Only its code is shown. */
export class RpcError extends ListingError {
  readonly rpcCode: number | undefined;
  readonly data: unknown;
  /** The error as it came, for the client that made the request. It is never logged or stored. */
  readonly sent: JsonObject;

  constructor(error: unknown, httpStatus?: number) {
    const { code, data } = isObject(error) ? error : { code: undefined, data: undefined };
    const rpcCode = typeof code === "number" && Math.abs(code) < 1e6 ? code : undefined;
    const what = rpcCode === undefined ? "an error" : `JSON-RPC error ${rpcCode}`;
    if (httpStatus === undefined) super("protocol_error", `The server answered with ${what}.`);
    else super("http_error", `The server answered with HTTP ${httpStatus} and ${what}.`, { httpStatus });
    this.rpcCode = rpcCode;
    this.data = data;
    this.sent = isObject(error) ? error : {};
  }
}

/** The server took a request and gave no result. That may come on an event stream that we have not opened. */
export class NeedsStreamError extends ListingError {
  constructor() {
    super("protocol_error", "The server accepted a request and did not answer it.");
  }
}

export function isMethodNotFound(error: unknown): boolean {
  return error instanceof RpcError && error.rpcCode === METHOD_NOT_FOUND;
}

export function garbled(what: string): ListingError {
  return new ListingError("protocol_error", `The server's answer is not MCP: ${what}.`);
}

export function statusError(httpStatus: number, retryAfter: string | null): ListingError {
  if (httpStatus === 401)
    return new ListingError("auth_required", "The server wants a valid credential.", { httpStatus });
  if (httpStatus === 403) return new ListingError("forbidden", "The server refuses this credential.", { httpStatus });
  const details = { httpStatus, retryAfterMs: waitOf(retryAfter) };
  if (httpStatus === 429) return new ListingError("rate_limited", "The server asks for fewer requests.", details);
  return new ListingError("http_error", `The server answered with HTTP ${httpStatus}.`, details);
}

/** `Retry-After` is a number of seconds or a date. */
function waitOf(retryAfter: string | null): number | undefined {
  if (retryAfter === null) return undefined;
  const ms = /^\d+(\.\d+)?$/.test(retryAfter) ? Number(retryAfter) * 1000 : Date.parse(retryAfter) - Date.now();
  return ms > 0 ? Math.min(Math.ceil(ms), Number.MAX_SAFE_INTEGER) : undefined;
}

/** What a failed connection means. Node's messages can hold the URL, so only its code is passed on. */
export function networkError(error: unknown): ListingError {
  let code = "";
  for (let cause = error; cause instanceof Error; cause = cause.cause) {
    if (cause instanceof ListingError) return cause;
    if ("code" in cause && /^[A-Z][A-Z0-9_]{2,60}$/.test(String(cause.code))) code = String(cause.code);
  }
  if (/^(HPE_|Z_|ERR__ERROR)/.test(code)) return garbled("broken HTTP");
  return new ListingError("unreachable", `The connection to the server failed${code && ` (${code})`}.`);
}
