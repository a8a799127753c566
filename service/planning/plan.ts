import type { Reason } from "../core/codes.ts";
import type { Decision } from "../core/reuse.ts";
import type { PlannedServer } from "../core/schemas/replies.ts";
import { issueTicket } from "../core/ticket.ts";
import { settleWithin } from "../timing/settle-within.ts";
import type { PlanContext } from "./context.ts";
import { answerMeanwhile, isServedAtOnce, type Miss, relist } from "./relist.ts";
import { type Answer, type Reply, reply, served } from "./reply.ts";
import { type Fence, type OpenedSession, openSession } from "./session/open.ts";

/** Reads and decides, lists what is missing, and answers by the deadline with whatever there is. */
export async function plan(context: PlanContext): Promise<Reply> {
  const opened = await openSession(context);
  const answers = opened.decisions.map((decision) => firstAnswer(context, opened, decision));

  const follow = async (miss: Miss, i: number): Promise<void> => {
    for await (const answer of relist(context, opened, miss)) if (!isServedAtOnce(miss)) answers[i] = answer;
  };
  const awaited: Promise<void>[] = [];
  opened.decisions.forEach((decision, i) => {
    if (decision.action === "skip" || decision.action === "reuse" || decision.keyed.server.listBy === "runner") return;
    const listing = context.tenant.track(follow(decision, i), context.caller);
    if (!isServedAtOnce(decision)) awaited.push(listing);
  });
  if (awaited.length > 0) await settleWithin(Promise.all(awaited), context.leftMs);

  const result = reply(context, "plan", answers);
  result.ticket = ticketFor(result.servers, opened.fence);
  return result;
}

/** What can be said without listing. */
function firstAnswer(context: PlanContext, opened: OpenedSession, decision: Decision): Answer {
  const { name, minTtlMs, listBy } = decision.keyed.server;
  if (decision.action === "skip") return { planned: { name, status: "skipped" } };
  if (decision.action === "reuse") {
    const { held } = decision;
    const times = served(held, minTtlMs, context.tenant.maxAgeMs);
    const planned: PlannedServer = { name, status: "reused", source: "session", ...times };
    return { planned, bytes: opened.content.get(held), savedMs: held.tookMs };
  }
  if (listBy === "runner") return { planned: { name, status: "relist", reason: decision.reason } };
  return answerMeanwhile(context, opened, decision);
}

function ticketFor(servers: PlannedServer[], fence: Fence | undefined): string | undefined {
  const reasons: [string, Reason][] = [];
  for (const server of servers) {
    if (server.status === "relist" || server.status === "unavailable") reasons.push([server.name, server.reason]);
  }
  if (reasons.length === 0) return undefined;
  return issueTicket({ issuedAt: fence?.checkedAt ?? Date.now() * 1000, reasons }, fence?.generation);
}
