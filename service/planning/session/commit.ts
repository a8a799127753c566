import { msOf } from "../../core/marks.ts";
import type { Failure } from "../../core/schemas/replies.ts";
import {
  afterFailure,
  afterListing,
  type Drop,
  type HeldListing,
  isLive,
  type Session,
  withDrops,
} from "../../core/session.ts";
import type { PlanContext } from "../context.ts";
import type { Fence } from "./open.ts";
import type { Written } from "./update.ts";

/** An expired listing that stays in the session until it is replaced, and the drop that its replacement makes. */
interface Stale {
  held: HeldListing;
  drop: Drop;
}

/** Adds a listing to the session. It gives the drop of `stale`, unless another plan has replaced that first. */
export async function commitListing(
  context: PlanContext,
  fence: Fence,
  held: HeldListing,
  stale: Stale | undefined,
): Promise<Drop[]> {
  const written = await change(context, fence, (session) => {
    const next = afterListing(session, held, context.request);
    const drops = dropsBetween(session, next, stale);
    return drops.length === 0 ? next : { ...next, drops: withDrops(next.drops, drops, fence.checkedAt) };
  });
  return written?.status === "written" ? dropsBetween(written.before, written.after, stale) : [];
}

/** Records the failure, so that a look at the session can tell why it has no listing. */
export async function commitFailure(
  context: PlanContext,
  fence: Fence,
  name: string,
  { code }: Failure,
): Promise<void> {
  const failure = { name, code, at: msOf(fence.checkedAt) };
  await change(context, fence, (session) => afterFailure(session, failure, context.request));
}

function dropsBetween(before: Session, after: Session, stale: Stale | undefined): Drop[] {
  if (!stale || before === after) return [];
  const { name, begunAt } = stale.held;
  return before.listings.some((old) => isLive(old) && old.name === name && old.begunAt === begunAt) ? [stale.drop] : [];
}

function change(context: PlanContext, fence: Fence, how: (session: Session) => Session): Promise<Written | undefined> {
  return context.tryStore(() => context.tenant.writer.change(context.request.sessionHash, fence.generation, how));
}
