import { msOf } from "../core/marks.ts";
import type { Failure } from "../core/schemas/replies.ts";
import {
  afterFailure,
  afterListing,
  type Drop,
  type HeldListing,
  isLive,
  type Session,
  withDrops,
} from "../core/session.ts";
import type { PlanContext } from "./context.ts";
import type { Fence } from "./open-session.ts";

/** Adds a listing to the session. Gives the drop if that displaced `stale`, which another plan may have done first. */
export async function commitListing(
  context: PlanContext,
  fence: Fence,
  held: HeldListing,
  stale?: { held: HeldListing; drop: Drop },
): Promise<Drop[]> {
  let drops: Drop[] = [];
  const written = await change(context, fence, (session) => {
    const next = afterListing(session, held, context.request);
    const isStale = (old: HeldListing): boolean =>
      isLive(old) && old.name === held.name && old.begunAt === stale?.held.begunAt;
    drops = stale && next !== session && session.listings.some(isStale) ? [stale.drop] : [];
    return drops.length === 0 ? next : { ...next, drops: withDrops(next.drops, drops, fence.checkedAt) };
  });
  return written ? drops : [];
}

/** So that a look at the session can tell why it has no listing. */
export async function commitFailure(
  context: PlanContext,
  fence: Fence,
  name: string,
  { code }: Failure,
): Promise<void> {
  await change(context, fence, (session) =>
    afterFailure(session, { name, code, at: msOf(fence.checkedAt) }, context.request),
  );
}

function change(context: PlanContext, fence: Fence, how: (session: Session) => Session): Promise<Session | undefined> {
  return context.attempt(() => context.tenant.writer.change(context.request.sessionHash, fence.generation, how));
}
