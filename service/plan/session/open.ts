import { randomBytes } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import { isMarked, msOf } from "../../rules/marks.ts";
import { switchScope } from "../../rules/parking.ts";
import { type Decision, decide, type Facts, hungLastTime, type Verdict, withNothingCached } from "../../rules/reuse.ts";
import {
  afterDrops,
  type CachedListing,
  contentKey,
  liveListings,
  type PendingListing,
  type Session,
  withListings,
  withPending,
} from "../../rules/session.ts";
import { afterReuse } from "../../rules/unkeyed.ts";
import { type SessionRead, StoreUnavailableError } from "../../store/store.ts";
import type { PlanContext } from "../context.ts";
import { change, type Fence } from "./commit.ts";
import { noteUnscoped } from "./notes.ts";
import { updateSession } from "./update.ts";

const REREAD_MS = 250;
/** An outage that lasts longer is no hiccup, and a caller is better off knowing that the service is full. */
const LONGEST_REREAD_MS = 5_000;

export interface OpenedSession {
  decisions: Decision[];
  /** The content of each listing that may be served. */
  content: Map<CachedListing, Buffer | undefined>;
  /** Absent where nothing is to be kept: the plan has no scope, or no store. */
  fence: Fence | undefined;
  /** The servers to be listed that timed out on the session's last attempt. */
  hung: string[];
  called?: string[];
  /** The servers that the service could not reach on the session's last attempt. */
  unreached: string[];
  /** The servers that another plan's runner is warming. */
  warming: string[];
  /** Where the store has failed: what it says once it is back, if that is soon. */
  reread?(): Promise<Pick<OpenedSession, "decisions" | "content"> | undefined>;
}

/** Reads the session, decides, and makes the drops. A warm plan writes nothing. */
export async function openSession(context: PlanContext): Promise<OpenedSession> {
  const { request } = context;
  const opened = await context.tryStoreBriefly(() => readAndDrop(context));
  if (opened) return opened;
  const decisions = request.servers.map((keyed) => withNothingCached(keyed, request, false));
  let again: ReturnType<typeof readOnceBack> | undefined;
  const reread = (): ReturnType<typeof readOnceBack> => (again ??= readOnceBack(context));
  return { decisions, content: new Map(), fence: undefined, hung: [], unreached: [], warming: [], reread };
}

/** In a short outage every plan lists, which fills the queue, so a plan that still waits reads again. It writes nothing. */
async function readOnceBack(context: PlanContext): Promise<Pick<OpenedSession, "decisions" | "content"> | undefined> {
  const { tenant, request } = context;
  while (!context.answered && !tenant.stop.aborted && context.spentMs < LONGEST_REREAD_MS) {
    await pause(REREAD_MS);
    try {
      return await decideOn(context, await tenant.store.readSession(request.sessionHash, request.marks, false));
    } catch (error) {
      if (!(error instanceof StoreUnavailableError)) throw error;
    }
  }
  return undefined;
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
      return { ...made, next: withPending(made.next, request, pendingOf(context, made.decisions, latest)) };
    },
  );
  const { decisions, drops, content, next } = decided;
  context.reportDrops(drops);
  for (const session of evicted) reportEvicted(context, session);
  if (next === read.session) noteForLookUp(context, read, pendingOf(context, decisions, read));
  const fence = next && request.scopeHash !== null ? { generation: next.generation, checkedAt: read.now } : undefined;
  const isHung = ({ keyed, action }: Decision): boolean =>
    next !== undefined && action !== "reuse" && hungLastTime(keyed, next, read.marks);
  const hung = decisions.filter(isHung).map(({ keyed }) => keyed.server.name);
  const unreached =
    next?.failures.flatMap(({ name, code }) => (code === "unreachable" || code === "egress_denied" ? name : [])) ?? [];
  return { decisions, content, fence, hung, unreached, called: next?.called, warming: warmingIn(context, read) };
}

/** Content is fetched only for what would be served, so the rules first run as if all of it were there. */
export async function decideOn(
  { request, tenant }: Pick<PlanContext, "request" | "tenant">,
  { session: stored, marks, now }: SessionRead,
): Promise<Verdict & Pick<OpenedSession, "content"> & { next: Session | undefined }> {
  const { session, drops: lost } = switchScope(stored, request, now, newGeneration);
  const facts: Facts = { session, marks, now, maxAgeMs: tenant.maxAgeMs, hasContent: () => true };
  const hoped = decide(request, facts);
  const needed: CachedListing[] = [];
  for (const decision of hoped.decisions) if ("cached" in decision) needed.push(decision.cached);
  const found = await tenant.store.getContent(needed.map((cached) => contentKey(cached, request.sessionHash)));
  const content = new Map(needed.map((cached, i) => [cached, found[i]]));
  const hasContent = (cached: CachedListing): boolean => content.get(cached) !== undefined;
  const { decisions, drops } = found.includes(undefined) ? decide(request, { ...facts, hasContent }) : hoped;
  const left = afterDrops(session, request, drops, now, newGeneration);
  const next = left && withListings(left, request, (cached, { unkeyed }) => afterReuse(cached, unkeyed));
  return { decisions, drops: [...lost, ...drops], content, next };
}

function pendingOf(context: PlanContext, decisions: Decision[], read: SessionRead): PendingListing[] {
  const { warming, deadlineMs } = context.request.body;
  const [at, warmed] = [msOf(read.now), warmingIn(context, read)];
  return decisions.flatMap((decision): PendingListing | [] => {
    const { name, listBy } = decision.keyed.server;
    if (decision.action !== "list" || warmed.includes(name)) return [];
    return {
      name,
      reason: decision.reason,
      listBy,
      at,
      warmUntil: warming && listBy === "runner" ? at + deadlineMs : undefined,
    };
  });
}

export function warmingIn({ request }: PlanContext, { session, now, marks }: SessionRead): string[] {
  if (!session?.pending || session.scopeHash !== request.scopeHash) return [];
  // An upload that an invalidation covers will be refused.
  const isComing = ({ at, warmUntil = 0 }: PendingListing): boolean =>
    warmUntil > msOf(now) && !isMarked((at + 1) * 1000, request.marks, marks);
  return session.pending.filter(isComing).map(({ name }) => name);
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
