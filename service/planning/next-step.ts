import { expiryOf } from "../core/freshness.ts";
import { msOf, type Stamp } from "../core/marks.ts";
import type { Failure } from "../core/schemas/replies.ts";
import { isOf, type ListingInfo } from "../core/session.ts";
import type { ShareGroup } from "../core/sharing.ts";
import type { BoardSnapshot, LeaseKey, Outcome } from "./board.ts";
import type { Search } from "./search.ts";

export type Step =
  | { action: "adopt"; listed: ListingInfo; group: ShareGroup }
  | { action: "wait"; lane: LeaseKey; flight: Stamp; outcome: Outcome | undefined }
  | { action: "back_off"; failure: Failure }
  | { action: "list"; leaseKeys: LeaseKey[] };

/** The cheapest way to a listing: one that is shared, one under way, or our own, unless the server is being left alone. */
export function nextStep(search: Search, board: BoardSnapshot): Step {
  // Queueing behind another session pays only if its listing is likely to be shareable.
  const isPublic = board.server(search.places)?.isPublic === true;
  const leaseKeys = search.leaseKeys.filter(({ reach }) => typeof reach === "string" || !reach.publicOnly || isPublic);
  if (search.keyed.server.refresh) return { action: "list", leaseKeys };
  return (
    shared(search, board) ??
    underWay(leaseKeys, search, board) ??
    backoff(search, board) ?? { action: "list", leaseKeys }
  );
}

function shared({ keyed, places, tried, previous, maxAgeMs }: Search, board: BoardSnapshot): Step | undefined {
  const offers = places.groups.flatMap((group) => {
    const listed = board.valid<"shared">(group.key)?.body.listed;
    return listed ? { action: "adopt" as const, listed, group } : [];
  });
  const [latest] = offers.sort((a, b) => b.listed.begunAt - a.listed.begunAt);
  if (!latest || tried.has(latest.listed.begunAt)) return undefined;
  // A session never goes back to a listing older than one it has had.
  if (previous && isOf(previous, keyed) && latest.listed.begunAt < previous.begunAt) return undefined;
  return msOf(board.now) < expiryOf(latest.listed, keyed.server.minTtlMs, maxAgeMs) ? latest : undefined;
}

function underWay(leaseKeys: LeaseKey[], { tried, since }: Search, board: BoardSnapshot): Step | undefined {
  for (const lane of leaseKeys) {
    const notice = board.valid<"lane">(lane.key);
    if (!notice || tried.has(notice.rank)) continue;
    const { outcome } = notice.body;
    // One that ended before this plan began is an earlier turn's, and must pass the rules of freshness like any other.
    // On a Cluster these two stamps can be from two masters, and are as good as their clocks, like every expiry.
    if (!outcome || notice.postedAt > since) return { action: "wait", lane, flight: notice.rank, outcome };
  }
  return undefined;
}

function backoff({ places }: Search, board: BoardSnapshot): Step | undefined {
  for (const key of [places.credentialBackoff, places.backoff]) {
    const notice = board.valid<"backoff">(key);
    const retryAfterMs = notice ? msOf(notice.postedAt) + notice.body.waitMs - msOf(board.now) : 0;
    if (notice && retryAfterMs > 0) return { action: "back_off", failure: { ...notice.body.failure, retryAfterMs } };
  }
  return undefined;
}
