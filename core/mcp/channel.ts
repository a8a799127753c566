import type { JSONRPCMessage, Transport, TransportSendOptions } from "@modelcontextprotocol/client";
import { ListingError } from "../api/failure.ts";
import type { JsonObject } from "../text/json.ts";
import { garbled, RpcError } from "./errors.ts";

/** Each answer is a request of ours, so a server must not be able to call for any number. */
const MOST_ANSWERS = 32;

export interface RequestOptions {
  /** Cancels the request. */
  signal?: AbortSignal;
  headers?: Record<string, string>;
}

interface Pending {
  resolve(result: JsonObject): void;
  reject(error: unknown): void;
}

/**
 * JSON-RPC over a transport, with results as they came. The SDK's `Client` is no use here: it strips unknown fields,
 * and fails a whole page for one bad tool.
 */
export class Channel {
  /** What the server is told if it asks for the client's roots. */
  roots: JsonObject[] = [];
  /** Whether it has asked. Its listing may then hold only for those roots. */
  usedRoots = false;
  /** How often it has announced that one of its lists has changed. */
  changes = 0;
  /** How many of those its last listing has taken in. */
  changesRead = 0;
  isModern = false;
  hasFailed = false;
  /** Takes all that is no answer to a request of ours, for a client that is there to deal with it. */
  listener: ((message: JSONRPCMessage) => void) | undefined;
  onFailure = (_error: unknown): void => {};
  onChange = (): void => {};
  /** What it means that a request's own stream has ended with no result. The result may yet come on another. */
  onStreamEnd = async (): Promise<Error> => garbled("its stream ended before the result");
  readonly #pending = new Map<string, Pending>();
  /** Not a race against one promise, which would keep every result for as long as the connection lasts. */
  readonly #waits = new Set<(error: unknown) => void>();
  #failure: unknown;
  #nextId: number;
  #answered = 0;

  /** A connection that `lasts` carries a client's requests too, so ours are numbered far from theirs. */
  constructor(
    private readonly transport: Transport,
    signal: AbortSignal,
    lasts = false,
  ) {
    this.#nextId = lasts ? 1_000_000_000 : 0;
    transport.onmessage = (message) => this.#receive(message);
    // The SDK's own signals and time-outs leave gaps, so every wait here is raced against ours.
    if (signal.aborted) this.fail(signal.reason);
    else signal.addEventListener("abort", () => this.fail(signal.reason), { once: true });
  }

  /** Whether its requests carry an `Mcp-Session-Id`. */
  get hasSession(): boolean {
    return this.transport.sessionId !== undefined;
  }

  /** A modern server over HTTP is told of a cancellation by the end of the request's stream, and not by a message. */
  get cancelsByStream(): boolean {
    return this.isModern && this.transport.hasPerRequestStream === true;
  }

  start(): Promise<void> {
    return this.#guarded(this.transport.start());
  }

  request(method: string, params?: JsonObject, { signal, headers }: RequestOptions = {}): Promise<JsonObject> {
    const id = this.#nextId++;
    let cancel = (): void => {};
    const answer = new Promise<JsonObject>((resolve, reject) => {
      signal?.throwIfAborted();
      this.#pending.set(String(id), { resolve, reject });
      const byStream = this.cancelsByStream;
      cancel = () => {
        if (!byStream)
          this.notify("notifications/cancelled", { requestId: id, reason: reasonOf(signal) }).catch(() => {});
        reject(new ListingError("timeout", "The request was cancelled."));
      };
      signal?.addEventListener("abort", cancel);
      const onRequestStreamEnd = (): void => void (this.#pending.has(String(id)) && this.onStreamEnd().then(reject));
      const options = { onRequestStreamEnd, headers, requestSignal: byStream ? signal : undefined };
      this.transport.send({ jsonrpc: "2.0", id, method, params }, options).catch(reject);
    });
    return this.#guarded(answer).finally(() => {
      this.#pending.delete(String(id));
      signal?.removeEventListener("abort", cancel);
    });
  }

  notify(method: string, params?: JsonObject): Promise<void> {
    return this.#guarded(this.transport.send({ jsonrpc: "2.0", method, params }));
  }

  /** Sends a client's message as it is. An answer goes to the `listener`. */
  pass(message: object, options?: TransportSendOptions): Promise<void> {
    return this.#guarded(this.transport.send(message as JSONRPCMessage, options));
  }

  /** Answers one of the server's own requests. */
  reply(id: string | number, answer: { result: unknown } | { error: unknown }): void {
    this.transport.send({ jsonrpc: "2.0", id, ...answer } as JSONRPCMessage).catch(() => {});
  }

  useVersion(version: string): void {
    this.transport.setProtocolVersion?.(version);
  }

  /** Rejects all that waits, now and later. */
  fail(error: unknown): void {
    if (this.hasFailed) return;
    this.hasFailed = true;
    this.#failure = error;
    for (const reject of this.#waits) reject(error);
    this.onFailure(error);
  }

  close(): Promise<void> {
    this.fail(new ListingError("unreachable", "The connection was closed."));
    return this.transport.close();
  }

  #guarded<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      // The SDK's errors quote the server.
      const fail = (error: unknown): void => {
        this.#waits.delete(fail);
        reject(error instanceof ListingError ? error : garbled("not a JSON-RPC message"));
      };
      if (this.hasFailed) fail(this.#failure);
      else this.#waits.add(fail);
      work.then((value) => {
        this.#waits.delete(fail);
        resolve(value);
      }, fail);
    });
  }

  #receive(message: JSONRPCMessage): void {
    if ("method" in message && String(message.method).endsWith("/list_changed")) {
      this.changes++;
      this.onChange();
    }
    this.usedRoots ||= "method" in message && message.method === "roots/list";
    if (this.listener && ("method" in message || !this.#pending.has(String(message.id)))) {
      this.listener(message);
      return;
    }
    if (!("id" in message) || message.id === undefined) return;
    const { id } = message;
    if ("method" in message) {
      if (++this.#answered > MOST_ANSWERS) return;
      // These answers are all that a client with no user behind it can say.
      const result = message.method === "ping" ? {} : message.method === "roots/list" && { roots: this.roots };
      const error = { code: -32601, message: "Method not found" };
      this.reply(id, result ? { result } : { error });
    } else if ("result" in message) this.#pending.get(String(id))?.resolve(message.result);
    else this.#pending.get(String(id))?.reject(new RpcError(message.error));
  }
}

function reasonOf(signal: AbortSignal | undefined): string | undefined {
  return typeof signal?.reason === "string" ? signal.reason : undefined;
}
