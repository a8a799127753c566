import { msOf } from "../core/marks.ts";
import type { Failure } from "../core/schemas/replies.ts";
import { afterFailure, afterListing, type Drop, type Held, isLive, type Session, withDrops } from "../core/session.ts";
import type { Fence } from "./open-session.ts";
import type { Visit } from "./visit.ts";

/** Adds a listing to the session. Gives the drop if that displaced `stale`, which another plan may have done first. */
export async function commitListing(
  visit: Visit,
  fence: Fence,
  held: Held,
  stale?: { held: Held; drop: Drop },
): Promise<Drop[]> {
  let drops: Drop[] = [];
  const written = await change(visit, fence, (session) => {
    const next = afterListing(session, held, visit.ask);
    const isStale = (old: Held): boolean =>
      isLive(old) && old.name === held.name && old.begunAt === stale?.held.begunAt;
    drops = stale && next !== session && session.listings.some(isStale) ? [stale.drop] : [];
    return drops.length === 0 ? next : { ...next, drops: withDrops(next.drops, drops, fence.checkedAt) };
  });
  return written ? drops : [];
}

/** So that a look at the session can tell why it has no listing. */
export async function commitFailure(visit: Visit, fence: Fence, name: string, { code }: Failure): Promise<void> {
  await change(visit, fence, (session) => afterFailure(session, { name, code, at: msOf(fence.checkedAt) }, visit.ask));
}

function change(visit: Visit, fence: Fence, how: (session: Session) => Session): Promise<Session | undefined> {
  return visit.attempt(() => visit.tenant.writer.change(visit.ask.session, fence.generation, how));
}
