import { once } from "node:events";
import type { Cluster, Redis } from "ioredis";
import { settleWithin } from "../../../core/time/settle-within.ts";
import { StoreUnavailableError } from "../store.ts";
import { createClient, errorOfSeed, primaryOf, type RedisSettings } from "./client.ts";
import { Health, type HealthListener } from "./health.ts";
import { SCRIPTS, type ScriptName } from "./scripts.ts";
import { Watchdog } from "./watchdog.ts";

const PATIENCE_MS = 1_000;
const FIRST_CONNECT_MS = 1_500;
const BATCH_BYTES = 3_000;
/** These errors follow from an earlier one, which says more. */
const KNOCK_ON = /enableOfflineQueue|refresh slots cache|startup nodes|Connection is closed/;

type Argument = string | number | Buffer;
type Scripted = Record<ScriptName, (keyCount: number, ...args: Argument[]) => Promise<unknown>>;

/** Redis, such that every command ends with its answer or, after a second of silence, a `StoreUnavailableError`. */
export class Connection {
  readonly health: Health;
  readonly #client: (Redis | Cluster) & Scripted;
  readonly #watchdog = new Watchdog(PATIENCE_MS);
  /** Commands that timed out and are still unanswered, by route. More on that route would only queue behind them. */
  readonly #stuck = new Map<string, number>();
  readonly #connectedAt = new WeakMap<object, number>();
  #lastConnectError = "not connected";

  constructor(
    private readonly settings: RedisSettings,
    listener: HealthListener,
  ) {
    this.health = new Health(listener);
    const client = createClient(settings);
    // Unlike a raw EVALSHA, a defined command recovers when Redis has lost its scripts.
    for (const [name, lua] of Object.entries(SCRIPTS)) client.defineCommand(name, { lua });
    const note = (error: Error): void => {
      if (!KNOCK_ON.test(error.message)) this.#lastConnectError = causeOf(error);
    };
    client.on("node error", note).on("ready", () => this.#ageMs(""));
    client.on("error", (error: Error & { command?: { name: string } }) => {
      note(error);
      // ioredis would go on in database 0, which may be another deployment's.
      if (error.command?.name === "select") client.disconnect(true);
    });
    this.#client = client as (Redis | Cluster) & Scripted;
  }

  /** Waits a moment for the first connection. The service starts either way. */
  async opened(): Promise<void> {
    const ready = once(this.#client, "ready").catch(() => {});
    await settleWithin(ready, FIRST_CONNECT_MS);
    if (this.#client.status === "ready" || this.settings.mode !== "cluster") return;
    const error = await errorOfSeed(this.settings);
    if (error) this.#lastConnectError = causeOf(error);
  }

  run<T>(script: keyof Scripted, keys: [string, ...string[]], args: Argument[]): Promise<T> {
    const run = (): Promise<unknown> => this.#client[script](keys.length, ...keys, ...args, this.#ageMs(keys[0]));
    return this.send(keys[0], run) as Promise<T>;
  }

  send<T>(key: string, command: (client: Redis | Cluster) => Promise<T>): Promise<T> {
    const route = this.settings.mode === "cluster" ? key.slice(0, key.indexOf("}")) : "";
    return new Promise((resolve, reject) => {
      const fail = (cause: string): void => reject(this.fail(cause));
      if (this.#client.status !== "ready") return fail(this.#lastConnectError);
      if (this.#stuck.has(route)) return fail("no answer");

      this.#gather();
      const sent = command(this.#client);
      const callOff = this.#watchdog.watch(this.primaryOf(key)?.stream, () => {
        this.#countStuck(route, 1);
        sent.catch(() => {}).then(() => this.#countStuck(route, -1));
        fail("no answer");
      });
      sent.then(
        (answer) => {
          callOff();
          this.health.succeeded();
          resolve(answer);
        },
        (error: Error) => {
          callOff();
          fail(error.message.includes("enableOfflineQueue") ? this.#lastConnectError : causeOf(error));
        },
      );
    });
  }

  primaryOf(key: string): Redis | undefined {
    return primaryOf(this.#client, key);
  }

  /** Counts Redis as down, and gives the error to throw. */
  fail(cause: string): StoreUnavailableError {
    this.health.failed(cause);
    return new StoreUnavailableError(cause);
  }

  /** The same, for a Redis that is no longer the one to use. */
  reconnect(cause: string): StoreUnavailableError {
    this.#lastConnectError = cause;
    this.#client.disconnect(true);
    return this.fail(cause);
  }

  close(): void {
    this.#watchdog.stop();
    this.#client.disconnect();
  }

  /**
   * The commands of one turn of the event loop leave in one write, which spares both sides a system call for each.
   * A long batch leaves in parts, so that Redis works while the rest is made.
   */
  #gather(): void {
    const socket = "stream" in this.#client ? this.#client.stream : undefined;
    if (!socket) return;
    if (socket.writableCorked === 0) setImmediate(() => socket.uncork());
    else if (socket.writableLength > BATCH_BYTES) socket.uncork();
    else return;
    socket.cork();
  }

  /** The age of the connection that serves a key. lua/failover.lua goes by it where Redis refuses `INFO`. */
  #ageMs(key: string): number {
    const [node, now] = [this.primaryOf(key), performance.now()];
    if (node?.status !== "ready") return 0;
    if (!this.#connectedAt.has(node.stream)) this.#connectedAt.set(node.stream, now);
    return Math.floor(now - (this.#connectedAt.get(node.stream) ?? now));
  }

  #countStuck(route: string, change: number): void {
    const count = (this.#stuck.get(route) ?? 0) + change;
    if (count === 0) this.#stuck.delete(route);
    else this.#stuck.set(route, count);
  }
}

/** Only the message's start: the error carries the command's arguments, and Redis may quote them, AUTH's too. */
function causeOf(error: Error): string {
  return (error.message || String((error as NodeJS.ErrnoException).code)).replace(/,? with args.*/s, "").slice(0, 160);
}
