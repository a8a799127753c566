import { backoffMs, startsBackoff } from "../core/backoff.ts";
import { isAuthFailure } from "../core/failure.ts";
import { msOf } from "../core/marks.ts";
import type { Failure } from "../core/schemas/replies.ts";
import type { ListingInfo } from "../core/session.ts";
import { admits } from "../core/sharing.ts";
import type { Era } from "../preflight/list-server.ts";
import type { Posting } from "../store/store.ts";
import type { BoardSnapshot, Notices } from "./board.ts";
import type { Search } from "./search.ts";

/** A server that has gained a newer era is found out after this long. */
const ERA_MS = 3_600_000;
/** How long after its backoff a failure still counts toward the next one's length. */
const FAILURE_MEMORY_MS = 120_000;

export function rememberedEra({ places }: Search, board: BoardSnapshot): Era | undefined {
  const known = board.server(places);
  return known && !known.era?.unsure && msOf(board.now) - known.probedAt < ERA_MS ? known.era : undefined;
}

/** What other plans learn from a listing: the listing itself where it may be shared, the era, and that the server is well. */
export function recordSuccess(
  search: Search,
  board: BoardSnapshot,
  listed: ListingInfo,
  era: Era | undefined,
  marks: string[],
): Posting[] {
  const { places, maxAgeMs } = search;
  const rank = board.now;
  const skippedProbe = era !== undefined && era.name === rememberedEra(search, board)?.name;
  const probedAt = (skippedProbe && board.server(places)?.probedAt) || msOf(rank);
  // The legacy era has no `ttlMs`, so a server is taken for legacy on a failed probe only when that happens twice.
  const isConfirmed = era?.unsure && board.server(places)?.era?.name === era.name;
  const server: Notices["server"] = {
    era: isConfirmed ? { ...era, unsure: false } : era,
    probedAt,
    isPublic: listed.cacheScope === "public",
  };
  const shared: Notices["shared"] = { listed, marks };
  const group = places.groups.find((each) => admits(each, listed));
  return [
    { key: places.server[0], rank, body: server, ttlMs: 2 * ERA_MS },
    { key: places.backoff, rank, body: null, ttlMs: 0 },
    { key: places.credentialBackoff, rank, body: null, ttlMs: 0 },
    // Kept for the maximum age whatever its TTL, since another plan's `minTtlMs` may stretch it.
    ...(group ? [{ key: group.key, rank, body: shared, ttlMs: maxAgeMs }] : []),
  ];
}

/** The backoff that a failure starts, and the failure as it is then told. */
export function recordFailure(
  { places }: Search,
  board: BoardSnapshot,
  failure: Failure,
): { told: Failure; postings: Posting[] } {
  if (!startsBackoff(failure)) return { told: failure, postings: [] };
  const key = isAuthFailure(failure) ? places.credentialBackoff : places.backoff;
  const failures = (board.valid<"backoff">(key)?.body.failures ?? 0) + 1;
  const waitMs = backoffMs(failures, failure.retryAfterMs, Math.random());
  const body: Notices["backoff"] = { failure, failures, waitMs };
  return {
    told: { ...failure, retryAfterMs: waitMs },
    postings: [{ key, rank: board.now, body, ttlMs: waitMs + FAILURE_MEMORY_MS }],
  };
}
