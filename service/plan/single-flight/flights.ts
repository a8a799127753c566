import { setTimeout as pause } from "node:timers/promises";
import { msOf, type Stamp } from "../../rules/marks.ts";
import type { RecordWrite, TenantStore } from "../../store/store.ts";
import type { LeaseKey, LeaseRecord, Outcome, ServerRecords } from "./records.ts";

const LEASE_MS = 3_000;
/** A lease is renewed so often that a plan with a short deadline can tell a dead replica from a slow server. */
const RENEW_MS = 200;
/** A plan waits on a lease that is not renewed for this share of its deadline, and for at least three renewals. */
const PATIENCE = { share: 0.3, leastMs: 3 * RENEW_MS };
/** As long as a plan can stand in the queue, so that one that leaves it finds what was listed meanwhile. */
const OUTCOME_MS = 10_000;
const POLL_MS = { first: 10, longest: 100 };
const MANY_FIRST_LISTINGS = 4;

/** A flight is `abandoned` where its lease was lost, so that whoever waited has to read the shared records again. */
export type FlightEnd = Outcome | "abandoned";

interface Flight {
  end: Promise<FlightEnd>;
  /** For another replica's flight: the shortest deadline among the plans that wait for it. */
  deadlineMs: number;
  /** For a flight of this replica to a server of which nothing is known, as after a flush: its share group. */
  firstOf?: string;
}

/** A tenant's listings under way, on any replica. Each is a flight, named by the stamp at which it began. */
export class Flights {
  readonly #flights = new Map<Stamp, Flight>();

  constructor(
    private readonly store: TenantStore,
    private readonly stop: AbortSignal,
  ) {}

  /** Whether this replica is listing an unknown server for several sessions at once. */
  isCrowded(records: ServerRecords): boolean {
    const group = unknownGroupOf(records);
    const flights = group === undefined ? [] : [...this.#flights.values()];
    return flights.filter(({ firstOf }) => firstOf === group).length >= MANY_FIRST_LISTINGS;
  }

  /** Registers a flight of this replica, and gives the function that tells its waiters how it ended. */
  begin(stamp: Stamp, firstOf: string | undefined): (end: FlightEnd) => void {
    let announce = (_: FlightEnd): void => {};
    const end = new Promise<FlightEnd>((resolve) => {
      announce = resolve;
    });
    this.#register(stamp, { end, deadlineMs: 0, firstOf });
    return announce;
  }

  /** However many plans wait for another replica's flight, only one of them polls the store. */
  join(stamp: Stamp, leaseKey: string, deadlineMs: number): Promise<FlightEnd> {
    const flight = this.#flights.get(stamp) ?? this.#register(stamp, { deadlineMs, end: this.#poll(stamp, leaseKey) });
    flight.deadlineMs = Math.min(flight.deadlineMs, deadlineMs);
    return flight.end;
  }

  #register(stamp: Stamp, flight: Flight): Flight {
    const forget = (): boolean => this.#flights.delete(stamp);
    this.#flights.set(stamp, flight);
    flight.end.then(forget, forget);
    return flight;
  }

  async #poll(stamp: Stamp, leaseKey: string): Promise<FlightEnd> {
    for (let wait = POLL_MS.first; !this.stop.aborted; wait = Math.min(wait * 1.5, POLL_MS.longest)) {
      await pause(wait);
      const { now, records } = await this.store.readRecords([outcomeKey(stamp), leaseKey], []);
      const [ended, lease] = records;
      if (ended) return (ended.body as LeaseRecord).outcome ?? "abandoned";
      // The lease has run out, or a later listing has taken it over.
      if (lease?.rank !== stamp) break;
      const patienceMs = (this.#flights.get(stamp)?.deadlineMs ?? 0) * PATIENCE.share;
      if (msOf(now - lease.writtenAt) > Math.max(PATIENCE.leastMs, patienceMs)) break;
    }
    return "abandoned";
  }
}

/** What a lease needs of the plan that holds it. */
interface Holder {
  tenant: { flights: Flights };
  request: { hasToken: boolean; scopeMarks: string[] };
  tryStore<T>(step: (store: TenantStore) => Promise<T>): Promise<T | undefined>;
  tryStoreBriefly(step: (store: TenantStore) => Promise<boolean>): Promise<boolean | undefined>;
}

/** One plan's right to list while others wait. If its replica dies the lease runs out, and a waiter takes over. */
export class Lease {
  readonly #announce: (end: FlightEnd) => void;
  #renewal: NodeJS.Timeout | undefined;

  /** Returns `taken` where a key has changed since the records were read. `force` takes the lease from an earlier listing. */
  static async claim(
    holder: Holder,
    keys: LeaseKey[],
    records: ServerRecords,
    force: boolean,
  ): Promise<Lease | "taken"> {
    // Other sessions must not wait for a token's listing, which can never be theirs.
    const offered = holder.request.hasToken ? keys.filter(({ waiters }) => waiters !== "share_group") : keys;
    const lease = new Lease(holder, offered, records);
    if (offered.length === 0) return lease;
    const running = lease.#writes({ marks: holder.request.scopeMarks }, LEASE_MS);
    const claims = force ? running : running.map((write) => ({ ...write, ifRank: records.rankAt(write.key) }));
    if ((await holder.tryStoreBriefly((store) => store.writeRecords(claims))) === false) {
      lease.#announce("abandoned");
      return "taken";
    }
    lease.#renewal = setInterval(() => void holder.tryStore((store) => store.writeRecords(running)), RENEW_MS);
    return lease;
  }

  private constructor(
    private readonly holder: Holder,
    private readonly keys: LeaseKey[],
    private readonly records: ServerRecords,
  ) {
    this.#announce = holder.tenant.flights.begin(
      records.now,
      holder.request.hasToken ? undefined : unknownGroupOf(records),
    );
  }

  /** Tells the waiters the outcome, and makes the other writes in the same step. */
  async release(outcome: Outcome, writes: RecordWrite[]): Promise<void> {
    const body = { marks: this.holder.request.scopeMarks, outcome };
    // The outcome also gets a key of its own, since the next listing may take the lease before every waiter has looked.
    const copy = { key: outcomeKey(this.records.now), rank: this.records.now, body, ttlMs: LEASE_MS };
    const told = this.keys.length === 0 ? [] : [...this.#writes(body, OUTCOME_MS), copy];
    await this.#end(outcome, [...writes, ...told]);
  }

  /** Frees the keys with no outcome, so that a waiter lists for itself. */
  abandon(): Promise<void> {
    return this.#end("abandoned", this.#writes(null, 0));
  }

  async #end(end: FlightEnd, writes: RecordWrite[]): Promise<void> {
    clearInterval(this.#renewal);
    await this.holder.tryStore((store) => store.writeRecords(writes)).finally(() => this.#announce(end));
  }

  #writes(body: LeaseRecord | null, ttlMs: number): RecordWrite[] {
    return this.keys.map(({ key }) => ({ key, rank: this.records.now, body, ttlMs }));
  }
}

function outcomeKey(flight: Stamp): string {
  return `outcome.${flight}`;
}

function unknownGroupOf({ facts, keys }: ServerRecords): string | undefined {
  return facts ? undefined : keys.shared[0]?.key;
}
