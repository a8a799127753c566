import { settleWithin } from "../../core/time/settle-within.ts";
import type { Place, Queue } from "../capacity/queue.ts";
import type { Caller } from "../rules/caller.ts";
import type { KeyedRequest } from "../rules/keyed-request.ts";
import type { Stamp } from "../rules/marks.ts";
import { type Decision, isServedAtOnce } from "../rules/reuse.ts";
import type { Drop } from "../rules/session.ts";
import { StoreUnavailableError, type TenantStore } from "../store/store.ts";
import type { BackgroundWork } from "./background-work.ts";
import type { Listener } from "./events.ts";
import type { Lister } from "./listing/lister.ts";
import type { Preflighter } from "./listing/preflighter.ts";
import type { OutageNotes } from "./session/notes.ts";
import type { SessionWriter } from "./session/update.ts";
import type { Flights } from "./single-flight/flights.ts";

const SHORT_DEADLINE_MS = 250;
const STALL_MS = 50;
/** Even a healthy store would miss a shorter limit. */
const LEAST_STORE_WAIT_MS = 50;

/** What a tenant's plans have in common on this replica. */
export interface Tenant {
  store: TenantStore;
  writer: SessionWriter;
  flights: Flights;
  outages: OutageNotes;
  queue: Queue;
  list: Lister;
  preflighter: Preflighter;
  emit: Listener;
  maxAgeMs: number;
  /** Aborted when the replica shuts down. */
  stop: AbortSignal;
  work: BackgroundWork;
  /** Told of each job as it begins, so that a test can follow its phases. */
  onJob?(job: { phase: string; flight: Stamp | undefined }): void;
}

/** One plan or upload: who asks for what, by when, and whether the store has failed it. */
export class PlanContext {
  readonly begun = performance.now();
  readonly dropped: Drop[] = [];
  /** After one failure the request leaves the store alone, so that it waits out an outage only once. */
  storeFailed = false;
  answered = false;
  #admission: Place | undefined;

  constructor(
    readonly tenant: Tenant,
    readonly caller: Caller,
    readonly request: KeyedRequest,
    readonly hasHungUp = (): boolean => false,
    readonly isStreamed = false,
  ) {}

  get spentMs(): number {
    return performance.now() - this.begun;
  }

  /** Until the deadline. */
  get leftMs(): number {
    return Math.max(0, this.request.body.deadlineMs - this.spentMs);
  }

  get isHalfSpent(): boolean {
    return this.spentMs >= this.request.body.deadlineMs / 2;
  }

  /** The plan's place in the queue for cold work. It enters once, for all its servers. */
  admit(decisions: Decision[]): Place {
    if (this.#admission) return this.#admission;
    const misses = decisions.filter((decision) => "reason" in decision);
    const checks = misses.filter(isServedAtOnce).length;
    const isAwaited = (): boolean => checks < misses.length && !this.answered && !this.hasHungUp();
    const isWanted = (): boolean => checks > 0 || isAwaited();
    this.#admission = this.tenant.queue.enter({
      ...this.caller,
      needs: { servers: misses.length },
      isAwaited,
      isWanted,
    });
    return this.#admission;
  }

  /** Returns no value if the store fails, or has failed before. */
  async tryStore<T>(step: (store: TenantStore) => Promise<T>): Promise<T | undefined> {
    if (this.storeFailed) return undefined;
    try {
      return await step(this.tenant.store);
    } catch (error) {
      if (!(error instanceof StoreUnavailableError)) throw error;
      this.storeFailed = true;
      return undefined;
    }
  }

  /**
   * For a step that a listing waits on. It waits for half the deadline, but at least 250 ms where the deadline allows,
   * so that there is time left to list without the store.
   */
  async tryStoreBriefly<T extends object | boolean>(step: (store: TenantStore) => Promise<T>): Promise<T | undefined> {
    const { deadlineMs } = this.request.body;
    const waitMs = Math.max(LEAST_STORE_WAIT_MS, Math.min(SHORT_DEADLINE_MS, deadlineMs), deadlineMs / 2);
    const [work, dueAt] = [this.tryStore(step), performance.now() + waitMs];
    let result = await settleWithin(work, waitMs);
    // A timer that fires late means that this process has stalled, and the store's answer may be lying unread.
    if (result === undefined && performance.now() - dueAt > STALL_MS)
      result = await settleWithin(work, SHORT_DEADLINE_MS);
    if (result === undefined) this.storeFailed = true;
    return result;
  }

  /** A plan reports only the drops that it wrote to the session itself, so each is counted once. */
  reportDrops(drops: Drop[], where: "in_reply" | "in_background" = "in_reply"): void {
    if (drops.length === 0) return;
    if (where === "in_reply" && !this.answered) this.dropped.push(...drops);
    else this.tenant.emit({ type: "drops", caller: this.caller, sessionId: this.request.sessionId, dropped: drops });
  }
}
