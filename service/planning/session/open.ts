import { randomBytes } from "node:crypto";
import { msOf, type Stamp } from "../../core/marks.ts";
import { switchScope } from "../../core/parking.ts";
import { type Decision, decide, type Facts, hungLastTime, type Verdict, withNothingHeld } from "../../core/reuse.ts";
import {
  afterDrops,
  contentKey,
  type HeldListing,
  liveListings,
  type PendingListing,
  type Session,
  withPending,
} from "../../core/session.ts";
import type { SessionRead } from "../../store/store.ts";
import type { PlanContext } from "../context.ts";
import { change, type Fence } from "./commit.ts";
import { noteUnscoped } from "./unscoped.ts";
import { updateSession } from "./update.ts";

export interface OpenedSession {
  decisions: Decision[];
  /** Of each listing that may be served. */
  content: Map<HeldListing, Buffer | undefined>;
  /** Absent where nothing is to be kept: the plan has no scope, or no store. */
  fence: Fence | undefined;
  /** The servers to be listed that timed out on the session's last attempt. */
  hung: string[];
  called?: string[];
}

/** Reads the session, decides, and makes the drops. A warm plan writes nothing. */
export async function openSession(context: PlanContext): Promise<OpenedSession> {
  const { request } = context;
  const opened = await context.tryStoreBriefly(() => readAndDrop(context));
  if (opened) return opened;
  const decisions = request.servers.map((keyed) => withNothingHeld(keyed, request, false));
  return { decisions, content: new Map(), fence: undefined, hung: [] };
}

async function readAndDrop(context: PlanContext): Promise<OpenedSession> {
  const { request, tenant } = context;
  const { sessionHash, marks } = request;
  const { read, decided, evicted } = await updateSession(
    tenant.store,
    { sessionHash, marks, touch: true },
    async (latest) => {
      const made = await decideOn(context, latest);
      if (!made.next || made.next === latest.session) return made;
      return { ...made, next: withPending(made.next, request, pendingOf(made.decisions, latest.now)) };
    },
  );
  const { decisions, drops, content, next } = decided;
  context.reportDrops(drops);
  for (const session of evicted) reportEvicted(context, session);
  if (next === read.session) noteForLookUp(context, read, pendingOf(decisions, read.now));
  const fence = next && request.scopeHash !== null ? { generation: next.generation, checkedAt: read.now } : undefined;
  const isHung = ({ keyed, action }: Decision): boolean =>
    next !== undefined && action !== "reuse" && hungLastTime(keyed, next, read.marks);
  const hung = decisions.filter(isHung).map(({ keyed }) => keyed.server.name);
  return { decisions, content, fence, hung, called: next?.called };
}

/** Content is fetched only for what would be served, so the rules first run as if all of it were there. */
export async function decideOn(
  { request, tenant }: PlanContext,
  { session: stored, marks, now }: SessionRead,
): Promise<Verdict & Pick<OpenedSession, "content"> & { next: Session | undefined }> {
  const { session, drops: lost } = switchScope(stored, request, now, newGeneration);
  const facts: Facts = { session, marks, now, maxAgeMs: tenant.maxAgeMs, hasContent: () => true };
  const hoped = decide(request, facts);
  const needed: HeldListing[] = [];
  for (const decision of hoped.decisions) if ("held" in decision) needed.push(decision.held);
  const found = await tenant.store.getContent(needed.map((held) => contentKey(held, request.sessionHash)));
  const content = new Map(needed.map((held, i) => [held, found[i]]));
  const hasContent = (held: HeldListing): boolean => content.get(held) !== undefined;
  const { decisions, drops } = found.includes(undefined) ? decide(request, { ...facts, hasContent }) : hoped;
  const next = afterDrops(session, request, drops, now, newGeneration);
  return { decisions, drops: [...lost, ...drops], content, next };
}

function pendingOf(decisions: Decision[], now: Stamp): PendingListing[] {
  return decisions
    .filter((decision) => decision.action === "list")
    .map(({ keyed: { server }, reason }) => ({ name: server.name, reason, listBy: server.listBy, at: msOf(now) }));
}

/** What only a look-up reads is no reason for a plan to wait, nor for a turn's partial plans to conflict. */
function noteForLookUp(context: PlanContext, { session, now }: SessionRead, pending: PendingListing[]): void {
  const { request, tenant, caller } = context;
  if (session && withPending(session, request, pending) === session) return;
  const noted = session
    ? change(context, session.generation, (latest) => withPending(latest, request, pending))
    : context.tryStore((store) => noteUnscoped(store, request.sessionHash, now));
  void tenant.work.track(noted, caller);
}

function reportEvicted({ tenant, caller }: PlanContext, session: Session): void {
  const dropped = liveListings(session).map(({ name }) => ({ name, reason: "evicted" as const }));
  if (dropped.length > 0) tenant.emit({ type: "drops", caller, dropped });
}

function newGeneration(): string {
  return randomBytes(16).toString("base64url");
}
