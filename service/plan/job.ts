import { failureOf, isOutage, OVERLOADED } from "../../core/api/failure.ts";
import type { Changes, Failure, PendingServer } from "../../core/api/replies.ts";
import type { Era } from "../../core/mcp/connect.ts";
import type { Place } from "../capacity/queue.ts";
import type { Stamp } from "../rules/marks.ts";
import { isServedAtOnce, type Miss } from "../rules/reuse.ts";
import type { CachedListing } from "../rules/session.ts";
import { needsCheck } from "../rules/unkeyed.ts";
import { type Circumstances, whoLists } from "../rules/who-lists.ts";
import type { PlanContext } from "./context.ts";
import { type Borrowed, borrow, keep } from "./keep.ts";
import { claimSlot, type Failed, type Listed, list, refused } from "./listing/list.ts";
import { type Answer, reusedAnswer, served } from "./reply.ts";
import { commitFailure } from "./session/commit.ts";
import type { OpenedSession } from "./session/open.ts";
import { Lease } from "./single-flight/flights.ts";
import { afterWait, nextStep, type Search, type Step } from "./single-flight/next-step.ts";
import { recordFailure, recordSuccess, rememberedEra } from "./single-flight/outcome-writes.ts";
import { type LeaseKey, recordKeysOf, ServerRecords } from "./single-flight/records.ts";
import { awaitUpload } from "./warming.ts";

/** A job that has lost this many races lists without waiting any further. */
const MOST_ROUNDS = 10;
/** A plan that is so far past its deadline was on a replica that stood still, and could not read its servers' answers. */
const FROZEN_MS = 1_000;
const PAST_DEADLINE: Failure = { code: "timeout", message: "The server was not listed by the plan's deadline." };

export type Phase =
  /** The job reads the shared records, to find the cheapest way to a listing. */
  | "searching"
  /** The job waits for room on this replica. */
  | "queued"
  /** The job waits for another plan's listing. */
  | "waiting"
  /** The job asks the server. */
  | "listing"
  /** The job waits for the upload of a runner that warms the session. */
  | "awaiting_upload"
  /** The job has found no room while the store is down, and waits for the store. */
  | "awaiting_store"
  /** The job has its answer, and writes that to the store. */
  | "keeping"
  | "ended";

/** `release` is there where the job holds a lease. The plans that wait under that go on when it is called. */
type Outcome = (Listed | Borrowed | Failed | { status: "left_to_runner" }) & { release?(): Promise<void> };

/** A step came to nothing, so the shared records are read again. */
type Retry = { status: "retry"; search: Search };

/**
 * Gets the listing of one server that the session lacks, with at most one plan asking the server at a time, across
 * replicas. A job has an answer at every moment, so its plan can end at any time. The job then goes on, for the store.
 */
export class Job {
  phase: Phase = "searching";
  /** The listing that it makes or waits for. */
  flight: Stamp | undefined;
  /** The best so far. */
  answer: Answer;
  /** Absent where the plan has no reason to wait. */
  readonly awaited: Promise<void> | undefined;
  #isBackingOff = false;
  /** The job has waited on a replica that died. */
  #isHeldUp = false;
  /** These times count from the plan's start. Once the job has `settled`, its answer stands, and nobody waits for it. */
  #ms: { queued?: number; leftQueue?: number; settled?: number } = {};
  #era: Era | undefined;
  #expectedMs: number | undefined;

