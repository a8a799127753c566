import type { SessionState } from "../../../core/api/replies.ts";
import type { Invalidation } from "../../../core/api/requests.ts";
import type { Caller } from "../../rules/caller.ts";
import { hashSessionId } from "../../rules/keyed-request.ts";
import { ALL_MARK, isVoid, markOf, msOf, serverMark, sessionMark } from "../../rules/marks.ts";
import { type CachedListing, isLive, liveListings } from "../../rules/session.ts";
import type { Tenant } from "../context.ts";
import { served } from "../reply.ts";
import { type Notes, readNotes } from "./notes.ts";
import { updateSession } from "./update.ts";

export async function invalidate({ store, emit }: Tenant, caller: Caller, invalidation: Invalidation): Promise<void> {
  const { session } = invalidation;
  const sessionHash = session === undefined ? undefined : hashSessionId(session);
  await store.mark(markOf(invalidation, sessionHash), sessionHash);
  const target =
    (["server", "session", "scope", "url"] as const).find((field) => invalidation[field] !== undefined) ?? "all";
  emit({ type: "invalidation", caller, target, sessionId: session });
}

export async function deleteSession(tenant: Tenant, caller: Caller, sessionId: string): Promise<void> {
  // The mark also voids the session's listings under way, and keeps it from adopting older shared ones.
  await invalidate(tenant, caller, { session: sessionId });
  const sessionHash = hashSessionId(sessionId);
  const { read } = await updateSession(tenant.store, { sessionHash }, () => ({ next: undefined }));
  const dropped =
    read.session && liveListings(read.session).map(({ name }) => ({ name, reason: "invalidated" as const }));
  if (dropped?.length) tenant.emit({ type: "drops", caller, sessionId, dropped });
}

/** A look does not count as a use, so it does not keep the session from idling out. One that is not stored has only notes. */
export async function inspectSession(
  { store, outages, maxAgeMs }: Tenant,
  sessionId: string,
): Promise<SessionState | Notes> {
  const sessionHash = hashSessionId(sessionId);
  const { session } = await store.readSession(sessionHash, [], false);
  await outages.send();
  const notes = await readNotes(store, sessionHash);
  if (!session) return notes;
  const live = session.listings.filter(isLive);
  const planMarks = [ALL_MARK, sessionMark(sessionHash), ...session.scopeMarks];
  const ownMarks = (cached: CachedListing): string[] => [serverMark(sessionHash, cached.name), ...cached.urlMarks];
  const { marks, now } = await store.readSession(sessionHash, [...planMarks, ...live.flatMap(ownMarks)], false);

  const servers = live.map((cached): SessionState["servers"][number] => {
    const times = served(cached, cached.minTtlMs, maxAgeMs);
    const isInvalidated = isVoid(cached.checkedAt, [...planMarks, ...ownMarks(cached)], marks);
    const state = isInvalidated ? "invalidated" : msOf(now) < times.expiresAt ? "fresh" : "expired";
    const { name, reason, checkedAt, wasReady } = cached;
    return {
      name,
      state,
      reason,
      takenAt: msOf(checkedAt),
      warm: wasReady || undefined,
      ...times,
    };
  });
  const failures = session.failures.map(({ name, code, at, lastAt }) => ({ name, code, at, lastAt }));
  const pending = session.pending?.map(({ warmUntil: _, ...shown }) => shown);
  const { drops, scopeHash } = session;
  return {
    sessionId,
    servers,
    drops,
    failures,
    pending,
    noScope: scopeHash === null || undefined,
    outageAt: notes.outageAt,
  };
}
