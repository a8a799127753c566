import { promisify } from "node:util";
import { LIMITS } from "../core/api/limits.ts";
import type { Plan, PlanUpdate, SessionState, Token } from "../core/api/replies.ts";
import type { Invalidation, PlanRequest, TokenRequest, TurnReport, UploadRequest } from "../core/api/requests.ts";
import type { ServerHistory } from "../core/api/server-history.ts";
import type { Stats } from "../core/api/stats.ts";
import { REQUEST_ID, traceparentOf } from "../core/api/traceparent.ts";
import { shortHash } from "../core/text/hash.ts";
import { isObject } from "../core/text/json.ts";
import { stringifyExactly } from "../core/text/long-numbers.ts";
import { checkOptionTypes, checkScope, type OptionTypes } from "./check-options.ts";
import { ToolStoreError } from "./errors.ts";
import { type Call, httpCall, httpLines } from "./http-call.ts";

export const DEFAULT_URL = "http://127.0.0.1:7420";
const DEFAULT_TIMEOUT_MS = 10_000;
const PLAN_GRACE_MS = 2_000;
/** A larger upload is compressed, since proxies commonly refuse a body over 1 MiB. */
const PLAIN_UPLOAD_BYTES = 256 * 1024;
const TOKEN_PREFIX = "mts1.";

export interface ClientOptions {
  /** A path is kept, for a service behind a gateway. Default: `TOOL_STORE_URL`, or `http://127.0.0.1:7420`. */
  url?: string;
  /** A key or a session token. Default, where no `url` is given: `TOOL_STORE_API_KEY`. */
  apiKey?: string;
  /** For each call. By default 10 s, and for a plan its `deadlineMs` plus 2 s. */
  timeoutMs?: number;
}

/** A turn's own option, which keeps the digits of long numbers. It is a symbol, since no caller has a use for it. */
export const PARSE = Symbol("parse");

export interface CallOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
  /** A W3C `traceparent`. The service logs it, puts its spans under it, and passes it on to MCP servers. */
  traceparent?: string;
  /** For the service's log: up to 128 letters, digits and `_.:=/+-`. */
  requestId?: string;
}

const CALL_OPTIONS: OptionTypes<CallOptions> = {
  signal: "object",
  timeoutMs: "number",
  traceparent: "string",
  requestId: "string",
};

/**
 * The REST API, typed. A call throws `ToolStoreHttpError`, `ToolStoreNetworkError` or `ToolStoreTimeoutError`, or
 * its signal's reason.
 *
 * @example
 * const store = new ToolStoreClient();
 * const plan = await store.plan("chat-1", { scope: { speaker: "u1" }, servers: [{ name: "crm", url }] });
 */
export class ToolStoreClient {
  /**
   * A hash of the URL and the key, under which a caller can keep listings apart from another client's. It is the same
   * for all session tokens, since a session may have a new one on every turn.
   */
  readonly cacheKey: string;
  readonly #base: URL;
  readonly #headers: Record<string, string>;
  readonly #timeoutMs: number | undefined;

  constructor(options: ClientOptions = {}) {
    checkOptionTypes(options, { url: "string", apiKey: "string", timeoutMs: "number" });
    const { TOOL_STORE_URL: usual, TOOL_STORE_API_KEY: usualKey } = process.env;
    // The environment's key goes only to the environment's service.
    const {
      url = usual || DEFAULT_URL,
      apiKey = options.url === undefined ? usualKey : undefined,
      timeoutMs,
    } = options;
    const base = URL.parse(url);
    if (!base || !/^https?:$/.test(base.protocol))
      throw new TypeError("The tool store's URL must begin with http:// or https://.");
    if (!base.pathname.endsWith("/")) base.pathname += "/";
    const key = apiKey?.trim();
    if (key && !/^[\x21-\x7e]+$/.test(key))
      throw new TypeError("The tool store's API key must be ASCII with no spaces.");
    this.#base = base;
    this.#headers = key ? { authorization: `Bearer ${key}` } : {};
    this.#timeoutMs = timeoutMs;
    this.cacheKey = shortHash(base.href, key?.startsWith(TOKEN_PREFIX) ? TOKEN_PREFIX : key);
  }

