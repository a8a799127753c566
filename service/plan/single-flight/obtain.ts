import { failureOf, isAuthFailure } from "../../../core/api/failure.ts";
import { type ListingInfo, suits } from "../../rules/session.ts";
import { admits, type ShareGroup } from "../../rules/sharing.ts";
import type { PlanContext } from "../context.ts";
import { takeShared } from "../session/content.ts";
import { type BoardKeys, BoardSnapshot, boardKeysOf, type LeaseKey, type SharedListing } from "./board.ts";
import { type Failed, type FlightEnd, type Listed, type LocalFlight, Progress } from "./flights.ts";
import { Lease } from "./lease.ts";
import { list } from "./list.ts";
import { nextStep, type Search, type Step } from "./next-step.ts";
import { recordFailure, recordSuccess, rememberedEra } from "./record.ts";

/** A plan that has lost this many races lists without waiting any further. */
const MOST_ROUNDS = 10;
/** The share of its deadline for which a plan waits on a lease that is not renewed. */
const PATIENCE = 0.3;

type Borrowed = { status: "borrowed"; listed: ListingInfo; bytes: Buffer; from: "another_plan" | ShareGroup["source"] };

export type Found = Listed | Borrowed;

/** `release` is there where the plan holds a lease. The plans that wait under it go on when it is called. */
export type Obtained = (Found | Failed | { status: "left_to_runner" }) & { release?(): Promise<void> };

/** The step came to nothing, so the board is to be read again. */
type Retry = { status: "retry"; search: Search };

/** Finds a listing that the session lacks, with at most one plan asking the server at a time, across replicas. */
export async function obtain(
  context: PlanContext,
  need: Pick<Search, "keyed" | "previous" | "reason" | "since" | "isBackground" | "runnerOffers">,
): Promise<Obtained> {
  const { maxAgeMs, stop } = context.tenant;
  const keys = boardKeysOf(context.request, need.keyed);
  let search: Search = { ...need, maxAgeMs, leases: keys.leases, tried: [] };

  for (let round = 1; !stop.aborted; round++) {
    if (round === MOST_ROUNDS) search = { ...search, leases: [] };
    const board = await context.tryStoreBriefly((store) => BoardSnapshot.read(store, need.keyed, keys));
    const result = await (board ? withBoard(context, search, board) : withoutStore(context, search, keys));
    if (result.status !== "retry") return result;
    search = result.search;
  }
  return { status: "failed", failure: failureOf(stop.reason) };
}

function withBoard(context: PlanContext, search: Search, board: BoardSnapshot): Promise<Obtained | Retry> {
  const tookMs = board.facts?.tookMs ?? search.previous?.tookMs;
  if (tookMs !== undefined) context.expectedMs.set(search.keyed.server.name, tookMs);
  const era = rememberedEra(board);
  if (era) context.eras.set(search.keyed.server.name, era.name);
  const { firstListings } = context.tenant.flights;
  const [group] = board.facts || context.request.confined ? [] : board.keys.shared;
  const step = nextStep(search, board, group !== undefined && firstListings.areMany(group.key));
  const following = follow(step, context, search, board);
  return group && step.action === "list" ? firstListings.count(group.key, following) : following;
}

