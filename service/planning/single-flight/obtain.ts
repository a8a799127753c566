import { failureOf, isAuthFailure, ListingError } from "../../core/failure.ts";
import type { KeyedServer } from "../../core/keyed-request.ts";
import type { Stamp } from "../../core/marks.ts";
import type { Failure, Warning } from "../../core/schemas/replies.ts";
import { contentKey, type ListingInfo, storedHints, suitsRoots } from "../../core/session.ts";
import { admits, type ShareGroup } from "../../core/sharing.ts";
import type { Era } from "../../preflight/connect.ts";
import type { PlanContext } from "../context.ts";
import { GaveWayError } from "../listing/limiter.ts";
import { BoardSnapshot, boardKeysOf, type LeaseKey } from "./board.ts";
import { Lease } from "./lease.ts";
import { nextStep, type Search, type Step } from "./next-step.ts";
import { recordFailure, recordSuccess, rememberedEra } from "./record.ts";

/** A plan that has lost this many races lists without waiting any further. */
const MOST_ROUNDS = 10;

type Listed = { status: "listed"; listed: ListingInfo; bytes: Buffer; warnings: Warning[]; era: Era | undefined };
type Borrowed = { status: "borrowed"; listed: ListingInfo; bytes: Buffer; from: "another_plan" | ShareGroup["source"] };
type Failed = { status: "failed"; failure: Failure; gaveWay?: boolean };

export type Found = Listed | Borrowed;

/** `release` is there where the plan holds a lease. The plans that wait under it go on when it is called. */
export type Obtained = (Found | Failed) & { release?(): Promise<void> };

/** The step came to nothing, so the board is to be read again. */
type Retry = { status: "retry"; search: Search };

/** Finds a listing that the session lacks, with at most one plan asking the server at a time, across replicas. */
export async function obtain(
  context: PlanContext,
  need: Pick<Search, "keyed" | "previous" | "reason" | "since">,
): Promise<Obtained> {
  const { maxAgeMs, stop } = context.tenant;
  const keys = boardKeysOf(context.request, need.keyed);
  let search: Search = { ...need, maxAgeMs, leases: keys.leases, tried: [] };

  for (let round = 1; !stop.aborted; round++) {
    if (round === MOST_ROUNDS) search = { ...search, leases: [] };
    const board = await context.tryStoreBriefly((store) => BoardSnapshot.read(store, need.keyed, keys));
    // With no store there is no stamp either, and this replica's clock is the best there is.
    if (!board) return list(context, need.keyed, Date.now() * 1000, undefined);
    const tookMs = board.facts?.tookMs ?? need.previous?.tookMs;
    if (tookMs !== undefined) context.expectedMs.set(need.keyed.server.name, tookMs);
    const { firstListings } = context.tenant.flights;
    const [group] = board.facts || context.request.confined ? [] : keys.shared;
    const step = nextStep(search, board, group !== undefined && firstListings.areMany(group.key));
    const following = follow(step, context, search, board);
    const result = await (group && step.action === "list" ? firstListings.count(group.key, following) : following);
    if (result.status !== "retry") return result;
    search = result.search;
  }
  return { status: "failed", failure: failureOf(stop.reason) };
}

async function follow(
  step: Step,
  context: PlanContext,
  search: Search,
  board: BoardSnapshot,
): Promise<Obtained | Retry> {
  switch (step.action) {
    case "adopt":
      return borrow(step.listed, step.source, context, search);
    case "wait":
      return wait(step, context, { ...search, tried: [...search.tried, step.flight] }, board);
    case "back_off":
      return { status: "failed", failure: step.failure };
    case "list":
      return listUnderLease(step.leases, context, search, board);
  }
}

