import { isAuthFailure } from "../../../core/api/failure.ts";
import { LIMITS } from "../../../core/api/limits.ts";
import type { Failure } from "../../../core/api/replies.ts";
import type { Era } from "../../../core/mcp/connect.ts";
import { backoffMs, startsBackoff } from "../../../core/time/backoff.ts";
import type { KeyedRequest, KeyedServer } from "../../rules/keyed-request.ts";
import { msOf } from "../../rules/marks.ts";
import type { ListingInfo } from "../../rules/session.ts";
import { admits, isShareable, speaksFor } from "../../rules/sharing.ts";
import type { RecordWrite } from "../../store/store.ts";
import type { PlanContext } from "../context.ts";
import type { Backoff, ServerFacts, ServerRecords, SharedListing } from "./records.ts";

/** A server is probed again after this long, in case it has gained a newer era. */
const ERA_MS = 3_600_000;
/** For this long after its backoff has ended, a failure still lengthens the next one. */
const FAILURE_MEMORY_MS = 120_000;

export function rememberedEra({ facts, now }: ServerRecords): Era | undefined {
  return facts && !facts.era?.unsure && msOf(now) - facts.probedAt < ERA_MS ? facts.era : undefined;
}

/** What other plans gain from a listing: the server's era, an end to its backoff, and the listing if it is shared. */
export function recordSuccess(
  { request, tenant }: PlanContext,
  { server }: KeyedServer,
  records: ServerRecords,
  listed: ListingInfo,
  era: Era | undefined,
): RecordWrite[] {
  const { keys, now: rank, facts: known } = records;
  const skippedProbe = era !== undefined && era.name === rememberedEra(records)?.name;
  // The legacy era has no `ttlMs`, so a server is taken for legacy on a failed probe only when that happens twice.
  const isConfirmed = era?.unsure && known?.era?.name === era.name;
  const facts: ServerFacts = {
    era: isConfirmed ? { ...era, unsure: false } : era,
    probedAt: (skippedProbe && known?.probedAt) || msOf(rank),
    isPublic: listed.cacheScope === "public",
    tookMs: listed.tookMs,
  };
  const shared: SharedListing = {
    listed,
    marks: request.scopeMarks,
    uploader: listed.confined ? request.sessionHash : undefined,
  };
  const ours = keys.shared.filter(({ group }) => speaksFor(request, group.source));
  const widest = ours.find(({ group }) => admits(group, listed));
  // What a token has put there must not come back when this listing is withdrawn in its turn.
  const ofTokens = ours.flatMap(({ key, group }) => (group.ofTokens && !listed.confined ? key : []));
  const replaced = [...ofTokens, ...(widest && keys.upload ? [keys.upload] : [])].filter(
    (key) => records.rankAt(key) > 0,
  );
  return [
    ...replaced.map((key) => ({ key, rank, body: null, ttlMs: 0 })),
    { key: keys.facts[0], rank, body: facts, ttlMs: 2 * ERA_MS },
    { key: keys.backoff, rank, body: null, ttlMs: 0 },
    { key: keys.credentialBackoff, rank, body: null, ttlMs: 0 },
    // What the server once called public must not be served on, as stale, when it no longer says so.
    ...ours.filter(({ group }) => !isShareable(group, listed)).map(({ key }) => ({ key, rank, body: null, ttlMs: 0 })),
    ...(widest
      ? [{ key: widest.key, rank, body: shared, ttlMs: sharedForMs(server.optimistic, tenant.maxAgeMs) }]
      : []),
  ];
}

/** A shared listing is kept whatever its TTL, since another plan's `minTtlMs` may stretch that. */
export function sharedForMs(optimistic: boolean, maxAgeMs: number): number {
  return Math.max(maxAgeMs, optimistic ? LIMITS.optimisticAgeMs : 0);
}

/** Deletes the shared listings that were found wrong. */
export function withdrawals(
  request: KeyedRequest,
  records: ServerRecords,
  isWrong: (listed: ListingInfo) => boolean,
): RecordWrite[] {
  const wrong = records
    .sharedListings({ withUploads: true })
    .filter(({ listed, source }) => speaksFor(request, source) && isWrong(listed));
  return wrong.map(({ key }) => ({ key, rank: records.now, body: null, ttlMs: 0 }));
}

/** The backoff that a failure starts, and the failure with the length of that backoff added. */
export function recordFailure(
  { request }: PlanContext,
  records: ServerRecords,
  failure: Failure,
): { failure: Failure; writes: RecordWrite[] } {
  if (!startsBackoff(failure)) return { failure, writes: [] };
  const key = isAuthFailure(failure) ? records.keys.credentialBackoff : records.keys.backoff;
  const failures = (records.valid(key)?.body.failures ?? 0) + 1;
  const waitMs = backoffMs(failures, failure.retryAfterMs, Math.random());
  const body: Backoff = { failure, failures, waitMs };
  // A new session of a scope that the server has refused must not start from that scope's shared listing.
  // That includes a listing that is void only under this session's own marks too.
  const { shared, upload } = records.keys;
  const places = [...shared.map(({ group }) => group), ...(upload ? [{ key: upload, source: "scope" as const }] : [])];
  const refused = places
    .flatMap(({ key, source }) => (isAuthFailure(failure) && speaksFor(request, source) ? key : []))
    .filter((key) => records.rankAt(key) > 0)
    .map((key) => ({ key, rank: records.now, body: null, ttlMs: 0 }));
  return {
    failure: { ...failure, retryAfterMs: waitMs },
    writes: [{ key, rank: records.now, body, ttlMs: waitMs + FAILURE_MEMORY_MS }, ...refused],
  };
}
