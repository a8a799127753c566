import type { KeyedRequest } from "../core/keyed-request.ts";
import type { Drop } from "../core/session.ts";
import { StoreUnavailableError, type TenantStore } from "../store/store.ts";
import { settleWithin } from "../timing/settle-within.ts";
import type { Caller, Listener } from "./events.ts";
import type { Flights } from "./flights.ts";
import type { Lister } from "./lister.ts";
import type { SessionWriter } from "./session-writer.ts";

/** The store gets half the deadline, and of a short one all up to `short`. Under `least`, a sound store would fail. */
const PATIENCE_MS = { least: 50, short: 250 };

/** What a tenant's plans have in common on this replica. */
export interface Tenant {
  store: TenantStore;
  writer: SessionWriter;
  flights: Flights;
  list: Lister;
  emit: Listener;
  maxAgeMs: number;
  /** Aborted when the replica shuts down. */
  stop: AbortSignal;
  /** Keeps track of work that may outlast its plan, and reports a fault in it in place of throwing. */
  track(work: Promise<void>, caller: Caller): Promise<void>;
}

/** One request's dealings with the store. After one failure it leaves the store alone, so an outage is paid for once. */
export class PlanContext {
  readonly begun = performance.now();
  readonly dropped: Drop[] = [];
  storeFailed = false;
  answered = false;

  constructor(
    readonly tenant: Tenant,
    readonly caller: Caller,
    readonly request: KeyedRequest,
  ) {}

  /** Until the deadline. */
  get leftMs(): number {
    return Math.max(0, this.request.body.deadlineMs - (performance.now() - this.begun));
  }

  /** `undefined` if the store fails, or has failed before. */
  async attempt<T>(step: (store: TenantStore) => Promise<T>): Promise<T | undefined> {
    if (this.storeFailed) return undefined;
    try {
      return await step(this.tenant.store);
    } catch (error) {
      if (!(error instanceof StoreUnavailableError)) throw error;
      this.storeFailed = true;
      return undefined;
    }
  }

  /** For a step that a listing waits on: under a short deadline, a silent store must leave time to list. */
  attemptBriefly<T extends object | boolean>(step: (store: TenantStore) => Promise<T>): Promise<T | undefined> {
    const { deadlineMs } = this.request.body;
    const patience = Math.max(PATIENCE_MS.least, Math.min(PATIENCE_MS.short, deadlineMs), deadlineMs / 2);
    return settleWithin(this.attempt(step), patience).then((result) => {
      if (result === undefined) this.storeFailed = true;
      return result;
    });
  }

  /** Only for drops whose write this visit won, which is what makes each count once. */
  report(drops: Drop[], where: "in_reply" | "in_background" = "in_reply"): void {
    if (drops.length === 0) return;
    if (where === "in_reply" && !this.answered) this.dropped.push(...drops);
    else this.tenant.emit({ type: "drops", caller: this.caller, sessionId: this.request.sessionId, dropped: drops });
  }
}
