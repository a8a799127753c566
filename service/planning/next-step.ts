import { expiryOf } from "../core/freshness.ts";
import { msOf, type Stamp } from "../core/marks.ts";
import type { Failure } from "../core/schemas/replies.ts";
import { isOf, type Listed } from "../core/session.ts";
import type { Circle } from "../core/sharing.ts";
import type { Lane, Outcome, Survey } from "./board.ts";
import type { Search } from "./search.ts";

export type Step =
  | { action: "adopt"; listed: Listed; circle: Circle }
  | { action: "wait"; lane: Lane; flight: Stamp; outcome: Outcome | undefined }
  | { action: "back_off"; failure: Failure }
  | { action: "list"; lanes: Lane[] };

/** The cheapest way to a listing: one that is shared, one under way, or our own, unless the server is being left alone. */
export function nextStep(search: Search, survey: Survey): Step {
  // Queueing behind another session pays only if its listing is likely to be shareable.
  const isPublic = survey.server(search.places)?.isPublic === true;
  const lanes = search.lanes.filter(({ reach }) => typeof reach === "string" || !reach.publicOnly || isPublic);
  if (search.wanted.server.refresh) return { action: "list", lanes };
  return (
    shared(search, survey) ?? underWay(lanes, search, survey) ?? backoff(search, survey) ?? { action: "list", lanes }
  );
}

function shared({ wanted, places, tried, previous, maxAgeMs }: Search, survey: Survey): Step | undefined {
  const offers = places.circles.flatMap((circle) => {
    const listed = survey.valid<"shared">(circle.name)?.body.listed;
    return listed ? { action: "adopt" as const, listed, circle } : [];
  });
  const [latest] = offers.sort((a, b) => b.listed.begunAt - a.listed.begunAt);
  if (!latest || tried.has(latest.listed.begunAt)) return undefined;
  // A session never goes back to a listing older than one it has had.
  if (previous && isOf(previous, wanted) && latest.listed.begunAt < previous.begunAt) return undefined;
  return msOf(survey.now) < expiryOf(latest.listed, wanted.server.minTtlMs, maxAgeMs) ? latest : undefined;
}

function underWay(lanes: Lane[], { tried, since }: Search, survey: Survey): Step | undefined {
  for (const lane of lanes) {
    const notice = survey.valid<"lane">(lane.key);
    if (!notice || tried.has(notice.rank)) continue;
    const { outcome } = notice.body;
    // One that ended before this plan began is an earlier turn's, and must pass the rules of freshness like any other.
    // On a Cluster these two stamps can be from two masters, and are as good as their clocks, like every expiry.
    if (!outcome || notice.postedAt > since) return { action: "wait", lane, flight: notice.rank, outcome };
  }
  return undefined;
}

function backoff({ places }: Search, survey: Survey): Step | undefined {
  for (const key of [places.credentialBackoff, places.backoff]) {
    const notice = survey.valid<"backoff">(key);
    const retryAfterMs = notice ? msOf(notice.postedAt) + notice.body.waitMs - msOf(survey.now) : 0;
    if (notice && retryAfterMs > 0) return { action: "back_off", failure: { ...notice.body.failure, retryAfterMs } };
  }
  return undefined;
}
