import type { Reason } from "../../core/api/codes.ts";
import type { PlannedServer } from "../../core/api/replies.ts";
import { fingerprint } from "../../core/listing/fingerprint.ts";
import { settleWithin } from "../../core/time/settle-within.ts";
import type { Decision } from "../rules/reuse.ts";
import { issueTicket } from "../rules/ticket.ts";
import { adoptKnown } from "./adopt.ts";
import type { PlanContext } from "./context.ts";
import { Job } from "./job.ts";
import { type Answer, type Reply, ReplyBuilder, reusedAnswer, type Update } from "./reply.ts";
import type { Fence } from "./session/commit.ts";
import { type OpenedSession, openSession } from "./session/open.ts";

/** A stream is never silent for longer, so that a runner can tell a slow server from a lost service. */
const HEARTBEAT_MS = 250;

/** One server of a plan. */
type Entry = Answer | Job;

/** Reads and decides, lists what is missing, and answers by the deadline with whatever there is. */
export async function plan(context: PlanContext): Promise<Reply> {
  const opened = await adoptKnown(context, await openSession(context));
  const entries = opened.decisions.map((decision) => begin(context, opened, decision));
  const awaited = entries.flatMap((entry) => (entry instanceof Job && entry.awaited) || []);
  if (awaited.length > 0) await settleWithin(Promise.all(awaited), context.leftMs);

  const builder = new ReplyBuilder(context);
  const part = builder.add(entries.map(takeAnswer));
  builder.end("plan");
  const ticket = ticketFor(context, part.servers, opened.fence, false);
  return { fingerprint: fingerprint(context.request.body), ...part, ticket };
}

/** The same plan in parts: at once what is ready, and then each server as it ends. */
export async function* streamPlan(context: PlanContext): AsyncGenerator<Update> {
  const opened = await adoptKnown(context, await openSession(context));
  const { fence, hung, called } = opened;
  let unsent = opened.decisions.map((decision) => begin(context, opened, withoutWait(decision, hung)));
  const soFar = unsent.map((entry) => (entry instanceof Job ? entry.answer : entry).planned);
  const ticket = ticketFor(context, soFar, fence, unsent.some(isPending));
  let head: Partial<Update> = { fingerprint: fingerprint(context.request.body), ticket, hung, called };

  const builder = new ReplyBuilder(context);
  for (;;) {
    const jobs = context.leftMs > 0 ? unsent.filter(isPending) : [];
    const part = builder.add(unsent.filter((entry) => !jobs.includes(entry as Job)).map(takeAnswer));
    if (jobs.length === 0) builder.end("plan");
    yield { ...head, ...part, pending: jobs.map((job) => job.pending) };
    if (jobs.length === 0) return;
    [head, unsent] = [{}, jobs];
    await settleWithin(Promise.race(jobs.map((job) => job.awaited)), Math.min(HEARTBEAT_MS, context.leftMs));
  }
}

function begin(context: PlanContext, opened: OpenedSession, decision: Decision): Entry {
  const { maxAgeMs, onJob } = context.tenant;
  if (decision.action === "skip") return { planned: { name: decision.keyed.server.name, status: "skipped" } };
  if (decision.action === "reuse") return reusedAnswer(decision, opened.content.get(decision.cached), maxAgeMs);
  const job = new Job(context, opened, decision);
  onJob?.(job);
  return job;
}

function isPending(entry: Entry): entry is Job {
  return entry instanceof Job && entry.isPending;
}

function takeAnswer(entry: Entry): Answer {
  return entry instanceof Job ? entry.takeAnswer() : entry;
}

/** A runner does not wait for a server that hung, so `staleIfErrorMs` must give it the old listing at once. */
function withoutWait(decision: Decision, hung: string[]): Decision {
  const isHung = decision.action === "revalidate" && hung.includes(decision.keyed.server.name);
  return isHung ? { ...decision, serve: "at_once" } : decision;
}

/** There is a ticket only where the runner may have something to list. With `isOpen`, better answers may follow. */
function ticketFor(
  { request }: PlanContext,
  servers: PlannedServer[],
  fence: Fence | undefined,
  isOpen: boolean,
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
