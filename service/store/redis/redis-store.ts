import { LRUCache } from "lru-cache";
import type { Store, StoreLimits, TenantStore } from "../store.ts";
import type { RedisSettings } from "./client.ts";
import { Connection } from "./connection.ts";
import { FailoverGuard } from "./failover.ts";
import type { HealthListener } from "./health.ts";
import { healthKey, Keys } from "./keys.ts";
import { RedisTenant } from "./redis-tenant.ts";

const HOT_BYTES = 128 * 1024 * 1024;
const UPKEEP_MS = 1_000;
const PROBE = 'return redis.call("SET", KEYS[1], redis.call("TIME")[1], "PX", 5000)';

export class RedisStore implements Store {
  readonly #tenants = new Map<string, RedisTenant>();
  readonly #hot = new LRUCache<string, Buffer>({ maxSize: HOT_BYTES, sizeCalculation: (bytes) => bytes.length + 256 });
  readonly #guard: FailoverGuard;
  readonly #upkeep = setInterval(() => void this.#keepUp(), UPKEEP_MS).unref();

  /** Resolves soon even if Redis is down. The store then connects when it can. */
  static async open(settings: RedisSettings, limits: StoreLimits, listener: HealthListener): Promise<RedisStore> {
    const connection = new Connection(settings, listener);
    await connection.opened();
    const store = new RedisStore(connection, settings, limits);
    await store.#keepUp();
    return store;
  }

  private constructor(
    private readonly connection: Connection,
    private readonly settings: RedisSettings,
    private readonly limits: StoreLimits,
  ) {
    this.#guard = new FailoverGuard(connection, settings);
  }

  tenant(name: string): TenantStore {
    let tenant = this.#tenants.get(name);
    if (!tenant) {
      const keys = new Keys(this.settings.prefix, name, this.settings.mode === "cluster");
      tenant = new RedisTenant(this.connection, this.#guard, keys, this.limits, this.#hot);
      this.#tenants.set(name, tenant);
    }
    return tenant;
  }

  isUp(): boolean {
    return this.connection.health.isUp;
  }

  async close(): Promise<void> {
    clearInterval(this.#upkeep);
    await this.#reportUses();
    this.#guard.close();
    this.connection.close();
  }

  async #keepUp(): Promise<void> {
    const probed = this.connection.health.isProven ? Promise.resolve() : this.#probe();
    await Promise.allSettled([probed.then(() => this.#guard.renew()), this.#reportUses()]);
  }

  /**
   * A script that writes, since a Redis that is full, read-only or refuses scripts still answers PING. `TIME` goes by
   * itself first, since a script's error does not name the command. The outcome reaches `health` by itself.
   */
  async #probe(): Promise<void> {
    const key = healthKey(this.settings.prefix);
    await this.connection.send(key, async (redis) => {
      // On a Cluster it would go to any node, also to one that is down and has no slots.
      if (!redis.isCluster) await redis.time();
      return redis.eval(PROBE, 1, key);
    });
  }

  /** A batch that is lost only makes some content look older than it is. */
  #reportUses(): Promise<unknown> {
    return Promise.allSettled([...this.#tenants.values()].map((tenant) => tenant.content.reportUses()));
  }
}
