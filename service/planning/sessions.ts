import { hashSessionId } from "../core/keyed-request.ts";
import { ALL_MARK, isVoid, markOf, msOf, serverMark, sessionMark } from "../core/marks.ts";
import type { SessionState } from "../core/schemas/replies.ts";
import type { Invalidation } from "../core/schemas/requests.ts";
import { type HeldListing, isLive } from "../core/session.ts";
import { StoreUnavailableError } from "../store/store.ts";
import { served } from "./answers.ts";
import type { Tenant } from "./context.ts";
import type { Caller } from "./events.ts";
import { MOST_CONFLICTS } from "./session-writer.ts";

export async function invalidate({ store, emit }: Tenant, caller: Caller, invalidation: Invalidation): Promise<void> {
  const { session } = invalidation;
  const name = session === undefined ? undefined : hashSessionId(session);
  await store.mark(markOf(invalidation, name), name);
  const target =
    (["server", "session", "scope", "url"] as const).find((field) => invalidation[field] !== undefined) ?? "all";
  emit({ type: "invalidation", caller, target, sessionId: session });
}

export async function deleteSession(tenant: Tenant, caller: Caller, sessionId: string): Promise<void> {
  const name = hashSessionId(sessionId);
  // The mark also voids the session's listings under way, and shuts it out from older shared ones.
  await invalidate(tenant, caller, { session: sessionId });
  for (let conflicts = 0; conflicts < MOST_CONFLICTS; conflicts++) {
    const { session, revision } = await tenant.store.readSession(name, [], false);
    if ((await tenant.store.swapSession(name, revision, undefined)) === "conflict") continue;
    const dropped = session?.listings
      .filter(isLive)
      .map((held) => ({ name: held.name, reason: "invalidated" as const }));
    if (dropped?.length) tenant.emit({ type: "drops", caller, sessionId, dropped });
    return;
  }
  throw new StoreUnavailableError("too many writers on one session");
}

/** Looks without touching: the session is no less idle for it. */
export async function inspectSession(
  { store, maxAgeMs }: Tenant,
  sessionId: string,
): Promise<SessionState | undefined> {
  const name = hashSessionId(sessionId);
  const { session } = await store.readSession(name, [], false);
  if (!session) return undefined;
  const live = session.listings.filter(isLive);
  const planMarks = [ALL_MARK, sessionMark(name), ...session.scopeMarks];
  const ownMarks = (held: HeldListing): string[] => [serverMark(name, held.name), ...held.urlMarks];
  const { marks, now } = await store.readSession(name, [...planMarks, ...live.flatMap(ownMarks)], false);

  const servers = live.map((held): SessionState["servers"][number] => {
    const times = served(held, held.minTtlMs, maxAgeMs);
    const isInvalidated = isVoid(held.checkedAt, [...planMarks, ...ownMarks(held)], marks);
    const state = isInvalidated ? "invalidated" : msOf(now) < times.expiresAt ? "fresh" : "expired";
    return { name: held.name, state, reason: held.reason, ...times };
  });
  return { sessionId, servers, drops: session.drops, failures: session.failures };
}