  constructor(
    private readonly context: PlanContext,
    private readonly opened: OpenedSession,
    private readonly miss: Miss,
  ) {
    const { tenant, caller } = context;
    const lister = this.#whoLists();
    if (isServedAtOnce(miss))
      this.answer = this.#staleAnswer(miss.cached, { relist: lister === "runner" || undefined });
    else this.answer = lister === "service" ? this.#failureAnswer(PAST_DEADLINE) : this.#relistAnswer();
    if (lister === "runner" || isServedAtOnce(miss)) this.#settle();
    if (lister === "runner") {
      this.phase = "ended";
      return;
    }
    const work = tenant.work.track(lister === "service" ? this.#run() : this.#awaitUpload(), caller);
    const waited = miss.reason === "store_unavailable" ? tenant.work.track(this.#orFromStore(work), caller) : work;
    const ended = waited.then(() => {
      this.#settle();
      this.phase = "ended";
    });
    if (!isServedAtOnce(miss)) this.awaited = ended;
  }

  /** Whether a stream is to wait for a better answer. A runner may do better than a job that stands in the queue. */
  get isPending(): boolean {
    const queuedMs = this.phase === "queued" ? this.context.spentMs - (this.#ms.queued ?? 0) : 0;
    return !this.#isSettled && this.#whoLists({ queuedMs }) !== "runner";
  }

  /** What a stream says of it meanwhile. */
  get pending(): PendingServer {
    // The runner that warms may have died, so this plan's runner gets the second half of the deadline.
    const hasWaitedLong = this.phase === "awaiting_upload" && this.context.isHalfSpent;
    const takeOver = hasWaitedLong || this.phase === "awaiting_store" ? "fallback" : undefined;
    const queued = this.phase === "queued" || takeOver !== undefined;
    return { ...this.#why, era: this.#era?.name, queued, takeOver, expectedMs: this.#expectedMs };
  }

  /** After this nobody waits for the job. */
  takeAnswer(): Answer {
    this.#settle(this.#isStarved ? this.#failureAnswer(OVERLOADED) : this.answer);
    const isKnownToHang = this.context.isStreamed && this.opened.hung.includes(this.#why.name);
    const waitedMs = this.awaited && this.#ms.settled;
    return { ...this.answer, waitedMs, holdsUpNoTurn: this.#isBackingOff || isKnownToHang };
  }

  async #run(): Promise<void> {
    // A plan that is shed costs no further step in the store, not even for a record of that.
    if (!(await this.#waitFor(this.context.admit(this.opened.decisions))))
      return this.#improve(this.#failureAnswer(OVERLOADED));
    const outcome = await this.#search();
    this.phase = "keeping";
    try {
      await this.#keep(outcome);
    } finally {
      // Only now: a plan that came between a release and the commit would find neither, and list again.
      await outcome.release?.();
    }
  }

  async #search(): Promise<Outcome> {
    const [{ context, opened }, { keyed, reason }] = [this, this.miss];
    const { maxAgeMs, stop, flights } = context.tenant;
    const keys = recordKeysOf(context.request, keyed);
    const [previous, since] = [this.#previous, opened.fence?.checkedAt ?? 0];
    let search: Search = { keyed, reason, previous, since, maxAgeMs, leases: keys.leases, tried: [] };
    let slot: Place | undefined;
    try {
      for (let round = 1; !stop.aborted; round++) {
        if (round === MOST_ROUNDS) search = { ...search, leases: [] };
        this.phase = "searching";
        const records = await context.tryStoreBriefly((store) => ServerRecords.read(store, keyed, keys));
        this.#era = records && rememberedEra(records);
        this.#expectedMs = records?.facts?.tookMs ?? previous?.tookMs;
        const isCrowded = records !== undefined && !context.request.hasToken && flights.isCrowded(records);
        const step: Step = records ? nextStep(search, records, isCrowded) : { action: "list", leases: [] };

        if (step.action !== "list") {
          slot?.leave();
          slot = undefined;
        } else if (this.#whoLists({ met: this.#era && records?.facts }) === "runner")
          return { status: "left_to_runner" };
        else if (!slot) {
          slot = claimSlot(context, keyed, { isAwaited: () => this.#isAwaited, isWanted: () => this.#isWanted });
          if (!(await this.#waitFor(slot))) return refused(context, keyed);
          // Another plan may have listed the server meanwhile.
          if (slot.hasToWait) continue;
        }
        const result = await (step.action === "list"
          ? this.#list(step.leases, search, records, slot as Place)
          : this.#take(step, search, keys.credentialHash));
        if (result.status !== "retry") return result;
        search = result.search;
      }
      return { status: "failed", failure: failureOf(stop.reason) };
    } finally {
      slot?.leave();
    }
  }

  /** Takes what another plan has found, or will find. */
  async #take(step: Exclude<Step, { action: "list" }>, search: Search, credential: string): Promise<Outcome | Retry> {
    const { context } = this;
    switch (step.action) {
      case "back_off":
        this.#isBackingOff = true;
        return { status: "failed", failure: step.failure };
      case "borrow": {
        const tried = [...search.tried, step.offer.listed.begunAt];
        return (await borrow(context, step.offer)) ?? { status: "retry", search: { ...search, tried } };
      }
      case "wait": {
        [this.phase, this.flight] = ["waiting", step.flight];
        const { tenant, request } = context;
        const end =
          step.outcome ??
          (await context.tryStore(() => tenant.flights.join(step.flight, step.lease.key, request.body.deadlineMs)));
        this.#isHeldUp ||= end === "abandoned";
        const next = afterWait(end ?? "abandoned", step.lease, search, credential);
        if (next.action === "fail") return { status: "failed", failure: next.failure };
        const borrowed = next.action === "borrow" ? await borrow(context, next.offer) : undefined;
        const leases = next.action === "retry" ? next.leases : search.leases;
        return borrowed ?? { status: "retry", search: { ...search, leases, tried: [...search.tried, step.flight] } };
      }
    }
  }

  async #list(
    leases: LeaseKey[],
    search: Search,
    records: ServerRecords | undefined,
    slot: Place,
  ): Promise<Outcome | Retry> {
    const [{ context }, { keyed }] = [this, search];
    // With no store there is no stamp either, and this replica's clock is the best there is.
    [this.phase, this.flight] = ["listing", records?.now ?? Date.now() * 1000];
    const how = { begunAt: this.flight, era: this.#era, slot };
    if (!records) return list(context, keyed, how);

    const lease = await Lease.claim(context, leases, records, keyed.server.refresh);
    if (lease === "taken") return { status: "retry", search };
    const result = await list(context, keyed, how).catch(async (fault: unknown) => {
      await lease.abandon();
      throw fault;
    });
    if (result.status === "listed") {
      const { listed, era } = result;
      return {
        ...result,
        release: () => lease.release({ listed }, recordSuccess(context, keyed, records, listed, era)),
      };
    }
    // A listing that we cut off ourselves says nothing about the server, so whoever waits for it lists anew.
    if (context.tenant.stop.aborted || slot.givesWay.aborted) return { ...result, release: () => lease.abandon() };
    const { failure, writes } = recordFailure(context, records, result.failure);
    const outcome = { failure, credential: records.keys.credentialHash };
    return { status: "failed", failure, release: () => lease.release(outcome, writes) };
  }

  /** Answers first, since the deadline may come while the store is written. */
  async #keep(outcome: Outcome): Promise<void> {
    const [{ context, miss }, { fence }] = [this, this.opened];
    if (outcome.status === "left_to_runner") return this.#improve(this.#relistAnswer());
    this.#improve(outcome.status === "failed" ? this.#failureAnswer(outcome.failure) : this.#listingAnswer(outcome));
    if (!fence) return;

    const { keyed, reason } = miss;
    const dropsGo = isServedAtOnce(miss) ? "in_background" : "in_reply";
    if (outcome.status === "failed")
      return context.reportDrops(await commitFailure(context, fence, keyed, outcome.failure), dropsGo);
    const wasReady = isServedAtOnce(miss) || isShared(outcome) || context.request.body.warming;
    const stale = miss.action === "revalidate" ? { cached: miss.cached, reason: miss.reason } : undefined;
    const kept = await keep(context, fence, keyed, outcome, { reason, wasReady, previous: this.#previous, stale });
    this.#improve(this.#listingAnswer({ ...outcome, bytes: kept.bytes }, kept.changes));
    context.reportDrops(kept.committed.drops, dropsGo);
  }

  async #awaitUpload(): Promise<void> {
    this.phase = "awaiting_upload";
    const uploaded = await awaitUpload(this.context, this.miss.keyed);
    if (uploaded) this.#improve(this.#listingAnswer(uploaded));
  }

  /** Ends with the listing, or sooner if the store comes back and has one. */
  async #orFromStore(listing: Promise<void>): Promise<void> {
    const fromStore = this.opened.reread?.().then((read) => {
      const found = read?.decisions.find(({ keyed }) => keyed === this.miss.keyed);
      if (found?.action === "reuse" && !this.answer.bytes)
        this.#settle(reusedAnswer(found, read?.content.get(found.cached), this.context.tenant.maxAgeMs));
    });
    await Promise.race([listing, fromStore]);
    if (this.#isSettled) return;
    await listing;
    const { planned } = this.answer;
    if (planned.status !== "unavailable" || planned.error.code !== "overloaded") return;
    this.phase = "awaiting_store";
    await fromStore;
  }

  /** Returns whether the work may begin. */
  async #waitFor({ hasToWait, started }: Place): Promise<boolean> {
    if (!hasToWait) return started;
    [this.phase, this.#ms.queued] = ["queued", this.context.spentMs];
    const hasStarted = await started;
    [this.phase, this.#ms.leftQueue] = ["searching", this.context.spentMs];
    return hasStarted && this.#isWanted;
  }

  #whoLists(more?: Pick<Circumstances, "met" | "queuedMs">): ReturnType<typeof whoLists> {
    const { fence, called, warming, unreached } = this.opened;
    const { name, connectUrl } = this.miss.keyed.server;
    return whoLists(this.miss, {
      runnerTakes: this.context.request.body.runnerTakes,
      // Our runners connect to the servers that the session has called, and on its first turn to all.
      runnerConnects: fence !== undefined && connectUrl === undefined && (called?.includes(name) ?? true),
      isBeingWarmed: warming.includes(name),
      wasUnreachable: unreached.includes(name),
      ...more,
    });
  }

  get #isSettled(): boolean {
    return this.#ms.settled !== undefined;
  }

  get #isAwaited(): boolean {
    return !this.#isSettled && !this.context.hasHungUp();
  }

  /** A runner that has stopped waiting lists by itself. Only the check of a stale listing has no other maker. */
  get #isWanted(): boolean {
    return this.#isAwaited || (isServedAtOnce(this.miss) && !this.context.storeFailed);
  }

  /** A server is not to blame for a deadline that was mostly spent in our queue, or on a dead or frozen replica. */
  get #isStarved(): boolean {
    if (this.phase === "queued") return true;
    if (this.phase !== "searching" && this.phase !== "waiting" && this.phase !== "listing") return false;
    const { request, spentMs } = this.context;
    const { deadlineMs } = request.body;
    return this.#isHeldUp || (this.#ms.leftQueue ?? 0) > deadlineMs / 2 || spentMs > deadlineMs + FROZEN_MS;
  }

  get #previous(): CachedListing | undefined {
    return this.miss.action === "list" ? this.miss.previous : this.miss.cached;
  }

  get #why(): Pick<PendingServer, "name" | "reason" | "changedParts"> {
    const { keyed, reason, changedParts } = this.miss;
    return { name: keyed.server.name, reason, changedParts };
  }

  #improve(answer: Answer): void {
    if (!this.#isSettled) this.answer = answer;
  }

  #settle(answer: Answer = this.answer): void {
    this.#improve(answer);
    this.#ms.settled ??= this.context.spentMs;
  }

  #relistAnswer(): Answer {
    return { planned: { status: "relist", ...this.#why, era: this.#era?.name } };
  }

  #failureAnswer(error: Failure): Answer {
    if (this.miss.action === "revalidate" && isOutage(error)) return this.#staleAnswer(this.miss.cached, { error });
    return { planned: { status: "unavailable", ...this.#why, era: this.#era?.name, error } };
  }

  #staleAnswer(cached: CachedListing, more: { error?: Failure; relist?: true }): Answer {
    const times = served(cached, this.miss.keyed.server.minTtlMs, this.context.tenant.maxAgeMs);
    return { planned: { status: "stale", ...this.#why, ...times, ...more }, bytes: this.opened.content.get(cached) };
  }

  #listingAnswer(found: Listed | Borrowed, changes?: Changes): Answer {
    const [{ listed, bytes }, { server, unkeyed }] = [found, this.miss.keyed];
    const rest = { ...served(listed, server.minTtlMs, this.context.tenant.maxAgeMs), changes };
    if (isShared(found)) {
      const [source, check] = [found.source, needsCheck(listed, unkeyed) || undefined];
      return {
        planned: { name: server.name, status: "reused", source, ...rest, check },
        bytes,
        savedMs: listed.tookMs,
      };
    }
    const warnings = found.status === "listed" ? found.warnings : undefined;
    return { planned: { status: "listed", ...this.#why, ...rest }, bytes, warnings };
  }
}

/** A listing that the job has waited for counts as listed, and not as reused. */
function isShared(found: Listed | Borrowed): found is Borrowed & Required<Pick<Borrowed, "source">> {
  return found.status === "borrowed" && found.source !== undefined;
}