async function wait(
  { flight, lease, outcome }: Extract<Step, { action: "wait" }>,
  context: PlanContext,
  search: Search,
  board: BoardSnapshot,
): Promise<Borrowed | Failed | Retry> {
  const retryUnder = (leases: LeaseKey[]): Retry => ({ status: "retry", search: { ...search, leases } });
  const end = outcome ?? (await context.tryStore(() => context.tenant.flights.waitFor(flight, lease.key)));
  if (!end || end === "abandoned") return retryUnder(search.leases);
  if ("failure" in end) {
    // Another credential's refusal says nothing about ours.
    const isOthers = isAuthFailure(end.failure) && end.credential !== board.keys.credentialHash;
    if (!isOthers) return { status: "failed", failure: end.failure };
    return retryUnder(search.leases.filter(({ waiters }) => waiters === "same_credential"));
  }
  if (!suitsRoots(end.listed, search.keyed)) return retryUnder(search.leases);
  if (lease.waiters === "share_group" && !admits(lease.group, end.listed)) {
    return retryUnder(search.leases.filter((other) => other !== lease));
  }
  return borrow(end.listed, "another_plan", context, search);
}

async function borrow(
  listed: ListingInfo,
  from: Borrowed["from"],
  context: PlanContext,
  search: Search,
): Promise<Borrowed | Retry> {
  const key = contentKey(listed, context.request.sessionHash);
  const [bytes] = (await context.tryStoreBriefly((store) => store.getContent([key]))) ?? [];
  if (bytes) return { status: "borrowed", from, listed, bytes };
  return { status: "retry", search: { ...search, tried: [...search.tried, listed.begunAt] } };
}

async function listUnderLease(
  leases: LeaseKey[],
  context: PlanContext,
  search: Search,
  board: BoardSnapshot,
): Promise<Obtained | Retry> {
  const { keyed } = search;
  // Other sessions must not wait for a token's listing, which can never be theirs.
  const keys = context.request.confined ? leases.filter(({ waiters }) => waiters !== "share_group") : leases;
  const lease = await Lease.claim(context, keys, board, keyed.server.refresh);
  if (lease === "taken") return { status: "retry", search };

  const result = await list(context, keyed, board.now, rememberedEra(board)).catch(async (fault: unknown) => {
    await lease.abandon();
    throw fault;
  });
  if (result.status === "listed") {
    const { listed, era } = result;
    return { ...result, release: () => lease.release({ listed }, recordSuccess(context, keyed, board, listed, era)) };
  }
  // A listing that we cut off ourselves says nothing about the server, so whoever waits for it lists anew.
  if (context.tenant.stop.aborted || result.gaveWay) return { ...result, release: () => lease.abandon() };
  const { failure, records } = recordFailure(context, board, result.failure);
  const outcome = { failure, credential: board.keys.credentialHash };
  return { status: "failed", failure, release: () => lease.release(outcome, records) };
}

async function list(
  context: PlanContext,
  keyed: KeyedServer,
  begunAt: Stamp,
  knownEra: Era | undefined,
): Promise<Listed | Failed> {
  const { request, tenant, caller } = context;
  const started = performance.now();
  const { name } = keyed.server;
  const onQueue = (isQueued: boolean): void => void context.queued[isQueued ? "add" : "delete"](name);
  const isAwaited = (): boolean => !context.answered && !context.foundInStore.has(name);
  const isWanted = (): boolean => isAwaited() || !context.storeFailed;
  const claim = { tenant: caller.tenant, token: caller.token, onQueue, isAwaited, isWanted };
  const job = { keyed, body: request.body, era: knownEra, stop: tenant.stop, ...claim };
  const taken = await tenant.list(job).catch((error: unknown) => {
    if (error instanceof ListingError) return error;
    throw error;
  });
  const ms = performance.now() - started;
  const event = { type: "listing", caller, server: name, ms, background: context.answered } as const;
  if (taken instanceof ListingError) {
    tenant.emit({ ...event, error: taken.failure.code, warnings: [] });
    return { status: "failed", failure: taken.failure, gaveWay: taken instanceof GaveWayError };
  }
  const { digest, bytes, warnings, hints, era } = taken;
  tenant.emit({ ...event, warnings });
  const listed: ListingInfo = {
    digest,
    begunAt,
    tookMs: Math.round(ms),
    confined: request.confined,
    ...storedHints(hints, keyed),
  };
  return { status: "listed", listed, bytes, warnings, era };
}
