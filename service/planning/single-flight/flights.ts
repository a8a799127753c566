import { setTimeout as pause } from "node:timers/promises";
import type { Stamp } from "../../core/marks.ts";
import type { TenantStore } from "../../store/store.ts";
import type { LeaseNotice, Outcome } from "./board.ts";

const MANY_FIRST_LISTINGS = 4;
const POLL_MS = { first: 10, longest: 100 };

/** A flight is `abandoned` where its lease was lost, so that whoever waited has to look at the board again. */
export type FlightEnd = Outcome | "abandoned";

export function outcomeKey(flight: Stamp): string {
  return `outcome.${flight}`;
}

/** A tenant's listings under way, on any replica. Each is a flight, named by the stamp at which it began. */
export class Flights {
  readonly firstListings = new FirstListings();
  readonly #ends = new Map<Stamp, Promise<FlightEnd>>();

  constructor(
    private readonly store: TenantStore,
    private readonly stop: AbortSignal,
  ) {}

  /** Registers a flight of this replica, and gives the function that tells its waiters how it ended. */
  begin(flight: Stamp): (end: FlightEnd) => void {
    let announce = (_: FlightEnd): void => {};
    const end = new Promise<FlightEnd>((resolve) => {
      announce = resolve;
    });
    void this.#register(flight, end);
    return announce;
  }

  /** However many plans wait for another replica's flight, only one of them polls the store. */
  waitFor(flight: Stamp, leaseKey: string): Promise<FlightEnd> {
    return this.#ends.get(flight) ?? this.#register(flight, this.#poll(flight, leaseKey));
  }

  #register(flight: Stamp, end: Promise<FlightEnd>): Promise<FlightEnd> {
    const forget = (): boolean => this.#ends.delete(flight);
    this.#ends.set(flight, end);
    end.then(forget, forget);
    return end;
  }

  async #poll(flight: Stamp, leaseKey: string): Promise<FlightEnd> {
    for (let wait = POLL_MS.first; !this.stop.aborted; wait = Math.min(wait * 1.5, POLL_MS.longest)) {
      await pause(wait);
      const [ended, lease] = (await this.store.readBoard([outcomeKey(flight), leaseKey], [])).notices;
      if (ended) return (ended.body as LeaseNotice).outcome ?? "abandoned";
      // The lease ran out because its replica died, or a later listing took it over.
      if (lease?.rank !== flight) break;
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
