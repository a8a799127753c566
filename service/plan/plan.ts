import type { Reason } from "../../core/api/codes.ts";
import { OVERLOADED } from "../../core/api/failure.ts";
import type { PendingServer, PlannedServer } from "../../core/api/replies.ts";
import { fingerprint } from "../../core/listing/fingerprint.ts";
import { settleWithin } from "../../core/time/settle-within.ts";
import type { Decision } from "../rules/reuse.ts";
import { issueTicket } from "../rules/ticket.ts";
import { adoptKnown } from "./adopt.ts";
import type { PlanContext } from "./context.ts";
import {
  answerMeanwhile,
  failureAnswer,
  isRunnersCheck,
  isServedAtOnce,
  type Miss,
  relist,
  toRunner,
} from "./relist.ts";
import { type Answer, type Reply, ReplyBuilder, reusedAnswer, type Update } from "./reply.ts";
import { Reread } from "./reread.ts";
import type { Fence } from "./session/commit.ts";
import { type OpenedSession, openSession } from "./session/open.ts";
import { Progress } from "./single-flight/flights.ts";
import { uploadOfWarming } from "./warming.ts";

/** A stream is never silent for longer, so that a runner can tell a slow server from a lost service. */
const HEARTBEAT_MS = 250;
/** One heartbeat, which is before our runners stop waiting by themselves. */
const QUEUED_MS = 240;

/** One server of a plan. `listing` is there for as long as the plan waits for a better answer. */
interface Entry {
  decision: Decision;
  answer: Answer;
  listing?: Promise<void>;
  /** The service has no listing of its own under way, though one may still be on its way to the store. */
  hasEnded?: boolean;
  /** When a line first said that it is queued, from the plan's start. */
  queuedAtMs?: number;
}

/** Reads and decides, lists what is missing, and answers by the deadline with whatever there is. */
export async function plan(context: PlanContext): Promise<Reply> {
  const opened = await adoptKnown(context, await openSession(context));
  const entries = beginAll(context, opened, opened.decisions, false);
  const listings = entries.flatMap(({ listing }) => listing ?? []);
  if (listings.length > 0) await settleWithin(Promise.all(listings), context.leftMs);

  const builder = new ReplyBuilder(context);
  const part = builder.add(entries.map((entry) => lastAnswer(context, opened, entry)));
  builder.end("plan");
  return {
    fingerprint: fingerprint(context.request.body),
    ...part,
    ticket: ticketFor(context, part.servers, opened.fence),
  };
}

/** The same plan in parts: at once what is ready, and then each server as it ends. */
export async function* streamPlan(context: PlanContext): AsyncGenerator<Update> {
  const opened = await adoptKnown(context, await openSession(context));
  const { fence, hung, called } = opened;
  for (const name of hung) context.unawaited.add(name);
  const decisions = opened.decisions.map((decision) => withoutWait(decision, hung));
  let unsent = beginAll(context, opened, decisions, true);
  const builder = new ReplyBuilder(context);
  const ticket = ticketFor(
    context,
    unsent.map(({ answer }) => answer.planned),
    fence,
    unsent.some(({ listing }) => listing),
  );
  let head: Partial<Update> = { fingerprint: fingerprint(context.request.body), ticket, hung, called };

  for (;;) {
    if (context.request.body.runnerTakes) for (const entry of unsent) handOverIfQueued(context, opened, entry);
    const waiting = context.leftMs > 0 ? unsent.filter(({ listing }) => listing) : [];
    const part = builder.add(
      unsent.filter((entry) => !waiting.includes(entry)).map((entry) => lastAnswer(context, opened, entry)),
    );
    const listings = waiting.map(({ listing }) => listing);
    if (waiting.length === 0) builder.end("plan");
    yield { ...head, ...part, pending: waiting.flatMap(({ decision }) => pendingOf(context, decision)) };
    if (waiting.length === 0) return;
    [head, unsent] = [{}, waiting];
    await settleWithin(Promise.race(listings), Math.min(HEARTBEAT_MS, context.leftMs));
  }
}

/** The listing is then dropped when its turn comes, so the server gets the runner's alone. */
function handOverIfQueued(context: PlanContext, opened: OpenedSession, entry: Entry): void {
  const { decision, listing, hasEnded } = entry;
  const { name } = decision.keyed.server;
  entry.queuedAtMs = listing && !hasEnded && context.isQueued(name) ? (entry.queuedAtMs ?? context.spentMs) : undefined;
  if (!("reason" in decision) || context.spentMs - (entry.queuedAtMs ?? Number.POSITIVE_INFINITY) < QUEUED_MS) return;
  context.handedOver.add(name);
  context.serverMs.set(name, context.spentMs);
  Object.assign(entry, { listing: undefined, answer: failureAnswer(context, opened, decision, OVERLOADED) });
}

