import type { Stamp } from "../core/marks.ts";
import type { Posting } from "../store/store.ts";
import { type Lane, type Notices, type Outcome, outcomeKey, type Survey } from "./board.ts";
import type { Visit } from "./visit.ts";

const LEASE_MS = 3_000;
const RENEW_MS = 1_000;
const OUTCOME_MS = 5_000;

/** A listing's hold on its lanes. If its replica dies the hold runs out, and a waiting plan takes over. */
export class Lease {
  #renewal: NodeJS.Timeout | undefined;

  constructor(
    private readonly visit: Visit,
    private readonly lanes: Lane[],
    private readonly flight: Stamp,
  ) {}

  /** False if a lane has changed since the survey. Without one, the lanes are taken from whoever began earlier. */
  async claim(survey: Survey | undefined): Promise<boolean> {
    if (this.lanes.length === 0) return true;
    const held = this.#postings({ marks: this.visit.ask.scopeMarks }, LEASE_MS);
    const claims = held.map((posting) => ({ ...posting, ifRank: survey?.rankAt(posting.key) }));
    if ((await this.visit.attemptBriefly((store) => store.post(claims))) === false) return false;
    this.#renewal = setInterval(() => void this.visit.attempt((store) => store.post(held)), RENEW_MS);
    return true;
  }

  /** Stops renewing, and gives the postings that tell the waiters: the outcome, or with none, that the lanes are free. */
  end(outcome?: Outcome): Posting[] {
    clearInterval(this.#renewal);
    if (!outcome || this.lanes.length === 0) return this.#postings(null, 0);
    const body = { marks: this.visit.ask.scopeMarks, outcome };
    // Also under a key of its own, since the next listing may take a lane before every waiter has looked.
    return [
      ...this.#postings(body, OUTCOME_MS),
      { key: outcomeKey(this.flight), rank: this.flight, body, ttlMs: OUTCOME_MS },
    ];
  }

  #postings(body: Notices["lane"] | null, ttlMs: number): Posting[] {
    return this.lanes.map(({ key }) => ({ key, rank: this.flight, body, ttlMs }));
  }
}
