import { randomUUID } from "node:crypto";
import type { Stats } from "../../core/api/stats.ts";
import { statsOf } from "../insight/stats-reply.ts";
import type { Listener } from "../plan/events.ts";
import type { Store, TenantStore } from "../store/store.ts";
import { countsOf, emptyTally, type Tally, TIERS } from "../store/tallies.ts";
import { increment, tallyEvent } from "./tally-event.ts";

const FLUSH_MS = 1_000;
const MINUTE_MS = 60_000;
/** In an outage there is one for each minute, so this is six hours' worth. */
const MOST_UNSENT = 360;

/** Each tenant's counts. Replicas add theirs to the store in batches, off the plans' path. */
export class StatsKeeper {
  readonly #outboxes = new Map<string, Outbox>();
  readonly #timer = setInterval(() => void this.#flush(), FLUSH_MS).unref();

  constructor(private readonly store: Store) {}

  readonly listener: Listener = (event) => {
    if (!("caller" in event) || event.type === "invalidation") return;
    const tally = this.#outboxOf(event.caller.tenant).open();
    tallyEvent(event, (field, server) =>
      increment(server === undefined ? tally.totals : countsOf(tally, server), field),
    );
    if (event.type !== "plan" && event.type !== "drops") return;
    for (const { reason } of event.dropped) increment(tally.basic, `drop:${reason}`);
    if (event.type === "plan") for (const { status } of event.servers) increment(tally.basic, status);
  };

  async read(tenant: string, hours: number): Promise<Stats> {
    await this.#outboxOf(tenant).flush();
    const spanMs = hours * 60 * MINUTE_MS;
    const tier = TIERS.find(({ bucketMs, kept }) => bucketMs * kept >= spanMs) ?? TIERS[2];
    const tallies = await this.store.tenant(tenant).tallies(tier, Math.ceil(spanMs / tier.bucketMs));
    return { tenant, bucketMs: tier.bucketMs, ...(await statsOf(tallies, tier.bucketMs)) };
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.#flush();
  }

  #flush(): Promise<unknown> {
    return Promise.allSettled([...this.#outboxes.values()].map((outbox) => outbox.flush()));
  }

  #outboxOf(tenant: string): Outbox {
    const outbox = this.#outboxes.get(tenant) ?? new Outbox(this.store.tenant(tenant));
    this.#outboxes.set(tenant, outbox);
    return outbox;
  }
}

/** One tenant's counts that the store has yet to confirm. They wait out an outage here, by the minute. */
class Outbox {
  readonly #sender = randomUUID();
  readonly #unsent: { tally: Tally; at: number; serial: number; isClosed: boolean }[] = [];
  #serial = 0;
  #flushing: Promise<void> = Promise.resolve();

  constructor(private readonly store: TenantStore) {}

  /** The tally to count in now. */
  open(): Tally {
    const [last, at] = [this.#unsent.at(-1), Date.now()];
    if (last && !last.isClosed && Math.floor(last.at / MINUTE_MS) === Math.floor(at / MINUTE_MS)) return last.tally;
    const tally = emptyTally();
    if (this.#unsent.push({ tally, at, serial: ++this.#serial, isClosed: false }) > MOST_UNSENT) this.#unsent.shift();
    return tally;
  }

  /** Sends all that was counted before the call, in order. Throws `StoreUnavailableError`. */
  flush(): Promise<void> {
    const upTo = this.#serial;
    const send = async (): Promise<void> => {
      for (let next = this.#unsent[0]; next && next.serial <= upTo; next = this.#unsent[0]) {
        // The batch may arrive although the call fails, so it must be the same when it is sent again.
        next.isClosed = true;
        const { tally, serial, at } = next;
        await this.store.tally({ ...tally, sender: this.#sender, serial, ageMs: Math.max(0, Date.now() - at) });
        if (this.#unsent[0] === next) this.#unsent.shift();
      }
    };
    this.#flushing = this.#flushing.then(send, send);
    return this.#flushing;
  }
}
