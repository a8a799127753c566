import type { Stats } from "../core/schemas/replies.ts";
import type { Listener } from "../planning/events.ts";
import type { Store } from "../store/store.ts";

const FLUSH_MS = 1_000;
const DROP = "drop:";

/** Each tenant's statuses and drops by the minute. Replicas add theirs to the store in batches, off the plans' path. */
export class StatsKeeper {
  #pending = new Map<string, Record<string, number>>();
  readonly #timer = setInterval(() => void this.#flush(), FLUSH_MS).unref();

  constructor(private readonly store: Store) {}

  readonly listener: Listener = (event) => {
    if (event.type !== "plan" && event.type !== "drops") return;
    const counts = this.#pending.get(event.caller.tenant) ?? {};
    this.#pending.set(event.caller.tenant, counts);
    for (const { reason } of event.dropped) counts[DROP + reason] = (counts[DROP + reason] ?? 0) + 1;
    if (event.type === "plan") for (const { status } of event.servers) counts[status] = (counts[status] ?? 0) + 1;
  };

  async read(tenant: string): Promise<Stats> {
    await this.#flush();
    const minutes = (await this.store.tenant(tenant).tallies()).map(({ minute, counts }) => {
      const statuses: Record<string, number> = {};
      const drops: Record<string, number> = {};
      for (const [name, count] of Object.entries(counts)) {
        if (name.startsWith(DROP)) drops[name.slice(DROP.length)] = count;
        else statuses[name] = count;
      }
      return { at: minute, statuses, drops };
    });
    return { minutes };
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.#flush();
  }

  /** A batch that fails is not sent again: it may have arrived, and would then count twice. */
  async #flush(): Promise<void> {
    const batch = [...this.#pending];
    this.#pending = new Map();
    await Promise.allSettled(batch.map(([tenant, counts]) => this.store.tenant(tenant).tally(counts)));
  }
}
