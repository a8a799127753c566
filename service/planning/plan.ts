import type { Reason } from "../core/codes.ts";
import { type Decision, withNothingHeld } from "../core/reuse.ts";
import type { PlannedServer } from "../core/schemas/replies.ts";
import { issueTicket } from "../core/ticket.ts";
import { settleWithin } from "../timing/settle-within.ts";
import { type Answer, PAST_DEADLINE, served, unavailable } from "./answers.ts";
import type { PlanContext } from "./context.ts";
import { type Fence, type Opened, openSession } from "./open-session.ts";
import { relist } from "./relist.ts";
import { type Reply, reply } from "./reply.ts";

/** Read and decide, then list and commit what is lacking, and answer by the deadline with whatever there is. */
export async function plan(context: PlanContext): Promise<Reply> {
  const opened = (await context.attemptBriefly(() => openSession(context))) ?? withoutStore(context);
  const answers = opened.decisions.map((decision) => firstAnswer(context, opened, decision));

  const awaited: Promise<void>[] = [];
  opened.decisions.forEach((decision, i) => {
    if (decision.action === "skip" || decision.action === "reuse" || decision.keyed.server.listBy === "runner") return;
    const listing = relist(context, opened, decision, (answer) => {
      answers[i] = answer;
    });
    const tracked = context.tenant.track(listing, context.caller);
    if (decision.action === "list" || decision.serve === "on_outage") awaited.push(tracked);
  });
  if (awaited.length > 0) await settleWithin(Promise.all(awaited), context.leftMs);

  const result = reply(context, "plan", answers);
  result.ticket = ticketFor(result.servers, opened.fence);
  return result;
}

function withoutStore({ request }: PlanContext): Opened {
  return {
    decisions: request.servers.map((keyed) => withNothingHeld(keyed, request, false)),
    content: new Map(),
    fence: undefined,
  };
}

/** What can be said without listing. */
function firstAnswer({ tenant }: PlanContext, { content }: Opened, decision: Decision): Answer {
  const { name, minTtlMs, listBy } = decision.keyed.server;
  if (decision.action === "skip") return { planned: { name, status: "skipped" } };
  if (decision.action === "reuse") {
    const { held } = decision;
    const planned: PlannedServer = {
      name,
      status: "reused",
      source: "session",
      ...served(held, minTtlMs, tenant.maxAgeMs),
    };
    return { planned, bytes: content.get(held), savedMs: held.tookMs };
  }
  const { keyed, reason } = decision;
  return listBy === "runner"
    ? { planned: { name, status: "relist", reason } }
    : unavailable(keyed, reason, PAST_DEADLINE);
}

function ticketFor(servers: PlannedServer[], fence: Fence | undefined): string | undefined {
  const reasons: [string, Reason][] = [];
  for (const server of servers) {
    if (server.status === "relist" || server.status === "unavailable") reasons.push([server.name, server.reason]);
  }
  if (reasons.length === 0) return undefined;
  return issueTicket({ issuedAt: fence?.checkedAt ?? Date.now() * 1000, reasons }, fence?.generation);
}
