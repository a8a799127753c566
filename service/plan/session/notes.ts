import { msOf } from "../../rules/marks.ts";
import type { TenantStore } from "../../store/store.ts";

// A plan with no scope, or with no store, leaves nothing in its session, so a look-up could not tell why its turn was
// cold. It leaves a shared record instead.

const UNSCOPED_MS = 3_600_000;
const OUTAGE_MS = 86_400_000;
/** The most notes that a replica keeps unsent for one tenant. */
const MOST_UNSENT = 10_000;
const BATCH = 200;
const RETRY_MS = 1_000;

/** Sessions share 4,096 keys, the latest winning, so that callers cannot fill the store with them. */
const unscopedKey = (sessionHash: string): string => `unscoped.${sessionHash.slice(0, 2)}`;
const outageKey = (sessionHash: string): string => `outage.${sessionHash}`;

/** When a session was last planned with no scope, and with no store. Both are epoch ms. */
export interface Notes {
  unscopedAt?: number;
  outageAt?: number;
}

export function noteUnscoped(store: TenantStore, sessionHash: string, now: number): Promise<boolean> {
  return store.writeRecords([{ key: unscopedKey(sessionHash), rank: now, body: { sessionHash }, ttlMs: UNSCOPED_MS }]);
}

export async function readNotes(store: TenantStore, sessionHash: string): Promise<Notes> {
  const [unscoped, outage] = (await store.readRecords([unscopedKey(sessionHash), outageKey(sessionHash)], [])).records;
  const isIts = unscoped && (unscoped.body as { sessionHash: string }).sessionHash === sessionHash;
  return { unscopedAt: isIts ? msOf(unscoped.writtenAt) : undefined, outageAt: outage && msOf(outage.rank) };
}

/** The sessions that were planned while the store was down. They wait here until it is back. */
export class OutageNotes {
  readonly #unsent = new Map<string, number>();
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: TenantStore,
    private readonly stop: AbortSignal,
  ) {}

  note(sessionHash: string): void {
    if (this.#unsent.size < MOST_UNSENT || this.#unsent.has(sessionHash)) this.#unsent.set(sessionHash, Date.now());
    this.#sendSoon();
  }

  /** Throws `StoreUnavailableError`. */
  async send(): Promise<void> {
    while (this.#unsent.size > 0) {
      const batch = [...this.#unsent].slice(0, BATCH);
      await this.store.writeRecords(
        batch.map(([session, at]) => ({ key: outageKey(session), rank: at * 1000, body: {}, ttlMs: OUTAGE_MS })),
      );
      for (const [session, at] of batch) if (this.#unsent.get(session) === at) this.#unsent.delete(session);
    }
  }

  #sendSoon(): void {
    if (this.stop.aborted) return;
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.send().catch(() => this.#sendSoon());
    }, RETRY_MS).unref();
  }
}
