import { randomUUID } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import type { Redis } from "ioredis";
import type { Stamp } from "../../rules/marks.ts";
import { UnconfirmedError } from "../store.ts";
import type { RedisSettings } from "./client.ts";
import type { Connection } from "./connection.ts";
import { healthKey } from "./keys.ts";
import { Sides } from "./sides.ts";

/** How long a primary is believed after it was last shown to be the current one. lua/failover.lua waits longer. */
const LEASE_MS = 3_000;
const WAIT_MS = 500;

type Marked = [stamp: Stamp, replicas: number, settlesInMs: number];

/**
 * Keeps an acknowledged invalidation through a failover. A mark is acknowledged once the primary's replicas have it,
 * and marks are read only from a primary that was lately shown not to have been replaced.
 */
export class FailoverGuard {
  /** The marks of the shards that this process has used. */
  readonly #shards: string[] = [];
  /** Apart, so that invalidations which wait for a lost replica cannot hold up the lease, and with it the plans. */
  readonly #forMarks: Sides;
  readonly #forChecks: Sides;
  #replicas = 0;
  #leaseUntil: number;
  /** Until then, a primary with no replica may be a former one that has restarted. Under Sentinel it always may. */
  #expectsReplicasUntil: number;
  #renewing: Promise<number> | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly settings: RedisSettings,
  ) {
    [this.#forMarks, this.#forChecks] = [new Sides(connection), new Sides(connection)];
    // A Cluster's primary finds out by itself that it was replaced.
    this.#leaseUntil = settings.mode === "cluster" ? Number.POSITIVE_INFINITY : 0;
    this.#expectsReplicasUntil = settings.mode === "sentinel" ? Number.POSITIVE_INFINITY : 0;
  }

  watch(shards: string[]): void {
    this.#shards.push(...shards);
  }

  /** For a step that reads or writes marks. */
  onPrimary<T>(step: () => Promise<T>): Promise<T> {
    return performance.now() < this.#leaseUntil ? step() : this.#renew().then(() => this.onPrimary(step));
  }

  /** Resolves when no failover can undo the mark. */
  async mark(marks: string, name: string, write: () => Promise<Marked>): Promise<void> {
    let [stamp, replicas, settlesInMs] = await this.onPrimary(write);
    if (settlesInMs > 0) {
      // Until then a plan may take an old listing from the former primary and commit it here, so it is marked again.
      await pause(settlesInMs);
      [stamp, replicas] = await this.onPrimary(write);
    }
    if (replicas === 0) return;
    // `WAIT` speaks for what its own connection has written, and all before that.
    const [found, , copies] = await this.#forMarks.ask(marks, (side) => [
      side.zscore(marks, name),
      side.zadd(marks, "XX", "INCR", 1, "#clock"),
      side.wait(replicas, WAIT_MS),
    ]);
    if (Number(found) >= stamp && Number(copies) >= replicas) return;
    // It may lead to a former primary.
    if (!(Number(found) >= stamp) || copies === undefined) this.#forMarks.drop(marks);
    throw new UnconfirmedError(`${copies ?? 0} of ${replicas} Redis replicas have confirmed the invalidation`);
  }

  /** Renews the lease, and tells each shard how many replicas its primary has. */
  async keepUp(): Promise<void> {
    for (const sides of [this.#forMarks, this.#forChecks]) sides.dropEnded();
    const known = this.settings.mode === "cluster" ? undefined : await this.#renew();
    const counts = new Map<Redis | undefined, Promise<number>>();
    const countFor = (marks: string): Promise<number> => {
      const node = this.connection.primaryOf(marks);
      const count =
        counts.get(node) ??
        this.#forChecks.ask(marks, (side) => [side.wait(0, 1)]).then(([found]) => Number(found ?? 0));
      counts.set(node, count);
      return count;
    };
    await Promise.all(this.#shards.map(async (marks) => this.#record(marks, known ?? (await countFor(marks)), 0)));
  }

  close(): void {
    for (const sides of [this.#forMarks, this.#forChecks]) sides.close();
  }

  /** Gives the number of replicas. */
  #renew(): Promise<number> {
    this.#renewing ??= this.#checkPrimary().finally(() => {
      this.#renewing = undefined;
    });
    return this.#renewing;
  }

  /** A primary is the current one if all its replicas still follow it, or if a new connection leads to it. */
  async #checkPrimary(): Promise<number> {
    const { prefix, failoverMs } = this.settings;
    const [begun, health] = [performance.now(), healthKey(prefix)];
    // Only a connection to the same node finds this key.
    const key = `${health}:${randomUUID()}`;
    const putKey = (): Promise<unknown> => this.connection.send(key, (redis) => redis.set(key, "", "PX", 5_000));
    await putKey();
    const [counted, found, copies] = await this.#forChecks.ask(key, (side) => [
      side.wait(0, 1),
      side.del(key),
      side.wait(this.#replicas, WAIT_MS),
    ]);
    const isAlone = this.#replicas === 0 && begun < this.#expectsReplicasUntil;
    if (found !== 1 || isAlone || !(Number(copies) >= this.#replicas)) {
      await putKey();
      for (const sides of [this.#forMarks, this.#forChecks]) sides.drop(key);
      const [foundAnew] = await this.#forChecks.ask(key, (side) => [side.del(key)]);
      if (foundAnew === 0) throw this.connection.reconnect("a new connection leads to another Redis");
      if (foundAnew !== 1) throw this.connection.fail("a second connection cannot be made");
    }
    const count = found === 1 ? Number(counted ?? 0) : 0;
    this.#replicas = await this.#record(`${health}:replicas`, count, 2 * failoverMs + LEASE_MS);
    this.#leaseUntil = begun + LEASE_MS;
    if (this.#replicas > 0) this.#expectsReplicasUntil = Math.max(this.#expectsReplicasUntil, begun + failoverMs);
    return count;
  }

  #record(marks: string, count: number, ttlMs: number): Promise<number> {
    return this.connection.run("countReplicas", [marks], [count, this.settings.failoverMs, ttlMs]);
  }
}
