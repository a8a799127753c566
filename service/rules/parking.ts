import { LIMITS } from "../../core/api/limits.ts";
import type { KeyedRequest } from "./keyed-request.ts";
import type { Stamp } from "./marks.ts";
import { type CachedListing, type Drop, isLive, type ParkedScope, type Session, underNewScope } from "./session.ts";

/**
 * Moves a session to a plan's scope where that takes parking: the last scope's listings of optimistic servers are put
 * aside, and those that were put aside for this scope come back. What comes back must still pass every rule of reuse.
 */
export function switchScope(
  session: Session | undefined,
  request: KeyedRequest,
  now: Stamp,
  newGeneration: () => string,
): { session: Session | undefined; drops: Drop[] } {
  if (!session || session.scopeHash === request.scopeHash) return { session, drops: [] };
  const { scopeHash, servers } = request;
  // A partial plan cannot tell whether the turn's other servers are optimistic.
  const isOptimistic = scopeHash !== null && (request.body.partial || servers.some(({ server }) => server.optimistic));
  if (!isOptimistic && !session.parked) return { session, drops: [] };

  // One speaker may have a server that the next lacks. Its listing is kept if the next plan is optimistic at all.
  const isKept = ({ name }: CachedListing): boolean =>
    isOptimistic && (servers.find(({ server }) => server.name === name)?.server.optimistic ?? true);
  const earlier = session.parked ?? [];
  const returning = earlier.find((scope) => scope.scopeHash === scopeHash)?.listings ?? [];
  const leaving = session.listings.filter(isKept);
  const others: ParkedScope[] = [
    ...(session.scopeHash !== null && leaving.length > 0 ? [{ scopeHash: session.scopeHash, listings: leaving }] : []),
    ...earlier.filter((scope) => scope.scopeHash !== scopeHash),
  ];
  const parked = others.slice(0, scopeHash === null ? 0 : LIMITS.scopes - 1);

  const lost = [
    ...[...session.listings, ...returning].filter((cached) => !isKept(cached)),
    ...others.slice(parked.length).flatMap(({ listings }) => listings),
  ];
  const reason = scopeHash === null ? "no_scope" : "scope_changed";
  const drops = lost.filter(isLive).map(({ name }): Drop => ({ name, reason }));
  const next = underNewScope(session, request, drops, now, newGeneration());
  return {
    session: {
      ...next,
      listings: returning.filter(isKept).map((cached) => ({ ...cached, wasReady: true })),
      parked: parked.length > 0 ? parked : undefined,
    },
    drops,
  };
}
