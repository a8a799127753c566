import type { Store, StoreLimits, TenantStore } from "../store.ts";
import { MemoryTenant } from "./memory-tenant.ts";

/** A store for one process. It behaves as the Redis store does, and forgets all at exit. */
export class MemoryStore implements Store {
  readonly #tenants = new Map<string, TenantStore>();

  constructor(
    private readonly limits: StoreLimits,
    private readonly clock: () => number = Date.now,
  ) {}

  tenant(name: string): TenantStore {
    const tenant = this.#tenants.get(name) ?? new MemoryTenant(this.limits, this.clock);
    this.#tenants.set(name, tenant);
    return tenant;
  }

  isUp(): boolean {
    return true;
  }

  async close(): Promise<void> {}
}
