import { getSetCookies, Headers, type RequestInit, Response } from "undici";
import { basicCredential } from "../core/secrets.ts";
import { VERSION } from "../core/version.ts";
import type { Dialer } from "./dialer.ts";
import { NeedsStreamError, networkError } from "./errors.ts";
import { isEventStream, refusalOf, tidyAnswer } from "./framing.ts";
import { ListingMeter } from "./listing-meter.ts";

const GOODBYE_MS = 3_000;

/** Set by HTTP or by the MCP transport. A caller's value for one of them is ignored. */
const TRANSPORT_HEADER =
  /^(host|accept|accept-encoding|content-(length|type|encoding)|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect|last-event-id|mcp-(session-id|protocol-version|method|name|param-.*))$/i;

export interface Endpoint {
  url: string;
  headers: Record<string, string>;
  /** The connection is for tool calls too. */
  lasts?: boolean;
  /** Asked for each chunk that is read, by its size. */
  admits?(bytes: number): boolean;
}

/** The `fetch` under one SDK transport. The credentials, the size limits and the meaning of a status are kept here. */
export class HttpLink {
  readonly url: URL;
  /** Told of a failure that the SDK would swallow. */
  onFailure: (error: Error) => void = () => {};
  /** Whether the standalone stream was opened. */
  isListening: Promise<boolean> = Promise.resolve(false);
  readonly #headers: Headers;
  readonly #meter: ListingMeter;
  #sessionId: string | null = null;
  #version: string | null = null;

  constructor(
    private readonly dialer: Dialer,
    endpoint: Endpoint,
    private readonly mode: "post_only" | "post_and_listen" | "sse",
    private readonly cookies: Map<string, string>,
  ) {
    this.url = new URL(endpoint.url);
    this.#meter = new ListingMeter(endpoint.lasts, endpoint.admits);
    this.#headers = new Headers(Object.entries(endpoint.headers).filter(([name]) => !TRANSPORT_HEADER.test(name)));
    if (!this.#headers.has("user-agent")) this.#headers.set("user-agent", `mcp-tool-store/${VERSION}`);
    const basic = basicCredential(this.url);
    if (basic && !this.#headers.has("authorization")) this.#headers.set("authorization", basic);
    this.url.username = "";
    this.url.password = "";
  }

  async fetch(url: string | URL, init: RequestInit = {}): Promise<Response> {
    const headers = this.#headersWith(new Headers(init.headers));
    const { method = "GET", body, signal } = init;
    this.#version = headers.get("mcp-protocol-version");
    // The standalone stream is for notifications, which a listing can do without. Resuming a cut answer is not.
    if (method === "GET" && this.mode === "post_only" && !headers.has("last-event-id")) {
      return new Response(null, { status: 405 });
    }
    try {
      const sent = this.dialer.fetch(new URL(url), { method, headers, body, signal });
      if (method === "GET")
        this.isListening = sent.then(
          ({ ok }) => ok,
          () => false,
        );
      const response = await sent;
      for (const { name, value } of getSetCookies(response.headers)) this.cookies.set(name, value);
      if (!response.ok) throw await refusalOf(response);
      this.#sessionId ??= response.headers.get("mcp-session-id");
      return method === "GET" ? this.#metered(response) : await this.#answer(response, JSON.parse(String(body)));
    } catch (error) {
      const failure = networkError(error);
      if (method === "GET" && this.mode === "sse") this.onFailure(failure);
      throw failure;
    }
  }

  /** Ends the legacy session, if one was opened. Its outcome changes nothing. */
  async end(): Promise<void> {
    if (this.#sessionId === null || this.mode === "sse") return;
    const headers = this.#headersWith(new Headers({ "mcp-session-id": this.#sessionId }));
    this.#sessionId = null;
    if (this.#version) headers.set("mcp-protocol-version", this.#version);
    await this.dialer
      .fetch(this.url, { method: "DELETE", headers, signal: AbortSignal.timeout(GOODBYE_MS) })
      .then((response) => response.body?.cancel())
      .catch(() => {});
  }

  #headersWith(more: Headers): Headers {
    const headers = new Headers([...this.#headers, ...more]);
    const own =
      headers
        .get("cookie")
        ?.split(/;\s*/)
        .filter((pair) => !this.cookies.has(pair.split("=")[0] ?? "")) ?? [];
    if (this.cookies.size > 0)
      headers.set("cookie", [...own, ...[...this.cookies].map((pair) => pair.join("="))].join("; "));
    return headers;
  }

  async #answer(response: Response, sent: { id?: unknown; method?: string }): Promise<Response> {
    const expectsAnswer = this.mode !== "sse" && sent.id !== undefined && sent.method !== undefined;
    if (expectsAnswer && response.status !== 202) {
      return isEventStream(response) ? this.#metered(response) : tidyAnswer(response, sent.id, this.#meter.body());
    }
    // Some servers leave this body open, and the SDK would wait for its end.
    await response.body?.cancel();
    if (expectsAnswer && this.mode === "post_only") throw new NeedsStreamError();
    return new Response(null, { status: 202 });
  }

  #metered(response: Response): Response {
    const check = this.#meter.body();
    const gauge = new TransformStream<Uint8Array, Uint8Array>({
      transform: (chunk, stream) => {
        try {
          check(chunk);
          stream.enqueue(chunk);
        } catch (error) {
          this.onFailure(error as Error);
          stream.error(error);
        }
      },
      // Some servers close without the blank line that ends their last event.
      flush: (stream) => stream.enqueue(Buffer.from("\n\n")),
    });
    return new Response(response.body?.pipeThrough(gauge), { status: response.status, headers: response.headers });
  }
}
