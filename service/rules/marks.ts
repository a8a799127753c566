import { LIMITS } from "../../core/api/limits.ts";
import type { Invalidation } from "../../core/api/requests.ts";
import { type ScopePair, scopePairs } from "../../core/api/scope.ts";
import { memoizedHash, shortHash } from "../../core/text/hash.ts";
import { memoize } from "../../core/text/memoize.ts";

/** The store's time in microseconds. One part of a store never gives the same stamp twice, or a lower one. */
export type Stamp = number;

export function msOf(stamp: Stamp): number {
  return Math.floor(stamp / 1000);
}

/** An invalidation deletes nothing. It stamps one mark, and whatever that mark covers is void if it is older. */
export interface Marks {
  /** The store knows of no mark before this, so it can vouch for nothing older. */
  bornAt: Stamp;
  /** The stamp of each mark that was asked for and is set. */
  stamps: ReadonlyMap<string, Stamp>;
}

export function isMarked(since: Stamp, names: readonly string[], marks: Marks): boolean {
  return marks.stamps.size > 0 && names.some((name) => (marks.stamps.get(name) ?? 0) >= since);
}

export function isVoid(since: Stamp, names: readonly string[], marks: Marks): boolean {
  return since < marks.bornAt || isMarked(since, names, marks);
}

/** How long a mark can matter: by then, all that it covered is too old to be served, even as stale. */
export function markLifeMs(maxAgeMs: number): number {
  return Math.max(maxAgeMs + LIMITS.staleWindowMs, LIMITS.optimisticAgeMs);
}

/** Short, because sessions store them; a collision would cost one relist. */
const MARK_LENGTH = 12;

function mark(...parts: string[]): string {
  return shortHash(...parts).slice(0, MARK_LENGTH);
}

export const ALL_MARK = "all";

export function sessionMark(sessionHash: string): string {
  return sessionHash.slice(0, MARK_LENGTH);
}

const nameMark = memoize((server) => mark("server", server));

export function serverMark(sessionHash: string, server: string): string {
  return sessionMark(sessionHash) + nameMark(server);
}

export function scopeMark([key, value]: ScopePair): string {
  return memoizedHash("scope", key, value).slice(0, MARK_LENGTH);
}

/** The case of the host, a default port, userinfo, a fragment and a closing slash make no difference. */
export const urlMark = memoize((text): string => {
  const url = URL.parse(text);
  if (!url) return mark("url", text);
  const path = url.pathname.endsWith("/") ? url.pathname.slice(0, -1) : url.pathname;
  return mark("url", url.protocol, url.host, path, url.search);
});

export function markOf({ server, scope, url }: Invalidation, sessionHash: string | undefined): string {
  if (sessionHash !== undefined)
    return server === undefined ? sessionMark(sessionHash) : serverMark(sessionHash, server);
  if (url !== undefined) return urlMark(url);
  const [pair] = scopePairs(scope);
  return pair ? scopeMark(pair) : ALL_MARK;
}
