import type { DropReason, KeyPart, Reason } from "../../core/api/codes.ts";
import { LIMITS } from "../../core/api/limits.ts";
import type { Hints } from "../../core/listing/freshness.ts";
import type { KeyedRequest, KeyedServer } from "./keyed-request.ts";
import { isMarked, type Marks, msOf, type Stamp } from "./marks.ts";
import {
  type CachedListing,
  changedPartsIn,
  type Drop,
  hasKeyOf,
  isLive,
  type ListingInfo,
  type Session,
} from "./session.ts";

/** What the store said, at one moment. */
export interface Facts {
  session: Session | undefined;
  marks: Marks;
  now: Stamp;
  maxAgeMs: number;
  hasContent(cached: CachedListing): boolean;
}

export type Decision = { keyed: KeyedServer } & (
  | { action: "skip" }
  | { action: "reuse"; cached: CachedListing; source?: "scope" | "public" }
  /** Expired, but inside a stale window: it stays until it is replaced. */
  | { action: "revalidate"; cached: CachedListing; reason: DropReason; serve: "at_once" | "on_outage" }
  | { action: "list"; reason: Reason; previous?: CachedListing; changedParts?: KeyPart[] }
);

/** A server for which the session has no fresh listing. */
export type Miss = Extract<Decision, { action: "list" | "revalidate" }> & { changedParts?: KeyPart[] };

/** Whether the plan is answered with the stale listing, which is then checked beside the turn. */
export function isServedAtOnce(miss: Miss): miss is Miss & { action: "revalidate"; serve: "at_once" } {
  return miss.action === "revalidate" && miss.serve === "at_once";
}

export interface Verdict {
  decisions: Decision[];
  drops: Drop[];
}

/** The table of reasons, top to bottom. `undefined` means that the listing can be reused. */
function dropReason(
  cached: CachedListing,
  keyed: KeyedServer | undefined,
  request: KeyedRequest,
  facts: Facts,
): DropReason | undefined {
  if (request.scopeHash === null) return "no_scope";
  if (request.scopeHash !== facts.session?.scopeHash) return "scope_changed";
  if (!keyed) return request.body.partial ? undefined : "server_removed";
  if (keyed.server.disabled) return "not_configured";
  if (!hasKeyOf(cached, keyed)) return "server_changed";
  if (keyed.endpointHash !== cached.endpointHash) return "url_changed";
  if (isMarked(cached.checkedAt, keyed.marks, facts.marks)) return "invalidated";
  const timeIsUp = overdueMs(cached, keyed, facts) >= 0;
  // A mark that was lost may have covered it. Marks are also pruned with age, which is no reason to blame one.
  if (!timeIsUp && predatesMarks(cached, facts)) return "invalidated";
  if (keyed.server.refresh) return "refresh_requested";
  if (cached.credentialEchoed) return "credential_echoed";
  if (timeIsUp) return whyTimeIsUp(cached, facts.maxAgeMs);
  if (!facts.hasContent(cached)) return "evicted";
  return undefined;
}

export function decide(request: KeyedRequest, facts: Facts): Verdict {
  const stored = new Map(facts.session?.listings.map((cached) => [cached.name, cached]));
  const drops: Drop[] = [];

  const decisions = request.servers.map((keyed): Decision => {
    const { name, disabled } = keyed.server;
    const cached = stored.get(name);
    stored.delete(name);
    const previous = request.scopeHash === facts.session?.scopeHash ? cached : undefined;
    if (!cached || !isLive(cached)) {
      const reason = disabled ? undefined : earlierLoss(keyed, request, facts, previous);
      return reason ? { keyed, action: "list", reason, previous } : withNothingCached(keyed, request, true, previous);
    }

    const reason = dropReason(cached, keyed, request, facts);
    if (!reason) return { keyed, action: "reuse", cached };
    const serve = whenToServeStale(cached, keyed, reason, facts);
    if (serve) return { keyed, action: "revalidate", cached, reason, serve };
    drops.push({ name, reason });
    if (disabled) return { keyed, action: "skip" };
    const changedParts = reason === "server_changed" ? changedPartsIn(cached, keyed, request) : undefined;
    return { keyed, action: "list", reason, previous, changedParts };
  });

  for (const cached of stored.values()) {
    const reason = isLive(cached) && dropReason(cached, undefined, request, facts);
    if (reason) drops.push({ name: cached.name, reason });
  }
  return { decisions, drops };
}

