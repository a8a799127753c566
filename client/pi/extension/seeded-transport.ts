import { setTimeout as pause } from "node:timers/promises";
import type { Listing } from "../../../core/api/replies.ts";
import { MODERN_VERSION } from "../../../core/api/version.ts";
import type { JsonObject } from "../../../core/text/json.ts";
import { answerFromSeed } from "../../turn/seeded-answers.ts";
import { isTransient, RETRY_MS } from "../builtin/internals.ts";
import { type Message, type Transport, TransportEvents } from "./pi-types.ts";

const HANDSHAKE_ID = "tool-store-handshake";
const UNSUPPORTED_VERSION = { code: -32022, message: "Unsupported protocol version" };

interface Parts {
  isHttp: boolean;
  /** Pi's own transport to the server. */
  open(): Transport;
  /** Returns the listing, or nothing where Pi is to connect by itself. */
  seed(signal: AbortSignal): Promise<Listing | undefined>;
  /** Whether to connect at once, beside a listing that the service is still making. */
  racesSeed(): boolean;
  /** Whether the seed was listed for this very turn. */
  isFresh(): boolean;
  /** Resolves to whether to connect ahead of the first call. */
  preconnects(): Promise<boolean>;
}

/**
 * Answers Pi's handshake and `tools/list` from a seed, and connects for real on the first request that needs it. Where
 * no seed comes, it only passes messages on.
 */
export class SeededTransport extends TransportEvents implements Transport {
  readonly sendsHeaders: boolean;
  readonly #closing = new AbortController();
  #listing: Listing | undefined;
  #hasBegun = false;
  /** What Pi said while nobody was listening, to be said again. */
  #initialize: Message | undefined;
  readonly #held: Parameters<Transport["send"]>[] = [];
  #version: string | undefined;
  #real: Transport | undefined;
  #connecting: Promise<{ real: Transport; greeting?: JsonObject }> | undefined;
  /** Until Pi has had the seeded list, its handshake is answered here even if a connection is there. */
  #isSeeding = false;
  #hasRelisted = false;

  constructor(private readonly parts: Parts) {
    super();
    this.sendsHeaders = parts.isHttp;
  }

  async start(): Promise<void> {}

