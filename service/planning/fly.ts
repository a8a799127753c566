import { ListingError } from "../core/failure.ts";
import type { Stamp } from "../core/marks.ts";
import type { Listed } from "../core/session.ts";
import type { Era } from "../preflight/list-server.ts";
import type { Lane, Outcome, Survey } from "./board.ts";
import { Lease } from "./lease.ts";
import { lessonsOfFailure, lessonsOfSuccess, rememberedEra } from "./lessons.ts";
import type { Search } from "./search.ts";
import type { Visit } from "./visit.ts";

/** Lists under a lease, and tells the board. */
export function fly(lanes: Lane[], visit: Visit, search: Search, survey: Survey): Promise<Outcome | undefined> {
  const { ask, tenant } = visit;
  // Other sessions must not queue for a listing that can never be theirs.
  const lease = new Lease(
    visit,
    ask.confined ? lanes.filter(({ reach }) => typeof reach === "string") : lanes,
    survey.now,
  );

  const flight = async (): Promise<Outcome | undefined> => {
    if (!(await lease.claim(search.wanted.server.refresh ? undefined : survey))) return undefined;
    try {
      // The session has the listing before the lanes are freed, so no plan can fall between the two and list again.
      const result = await listOwn(visit, search, survey.now, rememberedEra(search, survey));
      if ("listed" in result) {
        const outcome = { listed: result.listed };
        const lessons = lessonsOfSuccess(search, survey, result.listed, result.era, ask.scopeMarks);
        await visit.attempt((store) => store.post([...lessons, ...lease.end(outcome)]));
        return outcome;
      }
      const { told, postings } = lessonsOfFailure(search, survey, result.failure);
      const outcome = { ...result, failure: told };
      await visit.attempt((store) =>
        store.post(tenant.stop.aborted ? lease.end() : [...postings, ...lease.end(outcome)]),
      );
      return outcome;
    } finally {
      lease.end();
    }
  };
  return tenant.flights.host(survey.now, flight());
}

export async function listOwn(
  visit: Visit,
  { wanted, keep, places }: Search,
  begunAt: Stamp,
  knownEra: Era | undefined,
): Promise<Outcome & { era?: Era }> {
  const { ask, tenant, caller } = visit;
  const started = performance.now();
  const taken = await tenant
    .list(wanted, ask.request.clientCapabilities, knownEra, tenant.stop)
    .catch((error: unknown) => {
      if (error instanceof ListingError) return error;
      throw error;
    });
  const ms = performance.now() - started;
  const event = { type: "listing", caller, server: wanted.server.name, ms, background: visit.answered } as const;
  if (taken instanceof ListingError) {
    tenant.emit({ ...event, error: taken.failure.code, warnings: [] });
    return { failure: taken.failure, credential: places.credential };
  }
  const { digest, bytes, warnings, hints, era } = taken;
  tenant.emit({ ...event, warnings });
  const listed: Listed = { digest, begunAt, tookMs: Math.round(ms), confined: ask.confined, ...hints };
  await keep({ from: "server", listed, bytes, warnings });
  return { listed, era };
}
