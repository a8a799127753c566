import type { DropReason, ErrorCode, KeyPart, Reason } from "../../core/api/codes.ts";
import { LIMITS } from "../../core/api/limits.ts";
import type { Hints } from "../../core/listing/freshness.ts";
import { changedPartsOf, keyPartsOf } from "./key-parts.ts";
import { firstKeyOf, type KeyedRequest, type KeyedServer, keyWithRoots } from "./keyed-request.ts";
import { msOf, type Stamp } from "./marks.ts";
import { afterCheck, hasSameNames } from "./unkeyed.ts";

const REMEMBERED_DROPS = 10;
const REMEMBERED_RECURRING_DROPS = 5;

/** All that is known of a listing but its content. */
export interface ListingInfo extends Omit<Hints, "usedRoots"> {
  /** Present where the server asked for the roots: the one key that the listing holds for. */
  keyWithRoots?: string;
  /** Hashes of the credentials and inherited variables that the key leaves out. See `unkeyed.ts`. */
  unkeyed?: string;
  digest: string;
  begunAt: Stamp;
  tookMs: number;
  /** The listing came from a session token or from a runner's own server, so its content is stored for its session alone. */
  confined: boolean;
  /** Only a runner could list it, which is then also the one to list it again. */
  uploaded?: boolean;
}

/** A listing in a session. */
export interface CachedListing extends ListingInfo {
  name: string;
  key: string;
  /** To tell which part of the key has changed. An older release did not store them. */
  keyParts?: string;
  /** The parts of `unkeyed` that are new on every turn. */
  rotating?: string;
  endpointHash: string;
  urlMarks: string[];
  /** When the plan that brought it read the session. Every earlier invalidation is accounted for. */
  checkedAt: Stamp;
  reason: Reason;
  /** No turn waited for it. */
  wasReady?: boolean;
  minTtlMs: number;
  /** A dropped listing is never served, but stays until it is replaced, as the base for `changes`. */
  droppedAt?: Stamp;
}

export interface Drop {
  name: string;
  reason: DropReason;
}

/** A server whose last listing failed. Times are epoch ms. An older release stored only the first three fields. */
export interface FailingServer {
  name: string;
  code: ErrorCode;
  /** Since when it has failed in this way. */
  at: number;
  lastAt?: number;
  key?: string;
}

/** A server that a plan left to be listed, from then until its listing or its failure is committed. */
export interface PendingListing {
  name: string;
  reason: Reason;
  listBy: "service" | "runner";
  /** Epoch ms. */
  at: number;
  /** Epoch ms. Until then a runner that is `warming` may upload it. */
  warmUntil?: number;
}

/** The listings of an earlier scope, kept for its return. */
export interface ParkedScope {
  scopeHash: string;
  listings: CachedListing[];
}

export interface Session {
  /** Random, and replaced with the scope. It fences commits and signs tickets, so it is never sent to a caller. */
  generation: string;
  scopeHash: string | null;
  scopeMarks: string[];
  listings: CachedListing[];
  /** Newest first. */
  drops: (Drop & { at: number; times?: number; changedParts?: KeyPart[] })[];
  failures: FailingServer[];
  /** Most recent first. */
  parked?: ParkedScope[];
  /** The servers whose tools were called on any turn. Absent until a runner has reported on one. */
  called?: string[];
  /** To tell why a turn went without a server, and which uploads are worth waiting for. */
  pending?: PendingListing[];
}

export function isLive(cached: CachedListing): boolean {
  return cached.droppedAt === undefined;
}

/** What the session would lose with its end, under every scope. */
export function liveListings({ listings, parked = [] }: Session): CachedListing[] {
  return [...listings, ...parked.flatMap((scope) => scope.listings)].filter(isLive);
}

/** Whether a listing is of this very server: the same key, dialled at the same URL. */
export function isOf(cached: CachedListing, keyed: KeyedServer): boolean {
  return hasKeyOf(cached, keyed) && cached.endpointHash === keyed.endpointHash;
}

export function hasKeyOf(cached: CachedListing, keyed: KeyedServer): boolean {
  const { key, unkeyed } = cached;
  const isSame =
    key === keyed.key || key === keyWithRoots(keyed) || (unkeyed === undefined && key === firstKeyOf(keyed));
  return isSame && hasSameCredentials(cached, keyed);
}

/** A credential's value may change, but one that appears or goes is a change. A command's are named in its key. */
export function hasSameCredentials(listed: ListingInfo, { server, unkeyed }: KeyedServer): boolean {
  return server.type === "stdio" || hasSameNames(listed, unkeyed);
}

/** Whether another plan's listing of this server holds for this plan's roots and credentials too. */
export function suits(listed: ListingInfo, keyed: KeyedServer): boolean {
  const suitsRoots = listed.keyWithRoots === undefined || listed.keyWithRoots === keyWithRoots(keyed);
  return suitsRoots && hasSameCredentials(listed, keyed);
}

