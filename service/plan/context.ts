import type { Era } from "../../core/mcp/connect.ts";
import { settleWithin } from "../../core/time/settle-within.ts";
import type { Admission } from "../capacity/admission.ts";
import type { Caller } from "../rules/caller.ts";
import type { KeyedRequest } from "../rules/keyed-request.ts";
import type { Decision } from "../rules/reuse.ts";
import type { Drop } from "../rules/session.ts";
import { StoreUnavailableError, type TenantStore } from "../store/store.ts";
import type { BackgroundWork } from "./background-work.ts";
import type { Listener } from "./events.ts";
import type { Lister } from "./listing/lister.ts";
import type { Preflighter } from "./listing/preflighter.ts";
import type { OutageNotes } from "./session/notes.ts";
import type { SessionWriter } from "./session/update.ts";
import { type Flights, Progress } from "./single-flight/flights.ts";

const SHORT_DEADLINE_MS = 250;
const STALL_MS = 50;
/** Even a healthy store would miss a shorter limit. */
const LEAST_STORE_WAIT_MS = 50;
/** A plan that is so far past its deadline was on a replica that stood still, and could not read its servers' answers. */
const FROZEN_MS = 1_000;

/** What a tenant's plans have in common on this replica. */
export interface Tenant {
  store: TenantStore;
  writer: SessionWriter;
  flights: Flights;
  outages: OutageNotes;
  admission: Admission;
  list: Lister;
  preflighter: Preflighter;
  emit: Listener;
  maxAgeMs: number;
  /** Aborted when the replica shuts down. */
  stop: AbortSignal;
  work: BackgroundWork;
}

/** One plan or upload: who asks for what, by when, and whether the store has failed it. */
export class PlanContext {
  readonly begun = performance.now();
  readonly dropped: Drop[] = [];
  /** By server: the listing that the plan waits for, its own or another plan's. */
  readonly waitsFor = new Map<string, Progress>();
  /** The servers that were found in the store after all, once it was back. */
  readonly foundInStore = new Set<string>();
  /** By server: how long its last listing took. */
  readonly expectedMs = new Map<string, number>();
  /** By server: how it was last spoken to. */
  readonly eras = new Map<string, Era["name"]>();
  /** The servers that stood in the queue for so long that the runner lists them. */
  readonly handedOver = new Set<string>();
  /** The servers for which the plan has waited on a replica that died. */
  readonly heldUp = new Set<string>();
  /** By server: from the plan's start until it had the answer that it waited for. */
  readonly serverMs = new Map<string, number>();
  /** The servers that hold up no turn, whatever their answer: they are backing off, or are known to hang. */
  readonly unawaited = new Set<string>();
  /** After one failure the request leaves the store alone, so that it waits out an outage only once. */
  storeFailed = false;
  answered = false;
  readonly #admission = new Progress();
  #admitted: boolean | Promise<boolean> | undefined;

  constructor(
    readonly tenant: Tenant,
    readonly caller: Caller,
    readonly request: KeyedRequest,
    readonly hasHungUp = (): boolean => false,
  ) {}

  get spentMs(): number {
    return performance.now() - this.begun;
  }

  /** Until the deadline. */
  get leftMs(): number {
    return Math.max(0, this.request.body.deadlineMs - this.spentMs);
  }

  /** Whether the plan may do cold work. The replica is asked once, for all its servers. */
  admit(decisions: Decision[]): boolean | Promise<boolean> {
    if (this.#admitted !== undefined) return this.#admitted;
    const misses = decisions.filter((decision) => "reason" in decision);
    const isAwaited = misses.some((miss) => miss.action === "list" || miss.serve !== "at_once");
    this.#admitted = this.tenant.admission.enter(this.caller, misses.length, isAwaited);
    if (this.#admitted instanceof Promise) {
      this.#admission.note(true);
      void this.#admitted.then(() => this.#admission.note(false));
    }
    return this.#admitted;
  }

  /** Whether a server's listing has yet to begin, for want of room. */
  isQueued(name: string): boolean {
    return this.#admission.isQueued || this.waitsFor.get(name)?.isQueued === true;
  }

  /** When a server's listing last stood in a queue, or 0. */
  queuedUntil(name: string): number {
    return Math.max(this.#admission.queuedUntil, this.waitsFor.get(name)?.queuedUntil ?? 0);
  }

  /** Whether a server's listing has spent most of the plan's time in a queue, or has lost any to a dead or frozen replica. */
  wasStarved(name: string): boolean {
    const { deadlineMs } = this.request.body;
    const wasQueued = this.queuedUntil(name) > this.begun + deadlineMs / 2;
    return wasQueued || this.heldUp.has(name) || this.spentMs > deadlineMs + FROZEN_MS;
  }

  /** Gives no value if the store fails, or has failed before. */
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

  noteRelisted(server: string, isSame: boolean): void {
    this.tenant.emit({ type: "relisted", caller: this.caller, server, isSame });
  }

  /** A plan reports only the drops that it wrote to the session itself, so each is counted once. */
  reportDrops(drops: Drop[], where: "in_reply" | "in_background" = "in_reply"): void {
    if (drops.length === 0) return;
    if (where === "in_reply" && !this.answered) this.dropped.push(...drops);
    else this.tenant.emit({ type: "drops", caller: this.caller, sessionId: this.request.sessionId, dropped: drops });
  }
}