  async send(message: Message, options?: { signal?: AbortSignal }): Promise<void> {
    if (!this.#hasBegun && (await this.#begin(message))) return;
    if (this.#listing && (this.#isSeeding || this.#connecting === undefined)) {
      if (this.#answerFromSeed(this.#listing, message)) return;
      if (message.method === "subscriptions/listen") return void this.#held.push([message, options]);
      if (message.id === undefined) return;
    }
    // The server has had this one, as part of the handshake that was made for Pi.
    if (message.method === "notifications/initialized" && this.#initialize) return;
    const { real } = await this.#connect();
    if (!options?.signal?.aborted) await real.send(message, options);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#real?.close();
    this.events.emit("close");
  }

  setProtocolVersion(version: string): void {
    this.#version = version;
    if (!this.#initialize) this.#real?.setProtocolVersion?.(version);
  }

  /**
   * Waits for the seed. If the service is still listing, Pi's handshake is made meanwhile, so that a slow server is
   * ready no later than with Pi alone. Returns whether the server's own greeting has answered Pi's first message.
   */
  async #begin(first: Message): Promise<boolean> {
    this.#hasBegun = true;
    const seed = this.parts.seed(this.#closing.signal);
    if (first.method === "initialize" && this.parts.racesSeed()) {
      this.#initialize = first;
      const greeted = this.#connect().catch(() => undefined);
      const wins = await Promise.race([
        greeted.then((open) => (open ? true : seed.then(() => false))),
        seed.then(async (listing) => !listing && (await greeted) !== undefined),
      ]);
      if (wins) return this.#reply(first, { result: (await greeted)?.greeting });
      this.#listing = await seed;
      if (!this.#listing || this.#listing.protocolVersion === MODERN_VERSION) this.#forgetConnection();
    } else this.#listing = await seed;
    this.#isSeeding = this.#listing !== undefined;
    return false;
  }

  #answerFromSeed(listing: Listing, message: Message): boolean {
    const { method = "", params } = message;
    // Pi then asks with `server/discover`, as it does of any server that speaks only the new era.
    if (method === "initialize" && listing.protocolVersion === MODERN_VERSION) {
      return this.#reply(message, { error: UNSUPPORTED_VERSION });
    }
    if (method === "initialize") this.#initialize = message;
    const result =
      ["initialize", "server/discover", "tools/list"].includes(method) && answerFromSeed(listing, method, params);
    if (!result) return false;
    if (method === "tools/list" || !(result.capabilities as JsonObject).tools) void this.#afterSeeding();
    return this.#reply(message, { result });
  }

  async #afterSeeding(): Promise<void> {
    if (!this.#isSeeding) return;
    await pause(0);
    this.#isSeeding = false;
    if (this.#connecting || (await this.parts.preconnects())) {
      await this.#connect().then(
        () => this.#askToRelist(),
        () => {},
      );
    }
  }

  /** A failure is thrown to the request that needed the connection, and the next one tries again. */
  #connect(): Promise<{ real: Transport; greeting?: JsonObject }> {
    if (this.#connecting) return this.#connecting;
    const connecting = this.#connectWithRetries(() => this.#connecting === connecting);
    this.#connecting = connecting;
    connecting.catch(() => {
      if (this.#connecting === connecting) this.#connecting = undefined;
    });
    return connecting;
  }

  async #connectWithRetries(isWanted: () => boolean): Promise<{ real: Transport; greeting?: JsonObject }> {
    for (let attempt = 0; ; attempt++) {
      if (this.#closing.signal.aborted || (attempt > 0 && !isWanted()))
        throw new Error("The MCP connection is closed.");
      const real = this.parts.open();
      this.#real = real;
      try {
        return { real, greeting: await this.#shakeHands(real) };
      } catch (error) {
        if (this.#real === real) this.#real = undefined;
        await real.close().catch(() => {});
        const waitMs = RETRY_MS[attempt];
        if (waitMs === undefined || !this.#listing || !this.parts.isHttp || !isTransient(error)) throw error;
        await pause(waitMs, undefined, { signal: this.#closing.signal });
      }
    }
  }

  async #shakeHands(real: Transport): Promise<JsonObject | undefined> {
    let isOpen = false;
    const greeted = new Promise<Message>((resolve, reject) => {
      real.onMessage((message) =>
        message.id === HANDSHAKE_ID ? resolve(message) : this.events.emit("message", message),
      );
      real.onClose(() => {
        if (isOpen && this.#real === real) this.events.emit("close");
        else reject(new Error("The MCP server closed the connection."));
      });
    });
    greeted.catch(() => {});
    real.onError((error) => this.events.emit("fault", error));
    await real.start();

    let greeting: JsonObject | undefined;
    if (this.#initialize) {
      const [{ result, error }] = await Promise.all([greeted, real.send({ ...this.#initialize, id: HANDSHAKE_ID })]);
      if (!result) throw new Error(`The MCP server refused the handshake: ${error?.message}`);
      real.setProtocolVersion?.(String(result.protocolVersion));
      await real.send({ jsonrpc: "2.0", method: "notifications/initialized" });
      greeting = result;
    } else if (this.#version) real.setProtocolVersion?.(this.#version);
    isOpen = true;
    if (!this.#isSeeding) this.#askToRelist();
    return greeting;
  }

  /** Pi then lists beside the call, so a seed that is out of date corrects itself within the turn. */
  #askToRelist(): void {
    if (!this.#listing || this.#hasRelisted) return;
    this.#hasRelisted = true;
    for (const [message, options] of this.#held.splice(0)) this.#real?.send(message, options).catch(() => {});
    if (!this.parts.isFresh() && (this.#listing.capabilities.tools || this.#listing.tools.length > 0)) {
      setImmediate(() => this.events.emit("message", { jsonrpc: "2.0", method: "notifications/tools/list_changed" }));
    }
  }

  #forgetConnection(): void {
    const real = this.#real;
    this.#real = this.#connecting = this.#initialize = undefined;
    void real?.close().catch(() => {});
  }

  #reply({ id }: Message, answer: Pick<Message, "result" | "error">): true {
    queueMicrotask(() => this.events.emit("message", { jsonrpc: "2.0", id, ...answer }));
    return true;
  }
}
