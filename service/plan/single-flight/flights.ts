import { setTimeout as pause } from "node:timers/promises";
import type { Failure, Warning } from "../../../core/api/replies.ts";
import type { Era } from "../../../core/mcp/connect.ts";
import { msOf, type Stamp } from "../../rules/marks.ts";
import type { ListingInfo } from "../../rules/session.ts";
import type { TenantStore } from "../../store/store.ts";
import type { LeaseNotice, Outcome } from "./board.ts";
import { RENEW_MS } from "./board.ts";

const MANY_FIRST_LISTINGS = 4;
/** A lease is not given up before it has missed so many renewals. */
const MISSED_RENEWALS = 3;
const POLL_MS = { first: 10, longest: 100 };

export type Listed = {
  status: "listed";
  listed: ListingInfo;
  bytes: Buffer;
  warnings: Warning[];
  era: Era | undefined;
};
export type Failed = { status: "failed"; failure: Failure; gaveWay?: boolean };

/** A flight is `abandoned` where its lease was lost, so that whoever waited has to look at the board again. */
export type FlightEnd = Outcome | "abandoned";

/** Whether a listing waits for room, so that its server has not been asked yet. */
export class Progress {
  /** When that wait ended, by `performance.now()`: 0 if there was none, and infinite while it lasts. */
  queuedUntil = 0;

  get isQueued(): boolean {
    return this.queuedUntil === Number.POSITIVE_INFINITY;
  }

  note(isQueued: boolean): this {
    if (isQueued !== this.isQueued) this.queuedUntil = isQueued ? Number.POSITIVE_INFINITY : performance.now();
    return this;
  }
}

interface Flight {
  progress: Progress;
  end: Promise<FlightEnd>;
  /** For another replica's: how long its lease may go unrenewed, by the most hurried plan that waits. */
  patience?: { ms: number };
}

/** A listing that is made without the store, and so is known to this replica alone. */
export interface LocalFlight {
  progress: Progress;
  result: Promise<Listed | Failed>;
  /** The hash of the one that it is tried with. */
  credential: string;
}

export function outcomeKey(flight: Stamp): string {
  return `outcome.${flight}`;
}

/** A tenant's listings under way, on any replica. Each is a flight, named by the stamp at which it began. */
export class Flights {
  readonly firstListings = new FirstListings();
  /** The latest under each lease key. */
  readonly local = new Map<string, LocalFlight>();
  readonly #flights = new Map<Stamp, Flight>();

  constructor(
    private readonly store: TenantStore,
    private readonly stop: AbortSignal,
  ) {}

  /** Registers a flight of this replica, and gives the function that tells its waiters how it ended. */
  begin(stamp: Stamp, progress: Progress): (end: FlightEnd) => void {
    let announce = (_: FlightEnd): void => {};
    const end = new Promise<FlightEnd>((resolve) => {
      announce = resolve;
    });
    this.#register(stamp, { progress, end });
    return announce;
  }

  /** However many plans wait for another replica's flight, only one of them polls the store. */
  join(stamp: Stamp, leaseKey: string, patienceMs: number): Flight {
    const [progress, patience] = [new Progress(), { ms: patienceMs }];
    const flight =
      this.#flights.get(stamp) ??
      this.#register(stamp, { progress, patience, end: this.#poll(stamp, leaseKey, progress, patience) });
    if (flight.patience) flight.patience.ms = Math.min(flight.patience.ms, patienceMs);
    return flight;
  }

  #register(stamp: Stamp, flight: Flight): Flight {
    const forget = (): boolean => this.#flights.delete(stamp);
    this.#flights.set(stamp, flight);
    flight.end.then(forget, forget);
    return flight;
  }

  async #poll(stamp: Stamp, leaseKey: string, progress: Progress, patience: { ms: number }): Promise<FlightEnd> {
    for (let wait = POLL_MS.first; !this.stop.aborted; wait = Math.min(wait * 1.5, POLL_MS.longest)) {
      await pause(wait);
      const { now, notices } = await this.store.readBoard([outcomeKey(stamp), leaseKey], []);
      const [ended, lease] = notices;
      if (ended) return (ended.body as LeaseNotice).outcome ?? "abandoned";
      // It has run out, or a later listing has taken it over.
      if (lease?.rank !== stamp) break;
      if (msOf(now - lease.postedAt) > Math.max(MISSED_RENEWALS * RENEW_MS, patience.ms)) break;
      progress.note((lease.body as LeaseNotice).queued === true);
    }
    return "abandoned";
  }
}

/** This replica's listings under way of servers of which nothing is known, as after a flush, by share group. */
class FirstListings {
  readonly #counts = new Map<string, number>();

  areMany(group: string): boolean {
    return (this.#counts.get(group) ?? 0) >= MANY_FIRST_LISTINGS;
  }

  count<T>(group: string, listing: Promise<T>): Promise<T> {
    this.#counts.set(group, (this.#counts.get(group) ?? 0) + 1);
    return listing.finally(() => {
      const left = (this.#counts.get(group) ?? 1) - 1;
      if (left === 0) this.#counts.delete(group);
      else this.#counts.set(group, left);
    });
  }
}
