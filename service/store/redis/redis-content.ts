import type { LRUCache } from "lru-cache";
import type { StoreLimits } from "../store.ts";
import type { Connection } from "./connection.ts";
import type { Shard } from "./keys.ts";

const TOUCHES_A_CALL = 500;
const LARGE_BYTES = 256 * 1024;

/**
 * A tenant's content in Redis, with the hot part in this process. Content never changes under its name, so a hot
 * copy cannot be wrong. Uses are reported in batches, which also tell what Redis has evicted meanwhile.
 */
export class RedisContent {
  /** Since the last batch, oldest first. */
  #used = new Set<string>();
  readonly #fetching = new Map<string, Promise<Buffer | undefined>>();
  #lastLargePut: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly connection: Connection,
    private readonly home: Shard,
    private readonly limits: StoreLimits,
    private readonly shardTtlMs: number,
    /** By Redis key, for all tenants. */
    private readonly hot: LRUCache<string, Buffer>,
  ) {}

  async get(names: string[]): Promise<(Buffer | undefined)[]> {
    const found = names.map((name) => {
      this.#used.delete(name);
      this.#used.add(name);
      return this.hot.get(this.home.contentPrefix + name);
    });
    if (!found.includes(undefined)) return found;
    return Promise.all(names.map((name, i) => found[i] ?? this.#fetch(this.home.contentPrefix + name)));
  }

  /** Large content goes one at a time, so that on a slow link a warm plan waits behind one and not behind all. */
  put(name: string, bytes: Buffer): Promise<Buffer> {
    if (bytes.length <= LARGE_BYTES) return this.#put(name, bytes);
    const put = this.#lastLargePut.then(() => this.#put(name, bytes));
    this.#lastLargePut = put.then(
      () => {},
      () => {},
    );
    return put;
  }

  async #put(name: string, bytes: Buffer): Promise<Buffer> {
    if (bytes.length > this.limits.maxBytes) return bytes;
    const key = this.home.contentPrefix + name;
    const known = this.hot.get(key);
    if (known) this.#used.add(name);
    // Uses first, so that eviction goes by them. If Redis still has this content, it need not be sent again.
    const gone = await this.reportUses();
    if (known && !gone.includes(name)) return known;

    const keys: [string, ...string[]] = [this.home.marks, this.home.contentIndex, key];
    const ours = known ?? bytes;
    // The bytes stay out of the scripts, where 16 MiB hold up Redis for 50 ms. Both leave together, and run in order.
    const [first, evicted] = await Promise.all([
      this.connection.send(key, (redis) => redis.setBuffer(key, ours, "PX", this.limits.idleMs, "NX", "GET")),
      this.connection.run<string[]>("indexContent", keys, [...this.#settings(), name]),
    ]);
    const standing = this.#keep(key, first ?? ours);
    this.#forget(evicted);
    return standing;
  }

  /** Returns the names among them that Redis does not have. */
  async reportUses(): Promise<string[]> {
    const names = [...this.#used];
    this.#used = new Set();
    const calls: Promise<string[]>[] = [];
    for (let from = 0; from < names.length; from += TOUCHES_A_CALL) {
      const args = [...this.#settings(), ...names.slice(from, from + TOUCHES_A_CALL)];
      calls.push(this.connection.run("touchContent", [this.home.marks, this.home.contentIndex], args));
    }
    const gone = (await Promise.all(calls)).flat();
    this.#forget(gone);
    return gone;
  }

  /** Many plans miss the same content when a replica starts; one fetch serves them all. */
  #fetch(key: string): Promise<Buffer | undefined> {
    const fetching =
      this.#fetching.get(key) ??
      this.connection
        .send(key, (redis) => redis.getBuffer(key))
        .then((bytes) => (bytes ? this.#keep(key, bytes) : undefined))
        .finally(() => this.#fetching.delete(key));
    this.#fetching.set(key, fetching);
    return fetching;
  }

  #keep(key: string, bytes: Buffer): Buffer {
    // A slice would keep its whole parent alive, outside the cache's count.
    const own = bytes.length === bytes.buffer.byteLength ? bytes : Buffer.from(new Uint8Array(bytes).buffer);
    this.hot.set(key, own);
    return own;
  }

  #forget(names: string[]): void {
    for (const name of names) this.hot.delete(this.home.contentPrefix + name);
  }

  #settings(): (string | number)[] {
    return [this.shardTtlMs, this.home.contentPrefix, this.limits.idleMs, this.limits.maxBytes];
  }
}
