import { EventEmitter } from "node:events";
import type { JsonObject } from "../../../service/core/json.ts";
import type { Listing } from "../../../service/core/schemas/replies.ts";
import type { Message, Transport } from "./pi-types.ts";

const HANDSHAKE_ID = "tool-store-handshake";
const LEGACY_VERSIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

/** Answers Pi's handshake and `tools/list` from a seed, and connects for real on the first request that needs it. */
export class SeededTransport implements Transport {
  readonly #events = new EventEmitter();
  /** What Pi said while nobody was listening, to be said again. */
  #initialize: Message | undefined;
  readonly #held: Parameters<Transport["send"]>[] = [];
  #version: string | undefined;
  #real: Transport | undefined;
  #connecting: Promise<Transport> | undefined;
  #closed = false;

  constructor(
    private readonly listing: Listing,
    readonly sendsHeaders: boolean,
    private readonly open: () => Transport,
  ) {}

  async start(): Promise<void> {}

  async send(message: Message, options?: { signal?: AbortSignal }): Promise<void> {
    if (this.#connecting === undefined) {
      const result = this.#fromSeed(message);
      if (result)
        return void queueMicrotask(() => this.#events.emit("message", { jsonrpc: "2.0", id: message.id, result }));
      if (message.method === "subscriptions/listen") return void this.#held.push([message, options]);
      if (message.id === undefined) return;
    }
    const real = await this.connect();
    if (!options?.signal?.aborted) await real.send(message, options);
  }

  /** A failure is thrown to the request that needed the connection, and the next one tries again. */
  connect(): Promise<Transport> {
    this.#connecting ??= this.#connect().catch(async (error: unknown) => {
      const failed = this.#real;
      this.#real = this.#connecting = undefined;
      await failed?.close().catch(() => {});
      throw error;
    });
    return this.#connecting;
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#real?.close();
    this.#events.emit("close");
  }

  setProtocolVersion(version: string): void {
    this.#version = version;
  }

  onMessage(listener: (message: Message) => void): () => void {
    return this.#on("message", listener);
  }

  onError(listener: (error: Error) => void): () => void {
    return this.#on("fault", listener);
  }

  onClose(listener: () => void): () => void {
    return this.#on("close", listener);
  }

  #fromSeed(message: Message): JsonObject | undefined {
    const { tools, instructions, protocolVersion = "" } = this.listing;
    const capabilities = { ...(tools.length > 0 && { tools: {} }), ...this.listing.capabilities };
    const serverInfo = {
      name: String(this.listing.serverInfo?.name ?? ""),
      version: String(this.listing.serverInfo?.version ?? ""),
    };
    if (message.method === "tools/list") return { tools };
    if (message.method === "server/discover") {
      return {
        supportedVersions: [this.#version],
        capabilities,
        instructions,
        _meta: { "io.modelcontextprotocol/serverInfo": serverInfo },
      };
    }
    if (message.method !== "initialize") return undefined;
    this.#initialize = message;
    const version = LEGACY_VERSIONS.includes(protocolVersion) ? protocolVersion : message.params?.protocolVersion;
    return { protocolVersion: version, capabilities, serverInfo, instructions };
  }

  async #connect(): Promise<Transport> {
    if (this.#closed) throw new Error("The MCP connection is closed.");
    const real = this.open();
    this.#real = real;
    let isOpen = false;
    const greeted = new Promise<Message>((resolve, reject) => {
      real.onMessage((message) =>
        message.id === HANDSHAKE_ID ? resolve(message) : this.#events.emit("message", message),
      );
      real.onClose(() =>
        isOpen ? this.#events.emit("close") : reject(new Error("The MCP server closed the connection.")),
      );
    });
    greeted.catch(() => {});
    real.onError((error) => this.#events.emit("fault", error));
    await real.start();

    if (this.#initialize) {
      const [{ result, error }] = await Promise.all([greeted, real.send({ ...this.#initialize, id: HANDSHAKE_ID })]);
      if (!result) throw new Error(`The MCP server refused the handshake: ${error?.message}`);
      real.setProtocolVersion?.(String(result.protocolVersion));
      await real.send({ jsonrpc: "2.0", method: "notifications/initialized" });
    } else if (this.#version) real.setProtocolVersion?.(this.#version);
    isOpen = true;

    for (const [message, options] of this.#held.splice(0)) real.send(message, options).catch(() => {});
    // Pi then lists beside the call, and a seed that is out of date corrects itself within the turn.
    if (this.listing.capabilities.tools)
      this.#events.emit("message", { jsonrpc: "2.0", method: "notifications/tools/list_changed" });
    return real;
  }

  #on<Args extends unknown[]>(event: string, listener: (...args: Args) => void): () => void {
    const untyped = listener as (...args: unknown[]) => void;
    this.#events.on(event, untyped);
    return () => void this.#events.off(event, untyped);
  }
}
