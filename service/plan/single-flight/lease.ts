import type { Stamp } from "../../rules/marks.ts";
import type { Posting } from "../../store/store.ts";
import type { PlanContext } from "../context.ts";
import type { BoardSnapshot, LeaseKey, LeaseNotice, Outcome } from "./board.ts";
import { RENEW_MS } from "./board.ts";
import { type FlightEnd, outcomeKey, Progress } from "./flights.ts";

const LEASE_MS = 3_000;
/** So often that a plan with a short deadline can tell a dead replica from a slow server. */
const OUTCOME_MS = 5_000;

/** One plan's right to list while others wait. If its replica dies the lease runs out, and a waiter takes over. */
export class Lease {
  readonly progress = new Progress();
  readonly #announce: (end: FlightEnd) => void;
  #renewal: NodeJS.Timeout | undefined;

  /** It is `taken` where one of the keys has changed since the snapshot. `force` takes it from an earlier listing. */
  static async claim(
    context: PlanContext,
    keys: LeaseKey[],
    board: BoardSnapshot,
    force: boolean,
  ): Promise<Lease | "taken"> {
    const lease = new Lease(context, keys, board.now);
    if (keys.length === 0) return lease;
    const held = lease.#held();
    const claims = force ? held : held.map((posting) => ({ ...posting, ifRank: board.rankAt(posting.key) }));
    if ((await context.tryStoreBriefly((store) => store.post(claims))) === false) {
      lease.#announce("abandoned");
      return "taken";
    }
    lease.#renewal = setInterval(() => void context.tryStore((store) => store.post(lease.#held())), RENEW_MS);
    return lease;
  }

  private constructor(
    private readonly context: PlanContext,
    private readonly keys: LeaseKey[],
    private readonly flight: Stamp,
  ) {
    this.#announce = context.tenant.flights.begin(flight, this.progress);
  }

  /** Tells the waiters the outcome, and posts the records of it in the same step. */
  async release(outcome: Outcome, records: Posting[]): Promise<void> {
    const body = { marks: this.context.request.scopeMarks, outcome };
    // The outcome also gets a key of its own, since the next listing may take the lease before every waiter has looked.
    const copy = { key: outcomeKey(this.flight), rank: this.flight, body, ttlMs: OUTCOME_MS };
    const told = this.keys.length === 0 ? [] : [...this.#postings(body, OUTCOME_MS), copy];
    await this.#end(outcome, [...records, ...told]);
  }

  /** Frees the keys with no outcome, so that a waiter lists for itself. */
  abandon(): Promise<void> {
    return this.#end("abandoned", this.#postings(null, 0));
  }

  async #end(end: FlightEnd, postings: Posting[]): Promise<void> {
    clearInterval(this.#renewal);
    await this.context.tryStore((store) => store.post(postings)).finally(() => this.#announce(end));
  }

  #held(): Posting[] {
    return this.#postings(
      { marks: this.context.request.scopeMarks, queued: this.progress.isQueued || undefined },
      LEASE_MS,
    );
  }

  #postings(body: LeaseNotice | null, ttlMs: number): Posting[] {
    return this.keys.map(({ key }) => ({ key, rank: this.flight, body, ttlMs }));
  }
}
