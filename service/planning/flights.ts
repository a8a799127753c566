import { setTimeout as pause } from "node:timers/promises";
import type { Stamp } from "../core/marks.ts";
import type { TenantStore } from "../store/store.ts";
import { type Notices, type Outcome, outcomeKey } from "./board.ts";

const POLL_MS = { first: 10, longest: 100 };

/** A tenant's listings under way, each named by the stamp at which it began. `undefined` is an outcome lost. */
export class Flights {
  readonly #outcomes = new Map<Stamp, Promise<Outcome | undefined>>();

  constructor(
    private readonly store: TenantStore,
    private readonly stop: AbortSignal,
  ) {}

  /** Lets this replica's plans learn a flight's outcome the moment it is there. */
  host(flight: Stamp, outcome: Promise<Outcome | undefined>): Promise<Outcome | undefined> {
    const forget = (): boolean => this.#outcomes.delete(flight);
    this.#outcomes.set(flight, outcome);
    outcome.then(forget, forget);
    return outcome;
  }

  /** However many plans wait for another replica's flight, one of them watches the store. */
  outcomeOf(flight: Stamp, lane: string): Promise<Outcome | undefined> {
    return this.#outcomes.get(flight) ?? this.host(flight, this.#watch(flight, lane));
  }

  async #watch(flight: Stamp, lane: string): Promise<Outcome | undefined> {
    for (let wait = POLL_MS.first; !this.stop.aborted; wait = Math.min(wait * 1.5, POLL_MS.longest)) {
      await pause(wait);
      const [ended, lease] = (await this.store.readBoard([outcomeKey(flight), lane], [])).notices;
      if (ended) return (ended.body as Notices["lane"]).outcome;
      // The lease ran out with its replica, or a later listing took the lane.
      if (lease?.rank !== flight) break;
    }
    return undefined;
  }
}
