import { failureOf, isAuthFailure } from "../core/failure.ts";
import type { Failure } from "../core/schemas/replies.ts";
import { contentName, type Listed } from "../core/session.ts";
import { admits, type Circle } from "../core/sharing.ts";
import { type Outcome, placesOf, Survey } from "./board.ts";
import { fly, listOwn } from "./fly.ts";
import { nextStep, type Step } from "./next-step.ts";
import type { Need, Search } from "./search.ts";
import type { Visit } from "./visit.ts";

/** A plan that has lost this many races lists without queueing any further. */
const MOST_ROUNDS = 10;

/** Finds a listing that the session lacks and has it kept, or gives the reason why there is none. */
export async function obtain(visit: Visit, need: Need): Promise<Failure | undefined> {
  const { wanted } = need;
  const places = placesOf(visit.ask, wanted);
  const { maxAgeMs, stop } = visit.tenant;
  const search: Search = { ...need, places, lanes: places.lanes, tried: new Set(), maxAgeMs };

  for (let round = 1; !stop.aborted; round++) {
    if (round === MOST_ROUNDS) search.lanes = [];
    const survey = await visit.attemptBriefly((store) => Survey.take(store, wanted, places));
    // With no store there is no stamp either, and this replica's clock is the best there is.
    const outcome = survey
      ? await follow(nextStep(search, survey), visit, search, survey)
      : await listOwn(visit, search, Date.now() * 1000, undefined);
    if (outcome) return "failure" in outcome ? outcome.failure : undefined;
  }
  return failureOf(stop.reason);
}

/** `undefined` where the step came to nothing, and the board is to be read again. */
async function follow(step: Step, visit: Visit, search: Search, survey: Survey): Promise<Outcome | undefined> {
  if (step.action === "back_off") return { failure: step.failure, credential: search.places.credential };
  if (step.action === "list") return fly(step.lanes, visit, search, survey);
  if (step.action === "adopt") return borrow(step.listed, step.circle.source, visit, search);

  const outcome =
    step.outcome ?? (await visit.attempt(() => visit.tenant.flights.outcomeOf(step.flight, step.lane.key)));
  search.tried.add(step.flight);
  if (!outcome) return undefined;
  if ("failure" in outcome) {
    if (!isAuthFailure(outcome.failure) || outcome.credential === search.places.credential) return outcome;
    search.lanes = search.lanes.filter(({ reach }) => reach === "credential");
    return undefined;
  }
  const { reach } = step.lane;
  if (typeof reach === "string" || admits(reach, outcome.listed))
    return borrow(outcome.listed, "another_plan", visit, search);
  search.lanes = search.lanes.filter((lane) => lane !== step.lane);
  return undefined;
}

async function borrow(
  listed: Listed,
  from: "another_plan" | Circle["source"],
  visit: Visit,
  search: Search,
): Promise<Outcome | undefined> {
  search.tried.add(listed.begunAt);
  const [bytes] =
    (await visit.attemptBriefly((store) => store.getContent([contentName(listed, visit.ask.session)]))) ?? [];
  if (!bytes) return undefined;
  await search.keep({ from, listed, bytes });
  return { listed };
}
