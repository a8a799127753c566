import type { Stamp } from "../core/marks.ts";
import type { Posting } from "../store/store.ts";
import { type BoardSnapshot, type LeaseKey, type Notices, type Outcome, outcomeKey } from "./board.ts";
import type { PlanContext } from "./context.ts";

const LEASE_MS = 3_000;
const RENEW_MS = 1_000;
const OUTCOME_MS = 5_000;

/** A listing's hold on its lanes. If its replica dies the hold runs out, and a waiting plan takes over. */
export class Lease {
  #renewal: NodeJS.Timeout | undefined;

  constructor(
    private readonly context: PlanContext,
    private readonly leaseKeys: LeaseKey[],
    private readonly flight: Stamp,
  ) {}

  /** False if a lane has changed since the survey. Without one, the lanes are taken from whoever began earlier. */
  async claim(board: BoardSnapshot | undefined): Promise<boolean> {
    if (this.leaseKeys.length === 0) return true;
    const held = this.#postings({ marks: this.context.request.scopeMarks }, LEASE_MS);
    const claims = held.map((posting) => ({ ...posting, ifRank: board?.rankAt(posting.key) }));
    if ((await this.context.attemptBriefly((store) => store.post(claims))) === false) return false;
    this.#renewal = setInterval(() => void this.context.attempt((store) => store.post(held)), RENEW_MS);
    return true;
  }

  /** Stops renewing, and gives the postings that tell the waiters: the outcome, or with none, that the lanes are free. */
  end(outcome?: Outcome): Posting[] {
    clearInterval(this.#renewal);
    if (!outcome || this.leaseKeys.length === 0) return this.#postings(null, 0);
    const body = { marks: this.context.request.scopeMarks, outcome };
    // Also under a key of its own, since the next listing may take a lane before every waiter has looked.
    return [
      ...this.#postings(body, OUTCOME_MS),
      { key: outcomeKey(this.flight), rank: this.flight, body, ttlMs: OUTCOME_MS },
    ];
  }

  #postings(body: Notices["lane"] | null, ttlMs: number): Posting[] {
    return this.leaseKeys.map(({ key }) => ({ key, rank: this.flight, body, ttlMs }));
  }
}