async function follow(
  step: Step,
  context: PlanContext,
  search: Search,
  board: BoardSnapshot,
): Promise<Obtained | Retry> {
  switch (step.action) {
    case "adopt":
      return borrow(step, step.source, context, search);
    case "wait":
      return wait(step, context, { ...search, tried: [...search.tried, step.flight] }, board);
    case "back_off":
      context.unawaited.add(search.keyed.server.name);
      return { status: "failed", failure: step.failure };
    case "leave_to_runner":
      return { status: "left_to_runner" };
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
  const end =
    outcome ??
    (await context.tryStore(() => {
      const joined = context.tenant.flights.join(flight, lease.key, context.request.body.deadlineMs * PATIENCE);
      context.waitsFor.set(search.keyed.server.name, joined.progress);
      return joined.end;
    }));
  if (end === "abandoned") context.heldUp.add(search.keyed.server.name);
  const judged = judge(end ?? "abandoned", lease, search, board.keys);
  return judged.status === "usable" ? borrow(judged, "another_plan", context, search) : judged;
}

/** What the end of another plan's listing means for one that waited under `lease`. */
function judge(
  end: FlightEnd,
  lease: LeaseKey,
  search: Search,
  { credentialHash }: BoardKeys,
): { status: "usable"; listed: ListingInfo } | Failed | Retry {
  const retryUnder = (leases: LeaseKey[]): Retry => ({ status: "retry", search: { ...search, leases } });
  if (end === "abandoned") return retryUnder(search.leases);
  if ("failure" in end) {
    // Another credential's refusal says nothing about ours.
    const isOthers = isAuthFailure(end.failure) && end.credential !== credentialHash;
    if (!isOthers) return { status: "failed", failure: end.failure };
    return retryUnder(search.leases.filter(({ waiters }) => waiters === "same_credential"));
  }
  // Such a listing goes to no other plan, and the next one would be no different.
  if (end.listed.credentialEchoed) return retryUnder([]);
  if (!suits(end.listed, search.keyed)) return retryUnder(search.leases);
  if (lease.waiters === "share_group" && !admits(lease.group, end.listed)) {
    return retryUnder(search.leases.filter((other) => other !== lease));
  }
  return { status: "usable", listed: end.listed };
}

async function borrow(
  { listed, uploader }: Pick<SharedListing, "listed" | "uploader">,
  from: Borrowed["from"],
  context: PlanContext,
  search: Search,
): Promise<Borrowed | Retry> {
  const bytes = await takeShared(context, listed, uploader);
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
  const lease = await Lease.claim(context, offered(context, leases), board, keyed.server.refresh);
  if (lease === "taken") return { status: "retry", search };

  const how = {
    begunAt: board.now,
    knownEra: rememberedEra(board),
    progress: lease.progress,
    isBackground: search.isBackground,
  };
  const result = await list(context, keyed, how).catch(async (fault: unknown) => {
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

/**
 * Without the store a plan cannot see invalidations, which other replicas may still be taking. So it joins only a
 * listing of this replica's that is still queued, and will therefore begin after the plan did.
 */
async function withoutStore(context: PlanContext, search: Search, keys: BoardKeys): Promise<Obtained | Retry> {
  const { keyed, leases } = search;
  const { local } = context.tenant.flights;
  // Those that need a public listing come last, since the wait is in vain if it turns out private.
  const rank = (lease: LeaseKey): number => Number(lease.waiters === "share_group" && lease.group.publicOnly);
  for (const lease of leases.toSorted((a, b) => rank(a) - rank(b))) {
    const other = local.get(lease.key);
    if (!other?.progress.isQueued || keyed.server.refresh) continue;
    context.waitsFor.set(keyed.server.name, other.progress);
    const result = await other.result;
    if (result.status === "listed") {
      const judged = judge({ listed: result.listed }, lease, search, keys);
      return judged.status === "usable" ? result : judged;
    }
    if (result.gaveWay) return { status: "retry", search };
    // Nothing is known of the server here, so a failure may be due to the other plan's credential.
    if (other.credential === keys.credentialHash) return result;
    return {
      status: "retry",
      search: { ...search, leases: leases.filter(({ waiters }) => waiters === "same_credential") },
    };
  }

  const progress = new Progress();
  // With no store there is no stamp either, and this replica's clock is the best there is.
  const result = list(context, keyed, { begunAt: Date.now() * 1000, progress, isBackground: search.isBackground });
  const flight: LocalFlight = { progress, result, credential: keys.credentialHash };
  for (const { key } of offered(context, leases)) local.set(key, flight);
  return result.finally(() => {
    for (const { key } of leases) if (local.get(key) === flight) local.delete(key);
  });
}

/** Other sessions must not wait for a token's listing, which can never be theirs. */
function offered({ request }: PlanContext, leases: LeaseKey[]): LeaseKey[] {
  return request.confined ? leases.filter(({ waiters }) => waiters !== "share_group") : leases;
}