/** A server's hints, as they are stored with its listing. */
export function storedHints(
  { usedRoots, ...hints }: Hints,
  keyed: KeyedServer,
): Pick<ListingInfo, "ttlMs" | "cacheScope" | "credentialEchoed" | "keyWithRoots" | "unkeyed"> {
  return { ...hints, unkeyed: keyed.unkeyed, keyWithRoots: usedRoots && keyWithRoots(keyed) };
}

export function cachedOf(
  { keyWithRoots: ownKey, ...listed }: ListingInfo,
  keyed: KeyedServer,
  request: KeyedRequest,
  taken: Pick<CachedListing, "checkedAt" | "reason" | "wasReady">,
): CachedListing {
  const { endpointHash, urlMarks, server } = keyed;
  const [key, keyParts] = [ownKey ?? keyed.key, keyPartsOf(keyed, request, ownKey !== undefined)];
  const { name, minTtlMs } = server;
  return { ...listed, name, key, keyParts, endpointHash, urlMarks, minTtlMs, ...taken };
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
  if (!session && request.scopeHash === null) return undefined;
  if (session?.scopeHash !== request.scopeHash) return underNewScope(session, request, drops, now, newGeneration());
  const failures = session.failures.filter(({ name }) => isEnabled(name, request));
  // A look-up tells by it whether the next turn is warm.
  const minTtlOf = ({ name, minTtlMs }: CachedListing): number =>
    request.servers.find(({ server }) => server.name === name)?.server.minTtlMs ?? minTtlMs;
  const hasSameTtls = session.listings.every((cached) => !isLive(cached) || cached.minTtlMs === minTtlOf(cached));
  if (drops.length === 0 && failures.length === session.failures.length && hasSameTtls) return session;
  const dropped = new Set(drops.map((drop) => drop.name));
  const listings = session.listings
    .filter((cached) => isAskedFor(cached.name, request))
    .map((cached) =>
      dropped.has(cached.name) ? { ...cached, droppedAt: now } : { ...cached, minTtlMs: minTtlOf(cached) },
    );
  const explained = drops.map((drop) => withChangedParts(drop, session, request));
  return { ...session, listings, failures, drops: withDrops(session.drops, explained, now) };
}

function withChangedParts(
  drop: Drop,
  { listings }: Session,
  request: KeyedRequest,
): Omit<Session["drops"][number], "at"> {
  const keyed = drop.reason === "server_changed" && request.servers.find(({ server }) => server.name === drop.name);
  if (!keyed) return drop;
  const cached = listings.find(({ name }) => name === drop.name);
  return { ...drop, changedParts: cached && changedPartsIn(cached, keyed, request) };
}

export function changedPartsIn(
  cached: CachedListing,
  keyed: KeyedServer,
  request: KeyedRequest,
): KeyPart[] | undefined {
  const parts = changedPartsOf(cached.keyParts, keyed, request);
  return parts?.length === 0 && !hasSameCredentials(cached, keyed) ? ["headers"] : parts;
}

/** The session with some of its live listings replaced: the same object if `change` replaces none. */
export function withListings(
  session: Session,
  { scopeHash, servers }: KeyedRequest,
  change: (cached: CachedListing, keyed: KeyedServer) => CachedListing,
): Session {
  if (session.scopeHash !== scopeHash) return session;
  const listings = session.listings.map((cached) => {
    const keyed = servers.find(({ server }) => server.name === cached.name);
    return keyed && isLive(cached) ? change(cached, keyed) : cached;
  });
  return listings.every((cached, i) => cached === session.listings[i]) ? session : { ...session, listings };
}

/** A session with no listings. It remembers which servers hang, or each change of speaker would wait for them again. */
export function underNewScope(
  session: Session | undefined,
  request: KeyedRequest,
  drops: Drop[],
  now: Stamp,
  generation: string,
): Session {
  return {
    generation,
    scopeHash: request.scopeHash,
    scopeMarks: request.scopeMarks,
    listings: [],
    drops: withDrops(session?.drops ?? [], drops, now),
    failures: session?.failures.filter(({ name, code }) => code === "timeout" && isEnabled(name, request)) ?? [],
    called: session?.called,
  };
}

/** The session with the servers that a plan is about to have listed: the same object if that is no news. */
export function withPending(session: Session, request: KeyedRequest, misses: PendingListing[]): Session {
  const { pending = [], failures, listings, scopeHash } = session;
  if (scopeHash === null || misses.length + pending.length === 0) return session;
  const isAmong = (servers: { name: string }[], name: string): boolean => servers.some((each) => each.name === name);
  const answered = [...failures, ...listings.filter(isLive)];
  const news = misses.filter(({ name }) => !isAmong(answered, name));
  const kept = pending.filter(({ name }) => isEnabled(name, request) && !isAmong(news, name));
  if (news.length === 0 && kept.length === pending.length) return session;
  return { ...session, pending: [...kept, ...news].slice(-LIMITS.servers) };
}

