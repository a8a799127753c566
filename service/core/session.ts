import type { DropReason, ErrorCode, Reason } from "./codes.ts";
import type { Hints } from "./freshness.ts";
import type { KeyedRequest, KeyedServer } from "./keyed-request.ts";
import { LIMITS } from "./limits.ts";
import { msOf, type Stamp } from "./marks.ts";

const REMEMBERED_DROPS = 10;

/** All that is known of a listing but its content. */
export interface ListingInfo extends Hints {
  digest: string;
  begunAt: Stamp;
  tookMs: number;
  /** It came from a runner or a session token, and must not leave its session. */
  confined: boolean;
}

/** A listing in a session. */
export interface HeldListing extends ListingInfo {
  name: string;
  key: string;
  endpointHash: string;
  urlMarks: string[];
  /** When the plan that brought it read the session. Every earlier invalidation is accounted for. */
  checkedAt: Stamp;
  reason: Reason;
  minTtlMs: number;
  /** A dropped listing is never served, but stays until it is replaced, as the base for `changes`. */
  droppedAt?: Stamp;
}

export interface Drop {
  name: string;
  reason: DropReason;
}

export interface Session {
  /** Random, and replaced with the scope. It fences commits and signs tickets, so it is never sent to a caller. */
  generation: string;
  scopeHash: string | null;
  scopeMarks: string[];
  listings: HeldListing[];
  /** Newest first. */
  drops: (Drop & { at: number })[];
  /** The servers whose last listing failed. */
  failures: { name: string; code: ErrorCode; at: number }[];
}

export function isLive(held: HeldListing): boolean {
  return held.droppedAt === undefined;
}

/** Whether a listing is of this very server: the same key, dialled at the same URL. */
export function isOf(held: HeldListing, keyed: KeyedServer): boolean {
  return held.key === keyed.key && held.endpointHash === keyed.endpointHash;
}

export function heldOf(listed: ListingInfo, keyed: KeyedServer, checkedAt: Stamp, reason: Reason): HeldListing {
  const { digest, begunAt, tookMs, confined, ttlMs, cacheScope } = listed;
  const { key, endpointHash, urlMarks, server } = keyed;
  const { name, minTtlMs } = server;
  return {
    digest,
    begunAt,
    tookMs,
    confined,
    ttlMs,
    cacheScope,
    name,
    key,
    endpointHash,
    urlMarks,
    checkedAt,
    reason,
    minTtlMs,
  };
}

/** Two listings with one digest can differ in order, so a confined one keeps its bytes to itself. */
export function contentKey(
  { digest, confined }: Pick<ListingInfo, "digest" | "confined">,
  sessionHash: string,
): string {
  return confined ? `${digest}.${sessionHash}` : digest;
}

/** The session as a plan leaves it once its drops are made: the same object if nothing changes. */
export function afterDrops(
  session: Session | undefined,
  request: KeyedRequest,
  drops: Drop[],
  now: Stamp,
  newGeneration: () => string,
): Session | undefined {
  const { scopeHash, scopeMarks } = request;
  if (!session && scopeHash === null) return undefined;
  if (session?.scopeHash !== scopeHash) {
    const remembered = withDrops(session?.drops ?? [], drops, now);
    return { generation: newGeneration(), scopeHash, scopeMarks, listings: [], drops: remembered, failures: [] };
  }
  if (drops.length === 0) return session;
  const dropped = new Set(drops.map((drop) => drop.name));
  const listings = session.listings
    .filter((held) => isAskedFor(held.name, request))
    .map((held) => (dropped.has(held.name) ? { ...held, droppedAt: now } : held));
  return { ...session, listings, drops: withDrops(session.drops, drops, now) };
}

export function withDrops(earlier: Session["drops"], drops: Drop[], now: Stamp): Session["drops"] {
  const latest = drops.map((drop) => ({ ...drop, at: msOf(now) }));
  return [...latest, ...earlier].slice(0, Math.max(REMEMBERED_DROPS, latest.length));
}

/** The session with a new listing, or the same object if it has a later one already, or is full. */
export function afterListing(session: Session, held: HeldListing, request: KeyedRequest): Session {
  const previous = session.listings.find(({ name }) => name === held.name);
  if (previous && !supersedes(held, previous)) return session;
  const others = session.listings.filter(
    (other) => other !== previous && (isLive(other) || isAskedFor(other.name, request)),
  );
  // One ticket serves any number of uploads, which could otherwise grow a session without end.
  if (others.length >= LIMITS.servers) return session;
  return { ...session, listings: [...others, held], failures: otherFailures(session, held.name, request) };
}

export function afterFailure(session: Session, failure: Session["failures"][number], request: KeyedRequest): Session {
  if (session.failures.some(({ name, code }) => name === failure.name && code === failure.code)) return session;
  return { ...session, failures: [...otherFailures(session, failure.name, request), failure] };
}

function supersedes(next: HeldListing, previous: HeldListing): boolean {
  // A plan that knew of the drop may bring any listing that it found valid, a shared and older one too.
  if (previous.droppedAt !== undefined && next.checkedAt >= previous.droppedAt) return true;
  return next.begunAt > previous.begunAt;
}

function otherFailures(session: Session, name: string, request: KeyedRequest): Session["failures"] {
  return session.failures.filter((failure) => failure.name !== name && isAskedFor(failure.name, request));
}

function isAskedFor(name: string, request: KeyedRequest): boolean {
  return request.servers.some(({ server }) => server.name === name);
}