  /** What to seed this turn from. */
  async plan(sessionId: string, request: PlanRequest, options?: CallOptions): Promise<Plan> {
    return asPlan(await this.#call("POST", `${pathOf(sessionId)}/plan`, request, options, usualMsFor(request)));
  }

  /**
   * The same plan in parts: at once what is ready, then each server as it ends. The last part has nothing `pending`.
   *
   * @example
   * for await (const { servers, listings } of store.streamPlan("chat-1", request)) seed(servers, listings);
   */
  async *streamPlan(sessionId: string, request: PlanRequest, options?: CallOptions): AsyncGenerator<PlanUpdate> {
    const call = this.#callOf("POST", `${pathOf(sessionId)}/plan`, request, options, usualMsFor(request));
    let isWhole = false;
    for await (const line of httpLines({ ...call, headers: { ...call.headers, accept: "application/x-ndjson" } })) {
      const update: PlanUpdate = { pending: [], ...asPlan(line as Partial<Plan> | undefined) };
      isWhole = update.pending.length === 0;
      yield update;
    }
    if (!isWhole) throw new ToolStoreError("The tool store's answer ended before the plan did.");
  }

  /** Tells the service what a turn saw, so that the session's next turn is right. */
  async report(sessionId: string, report: TurnReport, options?: CallOptions): Promise<void> {
    await this.#call("POST", `${pathOf(sessionId)}/reports`, report, options);
  }

  /** Hands in what the runner listed. After a 409 `stale_ticket`, plan and list again; do not resend. */
  async upload(sessionId: string, request: UploadRequest, options?: CallOptions): Promise<Plan> {
    const call = this.#callOf("POST", `${pathOf(sessionId)}/listings`, request, options);
    return asPlan((await httpCall(await compressed(call))) as Partial<Plan> | undefined);
  }

  /** Once this resolves, no plan that it covers gets a listing begun before it. */
  async invalidate(target: Invalidation, options?: CallOptions): Promise<void> {
    await this.#call("POST", "v1/invalidations", target, options);
  }

  /** What a session holds, and its latest drops. Needs an admin key. */
  async getSession(sessionId: string, options?: CallOptions): Promise<SessionState> {
    return this.#call("GET", pathOf(sessionId), undefined, options);
  }

  async deleteSession(sessionId: string, options?: CallOptions): Promise<void> {
    await this.#call("DELETE", pathOf(sessionId), undefined, options);
  }

  /** A runner's rights on one session and scope. Needs an admin key. */
  createToken(request: TokenRequest, options?: CallOptions): Promise<Token> {
    return this.#call("POST", "v1/tokens", request, options);
  }

  /** The tenant's turns and servers, with advice, over the last `hours`: 1 by default, 168 at most. Needs an admin key. */
  getStats({ hours = 1, ...options }: CallOptions & { hours?: number } = {}): Promise<Stats> {
    return this.#call("GET", `v1/stats?hours=${Number(hours)}`, undefined, options);
  }

  /** A server's latest tools, largest first, and what has changed in them. Needs an admin key. */
  async getServer(name: string, options?: CallOptions): Promise<ServerHistory> {
    return this.#call("GET", `v1/servers/${segmentOf(name, "A server's name")}`, undefined, options);
  }

  async #call<T>(
    method: Call["method"],
    path: string,
    body: unknown,
    options?: CallOptions,
    usualMs?: number,
  ): Promise<T> {
    return httpCall(this.#callOf(method, path, body, options, usualMs)) as Promise<T>;
  }

  #callOf(
    method: Call["method"],
    path: string,
    body: unknown,
    options: CallOptions & { [PARSE]?: Call["parse"] } = {},
    usualMs = DEFAULT_TIMEOUT_MS,
  ): Call {
    checkOptionTypes(options, CALL_OPTIONS);
    // JSON would drop a key with no value, and the service could not tell.
    if (isObject(body)) checkScope(body.scope);
    const headers = { ...this.#headers, ...traceHeadersOf(options) };
    return {
      method,
      url: new URL(path, this.#base),
      headers: body === undefined ? headers : { ...headers, "content-type": "application/json" },
      body: body === undefined ? body : stringifyExactly(body),
      parse: options[PARSE] ?? JSON.parse,
      timeoutMs: options.timeoutMs ?? this.#timeoutMs ?? usualMs,
      signal: options.signal,
    };
  }
}

async function compressed(call: Call): Promise<Call> {
  if (Buffer.byteLength(call.body ?? "") <= PLAIN_UPLOAD_BYTES) return call;
  const body = await promisify(process.getBuiltinModule("node:zlib").gzip)(call.body ?? "");
  return { ...call, body, headers: { ...call.headers, "content-encoding": "gzip" } };
}

function traceHeadersOf({ traceparent: given, requestId }: CallOptions): Record<string, string> {
  if (requestId !== undefined && !REQUEST_ID.test(requestId))
    throw new TypeError("A request id must be 1 to 128 letters, digits and _.:=/+-");
  const traceparent = traceparentOf(given);
  return { ...(traceparent && { traceparent }), ...(requestId && { "x-request-id": requestId }) };
}

function usualMsFor({ deadlineMs = LIMITS.defaultDeadlineMs }: PlanRequest): number {
  return deadlineMs + PLAN_GRACE_MS;
}

function pathOf(sessionId: string): string {
  return `v1/sessions/${segmentOf(sessionId, "A session id")}`;
}

function segmentOf(text: string, what: string): string {
  if (typeof text !== "string") throw new TypeError(`${what} must be a string, and is the call's first argument.`);
  // In a path, these ids would name another route.
  if (!text || text === "." || text === "..") throw new TypeError(`${what} cannot be empty, "." or "..".`);
  return encodeURIComponent(text);
}

function asPlan(body: Partial<Plan> | undefined): Plan {
  if (Array.isArray(body?.servers) && Array.isArray(body.dropped) && body.listings) return body as Plan;
  throw new ToolStoreError("The tool store's answer is not a plan.");
}