/** With `ttlMs: 0` or an echoed credential there is a drop on every turn. Those of one server count as one entry, so that other drops stay. */
export function withDrops(earlier: Session["drops"], drops: Drop[], now: Stamp): Session["drops"] {
  const recurs = ({ reason }: Drop): boolean => reason === "server_ttl" || reason === "credential_echoed";
  const repeats = (drop: Drop, old: Drop): boolean =>
    recurs(drop) && drop.reason === old.reason && drop.name === old.name;
  const latest = drops.map((drop) => {
    const before = earlier.find((old) => repeats(drop, old));
    return { ...drop, at: msOf(now), ...(before && { times: (before.times ?? 1) + 1 }) };
  });
  let recurring = 0;
  return [...latest, ...earlier.filter((old) => !drops.some((drop) => repeats(drop, old)))]
    .filter((drop) => !recurs(drop) || ++recurring <= REMEMBERED_RECURRING_DROPS)
    .slice(0, Math.max(REMEMBERED_DROPS, latest.length));
}

/** The session with a new listing, or the same object if it has a later one already, or is full. */
export function afterListing(session: Session, cached: CachedListing, request: KeyedRequest): Session {
  const previous = session.listings.find(({ name }) => name === cached.name);
  if (previous && !supersedes(cached, previous)) return session;
  const others = session.listings.filter(
    (other) => other !== previous && (isLive(other) || isAskedFor(other.name, request)),
  );
  // One ticket serves any number of uploads, which could otherwise grow a session without end.
  if (others.length >= LIMITS.servers) return session;
  const [failures, pending] = [otherFailures(session, cached.name, request), otherPending(session, cached.name)];
  // A listing that has come out the same is as good as a check.
  const isSame =
    previous?.key === cached.key && previous.digest === cached.digest && previous.unkeyed !== cached.unkeyed;
  const rotating = isSame ? afterCheck(previous, cached.unkeyed ?? "").rotating : undefined;
  return { ...session, listings: [...others, { ...cached, rotating }], failures, pending };
}

/** The session with the failure of a listing that was begun at `begunAt`, unless a later one has worked. */
export function afterFailure(
  session: Session,
  { server: { name }, key }: KeyedServer,
  code: ErrorCode,
  begunAt: Stamp,
  request: KeyedRequest,
): Session {
  if (session.listings.some((cached) => cached.name === name && isLive(cached) && cached.begunAt >= begunAt))
    return session;
  const lastAt = msOf(begunAt);
  const at = session.failures.find((earlier) => earlier.name === name && earlier.code === code)?.at ?? lastAt;
  const others = otherFailures(session, name, request).slice(1 - LIMITS.servers);
  return { ...session, failures: [...others, { name, code, at, lastAt, key }], pending: otherPending(session, name) };
}

/** The session without one listing of the plan's scope, be that scope parked by now. The same object if none matches. */
export function afterLoss(
  session: Session,
  { scopeHash }: KeyedRequest,
  drop: Drop,
  matches: (cached: CachedListing) => boolean,
  now: Stamp,
): Session {
  const isLost = (cached: CachedListing): boolean => cached.name === drop.name && isLive(cached) && matches(cached);
  const isAffected = (scope: Session | ParkedScope): boolean =>
    scope.scopeHash === scopeHash && scope.listings.some(isLost);
  const without = <Scope extends Session | ParkedScope>(scope: Scope): Scope =>
    isAffected(scope)
      ? {
          ...scope,
          listings: scope.listings.map((cached) => (isLost(cached) ? { ...cached, droppedAt: now } : cached)),
        }
      : scope;
  if (![session, ...(session.parked ?? [])].some(isAffected)) return session;
  return { ...without(session), parked: session.parked?.map(without), drops: withDrops(session.drops, [drop], now) };
}

function supersedes(next: CachedListing, previous: CachedListing): boolean {
  // A plan that knew of the drop may bring any listing that it found valid, a shared and older one too.
  if (previous.droppedAt !== undefined && next.checkedAt >= previous.droppedAt) return true;
  return next.begunAt > previous.begunAt;
}

function otherFailures(session: Session, name: string, request: KeyedRequest): FailingServer[] {
  return session.failures.filter((failure) => failure.name !== name && isAskedFor(failure.name, request));
}

function otherPending({ pending }: Session, name: string): PendingListing[] | undefined {
  const others = pending?.filter((other) => other.name !== name);
  return others?.length ? others : undefined;
}

/** A partial plan speaks only for its own servers, so any other may still be part of the turn. */
function isAskedFor(name: string, request: KeyedRequest): boolean {
  return request.body.partial || request.servers.some(({ server }) => server.name === name);
}

function isEnabled(name: string, request: KeyedRequest): boolean {
  return isAskedFor(name, request) && !request.servers.some(({ server }) => server.name === name && server.disabled);
}
