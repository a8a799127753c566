import { getSetCookies, type RequestInit, Response } from "undici";
import { VERSION } from "../api/version.ts";
import { basicCredential } from "../listing/secrets.ts";
import { untagLongNumbers } from "../text/long-numbers.ts";
import type { Dialer } from "./dialer.ts";
import { NeedsStreamError, networkError } from "./errors.ts";
import { exactEvents, isEventStream, refusalOf, tidyAnswer } from "./framing.ts";
import { ListingMeter } from "./listing-meter.ts";

const GOODBYE_MS = 3_000;

/** Set by HTTP or by the MCP transport. A caller's value for one of them is ignored. */
const TRANSPORT_HEADER =
  /^(host|accept|accept-encoding|content-(length|type|encoding)|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect|last-event-id|mcp-(session-id|protocol-version|method|name|param-.*))$/i;

export interface Endpoint {
  url: string;
  headers: Record<string, string>;
  /** The connection is for tool calls too, to which the limits on a listing do not apply. */
  lasts?: boolean;
  /** For headers that can be renewed: it sends a request with the latest, and once more after a 401. */
  authorize?(send: (headers: Record<string, string>) => Promise<Response>, mayRenew: boolean): Promise<Response>;
  /** Asked for each chunk that is read, by its size. */
  admits?(bytes: number): boolean;
  /** Returns a promise while the client is behind in reading. No stream is read until it resolves. */
  whenRead?(): Promise<unknown> | undefined;
}

/** The `fetch` under one SDK transport. The credentials, the size limits and the meaning of a status are kept here. */
export class HttpLink {
  readonly url: URL;
  /** Told of a failure that the SDK would swallow. */
  onFailure: (error: Error) => void = () => {};
  /** Whether the standalone stream was opened. */
  isListening: Promise<boolean> = Promise.resolve(false);
  readonly #basic: string | undefined;
  readonly #meter: ListingMeter | undefined;
  #sessionId: string | null = null;
  #version: string | undefined;

  constructor(
    private readonly dialer: Dialer,
    private readonly endpoint: Endpoint,
    private readonly mode: "post_only" | "post_and_listen" | "sse",
    private readonly cookies: Map<string, string>,
  ) {
    this.url = new URL(endpoint.url);
    this.#meter = endpoint.lasts ? undefined : new ListingMeter(endpoint.admits);
    this.#basic = basicCredential(this.url);
    this.url.username = "";
    this.url.password = "";
  }

  async fetch(url: string | URL, init: RequestInit = {}): Promise<Response> {
    const { method = "GET", body, signal } = init;
    const headers = Object.fromEntries(init.headers as Iterable<[string, string]>);
    this.#version = headers["mcp-protocol-version"];
    // The standalone stream is for notifications, which a listing can do without. Resuming a cut answer is not.
    if (method === "GET" && this.mode === "post_only" && !headers["last-event-id"]) {
      return new Response(null, { status: 405 });
    }
    try {
      // A legacy call's signal is only the transport's, which costs `fetch` a listener for each call. A connection
      // that lasts ends its sockets by itself.
      const isEndedByDialer = this.endpoint.lasts && method === "POST" && this.mode !== "post_only";
      const sent = this.#send(
        typeof url === "string" ? new URL(url) : url,
        {
          method,
          body: typeof body === "string" ? untagLongNumbers(body) : body,
          signal: isEndedByDialer ? undefined : signal,
        },
        headers,
      );
      if (method === "GET")
        this.isListening = sent.then(
          ({ ok }) => ok,
          () => false,
        );
      const response = await sent;
      const cookies = response.headers.has("set-cookie") ? getSetCookies(response.headers) : [];
      for (const { name, value } of cookies) this.cookies.set(name, value);
      if (!response.ok) throw await refusalOf(response);
      this.#sessionId ??= response.headers.get("mcp-session-id");
      return method === "GET" ? this.#metered(response) : await this.#answer(response, String(body));
    } catch (error) {
      const failure = networkError(error);
      if (method === "GET" && this.mode === "sse") this.onFailure(failure);
      throw failure;
    }
  }

  /** Ends the legacy session, if one was opened. Its outcome changes nothing. */
  async end(): Promise<void> {
    if (this.#sessionId === null || this.mode === "sse") return;
    const headers = {
      "mcp-session-id": this.#sessionId,
      ...(this.#version && { "mcp-protocol-version": this.#version }),
    };
    this.#sessionId = null;
    await this.#send(this.url, { method: "DELETE", signal: AbortSignal.timeout(GOODBYE_MS) }, headers)
      .then((response) => response.body?.cancel())
      .catch(() => {});
  }

  #send(url: URL, init: RequestInit, ofTransport: Record<string, string>): Promise<Response> {
    const send = (given: Record<string, string>): Promise<Response> =>
      this.dialer.fetch(url, { ...init, headers: { ...this.#headersOf(given), ...ofTransport } });
    // A goodbye is not worth a new credential.
    return this.endpoint.authorize?.(send, init.method !== "DELETE") ?? send(this.endpoint.headers);
  }

  #headersOf(given: Record<string, string>): Record<string, string> {
    const headers: Record<string, string> = { "user-agent": `mcp-tool-store/${VERSION}` };
    if (this.#basic) headers.authorization = this.#basic;
    for (const [name, value] of Object.entries(given))
      if (!TRANSPORT_HEADER.test(name)) headers[name.toLowerCase()] = value;
    if (this.cookies.size === 0) return headers;
    const own = headers.cookie?.split(/;\s*/).filter((pair) => !this.cookies.has(pair.split("=")[0] ?? "")) ?? [];
    return { ...headers, cookie: [...own, ...[...this.cookies].map((pair) => pair.join("="))].join("; ") };
  }

  async #answer(response: Response, body: string): Promise<Response> {
    const { id, method } = JSON.parse(body) as { id?: unknown; method?: string };
    const expectsAnswer = this.mode !== "sse" && id !== undefined && method !== undefined;
    if (expectsAnswer && response.status !== 202) {
      return isEventStream(response) ? this.#metered(response) : tidyAnswer(response, id, this.#meter?.body());
    }
    // Some servers leave this body open, and the SDK would wait for its end.
    await response.body?.cancel();
    if (expectsAnswer && this.mode === "post_only") throw new NeedsStreamError();
    return new Response(null, { status: 202 });
  }

  #metered(response: Response): Response {
    const check = this.#meter?.body();
    const gauge = exactEvents((chunk) => {
      try {
        check?.(chunk);
      } catch (error) {
        this.onFailure(error as Error);
        throw error;
      }
      return this.endpoint.whenRead?.();
    });
    return Object.defineProperty(response, "body", { value: response.body?.pipeThrough(gauge) });
  }
}
