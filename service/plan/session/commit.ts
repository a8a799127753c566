import { isAuthFailure } from "../../../core/api/failure.ts";
import type { Failure } from "../../../core/api/replies.ts";
import type { KeyedServer } from "../../rules/keyed-request.ts";
import type { Stamp } from "../../rules/marks.ts";
import {
  afterFailure,
  afterListing,
  afterLoss,
  type CachedListing,
  type Drop,
  isLive,
  type Session,
  withDrops,
} from "../../rules/session.ts";
import type { PlanContext } from "../context.ts";
import type { Written } from "./update.ts";

/** The session as a plan saw it. A later commit counts only if the generation still stands. */
export interface Fence {
  generation: string;
  checkedAt: Stamp;
}

/** An expired listing that stays in the session until it is replaced, and the reason for its drop then. */
export interface Stale {
  cached: CachedListing;
  reason: Drop["reason"];
}

/** `drops` has the drop of the stale listing, unless another plan has replaced that first. */
export type Committed =
  { status: "written"; session: Session; drops: Drop[] } | { status: "fenced" | "store_failed"; drops: [] };

/** Adds a listing to the session. */
export async function commitListing(
  context: PlanContext,
  fence: Fence,
  cached: CachedListing,
  stale?: Stale,
): Promise<Committed> {
  const written = await change(context, fence.generation, (session) => {
    const next = afterListing(session, cached, context.request);
    const drops = dropsBetween(session, next, stale);
    return drops.length === 0 ? next : { ...next, drops: withDrops(next.drops, drops, fence.checkedAt) };
  });
  if (written?.status !== "written") return { status: written?.status ?? "store_failed", drops: [] };
  return { status: "written", session: written.after, drops: dropsBetween(written.before, written.after, stale) };
}

/** Records why the session has no new listing. A 401 or 403 also drops the old one, and that drop is given. */
export async function commitFailure(
  context: PlanContext,
  { generation, checkedAt }: Fence,
  keyed: KeyedServer,
  failure: Failure,
): Promise<Drop[]> {
  const drop: Drop = { name: keyed.server.name, reason: "refused" };
  const [drops] = await Promise.all([
    isAuthFailure(failure) ? commitLoss(context, drop, (cached) => cached.begunAt < checkedAt, checkedAt) : [],
    change(context, generation, (session) => afterFailure(session, keyed, failure.code, checkedAt, context.request)),
  ]);
  return drops;
}

/** Drops a listing that turned out wrong. It needs no fence, and must hold even if the scope is parked by now. */
export async function commitLoss(
  context: PlanContext,
  drop: Drop,
  matches: (cached: CachedListing) => boolean,
  now: Stamp,
): Promise<Drop[]> {
  const written = await change(context, null, (session) => afterLoss(session, context.request, drop, matches, now));
  return written?.status === "written" && written.after !== written.before ? [drop] : [];
}

function dropsBetween(before: Session, after: Session, stale: Stale | undefined): Drop[] {
  if (!stale || before === after) return [];
  const { name, begunAt } = stale.cached;
  const wasThere = before.listings.some((old) => isLive(old) && old.name === name && old.begunAt === begunAt);
  return wasThere ? [{ name, reason: stale.reason }] : [];
}

export function change(
  context: PlanContext,
  generation: string | null,
  how: (session: Session) => Session,
): Promise<Written | undefined> {
  return context.tryStore(() => context.tenant.writer.change(context.request.sessionHash, generation, how));
}