export function withNothingCached(
  keyed: KeyedServer,
  request: KeyedRequest,
  storeIsUp: boolean,
  previous?: CachedListing,
): Decision {
  if (keyed.server.disabled) return { keyed, action: "skip" };
  return { keyed, action: "list", reason: reasonWithNothingCached(keyed, request, storeIsUp), previous };
}

export function reasonWithNothingCached(keyed: KeyedServer, request: KeyedRequest, storeIsUp: boolean): Reason {
  if (request.scopeHash === null) return "no_scope";
  if (!storeIsUp) return "store_unavailable";
  return keyed.server.refresh ? "refresh_requested" : "first_seen";
}

function whenToServeStale(
  cached: CachedListing,
  keyed: KeyedServer,
  reason: DropReason,
  facts: Facts,
): "at_once" | "on_outage" | undefined {
  if (reason !== "server_ttl" && reason !== "expired") return undefined;
  if (predatesMarks(cached, facts) || !facts.hasContent(cached)) return undefined;
  if (keyed.server.optimistic && optimisticUse(cached, keyed, facts.now, facts.maxAgeMs) !== "too_old")
    return "at_once";
  // Both windows rest on the service's own listing; a runner can only be told to relist.
  if (keyed.server.listBy === "runner") return undefined;
  const overdue = overdueMs(cached, keyed, facts);
  if (overdue < keyed.server.staleWhileRevalidateMs) return "at_once";
  return overdue < keyed.server.staleIfErrorMs ? "on_outage" : undefined;
}

/** What an optimistic plan makes of a listing's age. Where it is served stale, this is the reason. */
export function optimisticUse(
  listed: ListingInfo,
  { server }: KeyedServer,
  now: Stamp,
  maxAgeMs: number,
): "fresh" | "server_ttl" | "expired" | "too_old" {
  if (msOf(now) < expiryOf(listed, server.minTtlMs, maxAgeMs)) return "fresh";
  return msOf(now) - msOf(listed.begunAt) < LIMITS.optimisticAgeMs ? whyTimeIsUp(listed, maxAgeMs) : "too_old";
}

/** Whether the session's last attempt to list this very server timed out, with no invalidation since. */
export function hungLastTime(keyed: KeyedServer, session: Session, marks: Marks): boolean {
  const { name, refresh } = keyed.server;
  const { code, key, lastAt = 0 } = session.failures.find((failure) => failure.name === name) ?? {};
  return code === "timeout" && key === keyed.key && !refresh && !isMarked((lastAt + 1) * 1000, keyed.marks, marks);
}

function whyTimeIsUp({ ttlMs }: ListingInfo, maxAgeMs: number): "server_ttl" | "expired" {
  return ttlMs !== undefined && ttlMs < maxAgeMs ? "server_ttl" : "expired";
}

/** If a listing was dropped while no plan needed it, the next plan that does need it gives that drop as its reason. */
function earlierLoss(
  { server: { name, refresh } }: KeyedServer,
  { scopeHash }: KeyedRequest,
  { session }: Facts,
  previous: CachedListing | undefined,
): DropReason | undefined {
  const reason = session?.drops.find((drop) => drop.name === name)?.reason;
  if (reason === "refused") return previous && reason;
  const wasAway = reason === "server_removed" || reason === "not_configured";
  const hasFailedSince = session?.failures.some((failure) => failure.name === name);
  return wasAway && scopeHash === session?.scopeHash && !refresh && !hasFailedSince ? reason : undefined;
}

function overdueMs(cached: CachedListing, keyed: KeyedServer, facts: Facts): number {
  return msOf(facts.now) - expiryOf(cached, keyed.server.minTtlMs, facts.maxAgeMs);
}

function predatesMarks(cached: CachedListing, facts: Facts): boolean {
  return cached.checkedAt < facts.marks.bornAt;
}

/** Epoch ms. The age counts from when the listing began, since the tools may have changed while it ran. */
export function expiryOf(listed: { begunAt: Stamp } & Partial<Hints>, minTtlMs: number, maxAgeMs: number): number {
  if (listed.credentialEchoed) return msOf(listed.begunAt);
  return msOf(listed.begunAt) + Math.min(Math.max(listed.ttlMs ?? maxAgeMs, minTtlMs), maxAgeMs);
}
