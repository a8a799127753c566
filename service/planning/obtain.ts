import { failureOf, isAuthFailure } from "../core/failure.ts";
import type { Failure } from "../core/schemas/replies.ts";
import { contentKey, type ListingInfo } from "../core/session.ts";
import { admits, type ShareGroup } from "../core/sharing.ts";
import { BoardSnapshot, type Outcome, placesOf } from "./board.ts";
import type { PlanContext } from "./context.ts";
import { fly, listOwn } from "./fly.ts";
import { nextStep, type Step } from "./next-step.ts";
import type { Need, Search } from "./search.ts";

/** A plan that has lost this many races lists without queueing any further. */
const MOST_ROUNDS = 10;

/** Finds a listing that the session lacks and has it kept, or gives the reason why there is none. */
export async function obtain(context: PlanContext, need: Need): Promise<Failure | undefined> {
  const { keyed } = need;
  const places = placesOf(context.request, keyed);
  const { maxAgeMs, stop } = context.tenant;
  const search: Search = { ...need, places, leaseKeys: places.leaseKeys, tried: new Set(), maxAgeMs };

  for (let round = 1; !stop.aborted; round++) {
    if (round === MOST_ROUNDS) search.leaseKeys = [];
    const board = await context.attemptBriefly((store) => BoardSnapshot.take(store, keyed, places));
    // With no store there is no stamp either, and this replica's clock is the best there is.
    const outcome = board
      ? await follow(nextStep(search, board), context, search, board)
      : await listOwn(context, search, Date.now() * 1000, undefined);
    if (outcome) return "failure" in outcome ? outcome.failure : undefined;
  }
  return failureOf(stop.reason);
}

/** `undefined` where the step came to nothing, and the board is to be read again. */
async function follow(
  step: Step,
  context: PlanContext,
  search: Search,
  board: BoardSnapshot,
): Promise<Outcome | undefined> {
  if (step.action === "back_off") return { failure: step.failure, credential: search.places.credential };
  if (step.action === "list") return fly(step.leaseKeys, context, search, board);
  if (step.action === "adopt") return borrow(step.listed, step.group.source, context, search);

  const outcome =
    step.outcome ?? (await context.attempt(() => context.tenant.flights.outcomeOf(step.flight, step.lane.key)));
  search.tried.add(step.flight);
  if (!outcome) return undefined;
  if ("failure" in outcome) {
    if (!isAuthFailure(outcome.failure) || outcome.credential === search.places.credential) return outcome;
    search.leaseKeys = search.leaseKeys.filter(({ reach }) => reach === "credential");
    return undefined;
  }
  const { reach } = step.lane;
  if (typeof reach === "string" || admits(reach, outcome.listed))
    return borrow(outcome.listed, "another_plan", context, search);
  search.leaseKeys = search.leaseKeys.filter((lane) => lane !== step.lane);
  return undefined;
}

async function borrow(
  listed: ListingInfo,
  from: "another_plan" | ShareGroup["source"],
  context: PlanContext,
  search: Search,
): Promise<Outcome | undefined> {
  search.tried.add(listed.begunAt);
  const [bytes] =
    (await context.attemptBriefly((store) => store.getContent([contentKey(listed, context.request.sessionHash)]))) ??
    [];
  if (!bytes) return undefined;
  await search.keep({ from, listed, bytes });
  return { listed };
}
