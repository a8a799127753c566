import { shortHash } from "../service/core/hash.ts";
import { LIMITS } from "../service/core/limits.ts";
import type { Plan, SessionState, Stats, Token } from "../service/core/schemas/replies.ts";
import type { Invalidation, PlanRequest, TokenRequest, UploadRequest } from "../service/core/schemas/requests.ts";
import { ToolStoreError } from "./errors.ts";
import { type Call, httpCall } from "./http-call.ts";

const DEFAULT_TIMEOUT_MS = 10_000;
const PLAN_GRACE_MS = 2_000;

export interface ClientOptions {
  /** Such as `http://127.0.0.1:7420`. A path is kept, for a service behind a gateway. */
  url: string;
  /** A key or a session token. */
  apiKey?: string;
  /** For each call. By default 10 s, and for a plan its `deadlineMs` plus 2 s. */
  timeoutMs?: number;
}

export interface CallOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
}

/**
 * The REST API, typed. A call throws `ToolStoreHttpError`, `ToolStoreNetworkError` or `ToolStoreTimeoutError`, or
 * its signal's reason.
 *
 * @example
 * const store = new ToolStoreClient({ url: "http://127.0.0.1:7420" });
 * const plan = await store.plan("chat-1", { scope: { speaker: "u1" }, servers: [{ name: "crm", url }] });
 */
export class ToolStoreClient {
  /** A hash of the URL and the key, under which a caller can keep listings apart from another client's. */
  readonly cacheKey: string;
  readonly #base: URL;
  readonly #headers: Record<string, string>;
  readonly #timeoutMs: number | undefined;

  constructor({ url, apiKey, timeoutMs }: ClientOptions) {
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
    this.cacheKey = shortHash(base.href, key);
  }

  /** What to seed this turn from. */
  async plan(sessionId: string, request: PlanRequest, options?: CallOptions): Promise<Plan> {
    const usualMs = (request.deadlineMs ?? LIMITS.defaultDeadlineMs) + PLAN_GRACE_MS;
    return asPlan(await this.#call("POST", `${pathOf(sessionId)}/plan`, request, options, usualMs));
  }

  /** Hands in what the runner listed. After a 409 `stale_ticket`, plan and list again; do not resend. */
  async upload(sessionId: string, request: UploadRequest, options?: CallOptions): Promise<Plan> {
    return asPlan(await this.#call("POST", `${pathOf(sessionId)}/listings`, request, options));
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

  /** The tenant's last hour. Needs an admin key. */
  getStats(options?: CallOptions): Promise<Stats> {
    return this.#call("GET", "v1/stats", undefined, options);
  }

  #call<T>(
    method: Call["method"],
    path: string,
    body: unknown,
    options: CallOptions = {},
    usualMs = DEFAULT_TIMEOUT_MS,
  ): Promise<T> {
    return httpCall({
      method,
      url: new URL(path, this.#base),
      headers: body === undefined ? this.#headers : { ...this.#headers, "content-type": "application/json" },
      body: JSON.stringify(body),
      timeoutMs: options.timeoutMs ?? this.#timeoutMs ?? usualMs,
      signal: options.signal,
    }) as Promise<T>;
  }
}

function pathOf(sessionId: string): string {
  // These would name another route.
  if (!sessionId || sessionId === "." || sessionId === "..")
    throw new TypeError('A session id cannot be empty, "." or "..".');
  return `v1/sessions/${encodeURIComponent(sessionId)}`;
}

function asPlan(body: Partial<Plan> | undefined): Plan {
  if (Array.isArray(body?.servers) && Array.isArray(body.dropped) && body.listings) return body as Plan;
  throw new ToolStoreError("The tool store's answer is not a plan.");
}
