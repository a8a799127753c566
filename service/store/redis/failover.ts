import { randomUUID } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import type { Redis } from "ioredis";
import { openBeside, type RedisSettings } from "./client.ts";
import type { Connection } from "./connection.ts";
import { healthKey } from "./keys.ts";

/** How long a primary is believed after it was last shown to be the current one. lua/failover.lua waits longer. */
const LEASE_MS = 3_000;
const WAIT_MS = 500;
/** After a failover, a new primary answers a moment before this replica has found it. */
const RECONNECT = { withinMs: 2_000, pauseMs: 100 };

/** Lets marks be read and written only on a primary that was lately shown not to have been replaced. */
export class FailoverGuard {
  /** A second connection, since `WAIT` blocks the one that it is sent on. */
  #second: Redis | undefined;
  /** The most Redis replicas that the primary has had. One that is missing may have been promoted. */
  #redisReplicas = 0;
  #leaseUntil: number;
  #renewing: Promise<void> | undefined;
  #isClosed = false;

  constructor(
    private readonly connection: Connection,
    private readonly settings: RedisSettings,
  ) {
    // A Cluster's primary finds out by itself that it was replaced.
    this.#leaseUntil = settings.mode === "cluster" ? Number.POSITIVE_INFINITY : 0;
  }

  /** For a step that reads or writes marks. */
  onPrimary<T>(step: () => Promise<T>): Promise<T> {
    return performance.now() < this.#leaseUntil ? step() : this.renew().then(() => this.onPrimary(step));
  }

  /** `write` gives the time until a failover has settled. */
  async mark(write: () => Promise<number>): Promise<void> {
    const settlesInMs = await this.#insist(write);
    if (settlesInMs === 0) return;
    // Until then a plan may take an old listing from the former primary and commit it here, so it is marked again.
    await pause(settlesInMs);
    await this.#insist(write);
  }

  /** A plan can do without Redis, but an invalidation cannot, so it waits for a reconnection. To mark twice does no harm. */
  async #insist<T>(step: () => Promise<T>): Promise<T> {
    const until = performance.now() + RECONNECT.withinMs;
    for (;;) {
      try {
        return await this.onPrimary(step);
      } catch (error) {
        if (this.#isClosed || performance.now() > until) throw error;
        await pause(RECONNECT.pauseMs);
      }
    }
  }

  async renew(): Promise<void> {
    if (this.settings.mode === "cluster") return;
    this.#renewing ??= this.#checkPrimary().finally(() => {
      this.#renewing = undefined;
    });
    return this.#renewing;
  }

  close(): void {
    this.#isClosed = true;
    this.#second?.disconnect();
  }

  /** A primary is the current one if all its replicas still follow it, or if a new connection leads to it. */
  async #checkPrimary(): Promise<void> {
    const begun = performance.now();
    // Only a connection to the same node finds this key.
    const key = `${healthKey(this.settings.prefix)}:${randomUUID()}`;
    const putKey = (): Promise<unknown> => this.connection.send(key, (redis) => redis.set(key, "", "PX", 5_000));
    await putKey();
    const [counted, found, copies] = await this.#ask((second) => [
      second.wait(0, 1),
      second.del(key),
      second.wait(this.#redisReplicas, WAIT_MS),
    ]);
    // Under Sentinel, a primary with no replica may be a former one that has restarted.
    const least = Math.max(this.#redisReplicas, Number(this.settings.mode === "sentinel"));
    if (found !== 1 || !(Number(copies) >= least)) {
      await putKey();
      this.#second?.disconnect();
      this.#second = undefined;
      const [foundAnew] = await this.#ask((second) => [second.del(key)]);
      if (foundAnew === 0) throw this.connection.reconnect("a new connection leads to another Redis");
      if (foundAnew !== 1) throw this.connection.fail("a second connection cannot be made");
    }
    this.#redisReplicas = Math.max(this.#redisReplicas, Number(counted ?? 0));
    this.#leaseUntil = begun + LEASE_MS;
  }

  /** A command that fails, or is refused, gives nothing. */
  async #ask(commands: (second: Redis) => Promise<unknown>[]): Promise<unknown[]> {
    const node = this.connection.primaryOf("");
    if (!node || this.#isClosed) return [];
    this.#second ??= openBeside(node);
    return Promise.all(commands(this.#second).map((answer) => answer.catch(() => undefined)));
  }
}