function beginAll(context: PlanContext, opened: OpenedSession, decisions: Decision[], isStreamed: boolean): Entry[] {
  const reread = new Reread(context);
  return decisions.map((decision) => begin(context, opened, decision, reread, isStreamed));
}

/** Gives what can be said at once, and starts the listing if the service is to make one. */
function begin(
  context: PlanContext,
  opened: OpenedSession,
  decision: Decision,
  reread: Reread,
  isStreamed: boolean,
): Entry {
  const { name, listBy } = decision.keyed.server;
  if (decision.action === "skip") return { decision, answer: { planned: { name, status: "skipped" } } };
  if (decision.action === "reuse") {
    return { decision, answer: reusedAnswer(decision, opened.content.get(decision.held), context.tenant.maxAgeMs) };
  }
  const entry: Entry = { decision, answer: answerMeanwhile(context, opened, decision) };
  if (isRunnersCheck(context, opened, decision)) return entry;
  if (listBy === "runner") {
    if (decision.action !== "list" || !opened.warming.includes(name) || decision.keyed.server.refresh) return entry;
    entry.hasEnded = true;
    const joined = uploadOfWarming(context, decision, isStreamed).then((answer) => {
      entry.answer = answer ?? entry.answer;
    });
    return awaiting(context, entry, context.tenant.work.track(joined, context.caller));
  }

  const follow = async (miss: Miss): Promise<void> => {
    for await (const answer of relist(context, opened, miss)) {
      if (!isServedAtOnce(miss) && !context.foundInStore.has(name)) entry.answer = answer;
      entry.hasEnded = true;
    }
  };
  const listing = context.tenant.work.track(follow(decision), context.caller);
  if (isServedAtOnce(decision)) return entry;
  const awaited = decision.reason === "store_unavailable" ? orReread(context, entry, listing, reread) : listing;
  return awaiting(context, entry, awaited);
}

function awaiting(context: PlanContext, entry: Entry, listing: Promise<void>): Entry {
  entry.listing = listing.then(() => {
    entry.listing = undefined;
    context.serverMs.set(entry.decision.keyed.server.name, context.spentMs);
  });
  return entry;
}

/** Ends with the listing, or sooner if the store comes back and has one. With no room to list, it waits for the store. */
async function orReread(context: PlanContext, entry: Entry, listing: Promise<void>, reread: Reread): Promise<void> {
  const { keyed } = entry.decision;
  const { name } = keyed.server;
  const fromStore = async (): Promise<void> => {
    const answer = await reread.answerFor(keyed);
    if (!answer || "digest" in entry.answer.planned) return;
    entry.answer = answer;
    context.foundInStore.add(name);
  };
  const rereading = context.tenant.work.track(fromStore(), context.caller);
  await Promise.race([listing, rereading]);
  if (context.foundInStore.has(name)) return;
  await listing;
  const { planned } = entry.answer;
  if (planned.status !== "unavailable" || planned.error.code !== "overloaded") return;
  // So that a runner does not wait with us.
  context.waitsFor.set(name, new Progress().note(true));
  await rereading;
}

/** A server is not to blame for a deadline that was mostly spent in our queue. */
function lastAnswer(
  context: PlanContext,
  opened: OpenedSession,
  { decision, answer, listing, hasEnded }: Entry,
): Answer {
  if (listing) context.serverMs.set(answer.planned.name, context.spentMs);
  const wasStarved = listing && !hasEnded && "reason" in decision && context.wasStarved(decision.keyed.server.name);
  return wasStarved ? failureAnswer(context, opened, decision, OVERLOADED) : answer;
}

/** A runner does not wait for a server that hung, so `staleIfErrorMs` must give it the old listing at once. */
function withoutWait(decision: Decision, hung: string[]): Decision {
  const isHung = decision.action === "revalidate" && hung.includes(decision.keyed.server.name);
  return isHung ? { ...decision, serve: "at_once" } : decision;
}

function pendingOf(context: PlanContext, decision: Decision): PendingServer[] {
  if (!("reason" in decision)) return [];
  const { name } = decision.keyed.server;
  return [
    { name, ...toRunner(context, decision), queued: context.isQueued(name), expectedMs: context.expectedMs.get(name) },
  ];
}

/** There is one only where the runner may have something to list. */
function ticketFor(
  { request }: PlanContext,
  servers: PlannedServer[],
  fence: Fence | undefined,
  isOpen = false,
): string | undefined {
  const reasons: [string, Reason][] = [];
  for (const server of servers) {
    if (server.status === "relist" || server.status === "unavailable") reasons.push([server.name, server.reason]);
    else if (server.status === "stale" && (server.relist || isOpen)) reasons.push([server.name, server.reason]);
  }
  if (reasons.length === 0) return undefined;
  const unawaited = servers.filter(({ status }) => request.body.warming || status === "stale").map(({ name }) => name);
  return issueTicket({ issuedAt: fence?.checkedAt ?? Date.now() * 1000, reasons, unawaited }, fence?.generation);
}
