import { LRUCache } from "lru-cache";
import type { Principal } from "./access.ts";

const WINDOW_MS = 10_000;

/** Counts the requests of each session and scope's tokens. A key is the harness's own, and has no limit. */
export class TokenRate {
  readonly #counts = new LRUCache<string, number>({ max: 100_000, ttl: WINDOW_MS, noUpdateTTL: true });

  constructor(private readonly mostRequests: number) {}

  /** Counts a request, and gives the seconds for which its caller must wait, if any. */
  waitOf({ tenant, grant }: Principal): number | undefined {
    if (!grant) return undefined;
    const key = `${tenant} ${grant.sessionHash} ${grant.scopeHash}`;
    const count = (this.#counts.get(key) ?? 0) + 1;
    this.#counts.set(key, count);
    return count > this.mostRequests ? Math.max(1, Math.ceil(this.#counts.getRemainingTTL(key) / 1000)) : undefined;
  }
}
