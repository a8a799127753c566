import { LIMITS } from "../../core/api/limits.ts";
import type { Observation, ParsedTurnReport } from "../../core/api/requests.ts";
import type { KeyedServer } from "../rules/keyed-request.ts";
import type { Stamp } from "../rules/marks.ts";
import {
  afterFailure,
  type CachedListing,
  isLive,
  isOf,
  type ListingInfo,
  type Session,
  withListings,
} from "../rules/session.ts";
import { speaksFor } from "../rules/sharing.ts";
import type { Ticket } from "../rules/ticket.ts";
import { afterCheck } from "../rules/unkeyed.ts";
import { StoreUnavailableError } from "../store/store.ts";
import type { PlanContext } from "./context.ts";
import { invalidate } from "./session/admin.ts";
import { change, commitLoss } from "./session/commit.ts";
import { withdrawals } from "./single-flight/outcome-writes.ts";
import { recordKeysOf, ServerRecords } from "./single-flight/records.ts";

type Seen = Observation & { keyed: KeyedServer };

/** Takes in what a runner saw during a turn, so that the session's next plan is right. */
export async function report(
  context: PlanContext,
  { observations }: ParsedTurnReport,
  ticket: Ticket | undefined,
): Promise<void> {
  const { request, tenant, caller } = context;
  const seen = request.servers.flatMap((keyed): Seen[] => {
    const observation = observations.find(({ name }) => name === keyed.server.name);
    return observation ? [{ ...observation, keyed }] : [];
  });
  const { session, now } = await tenant.store.readSession(request.sessionHash, [], false);
  if (session) {
    await Promise.all([
      change(context, null, (latest) => afterReport(latest, seen, ticket, context)),
      ...seen.filter(({ sign }) => sign).map((each) => retire(context, session, each, now)),
    ]);
  }
  if (context.storeFailed) throw new StoreUnavailableError("the report was not stored");
  const repeated = seen.filter((each) => session && isPlansTimeout(each, session)).map(({ name }) => name);
  const times = seen.flatMap(({ name, listMs }) => (ticket?.unawaited.includes(name) ? [] : (listMs ?? [])));
  const waitedMs = times.length > 0 ? Math.max(...times) : undefined;
  tenant.emit({ type: "report", caller, sessionId: request.sessionId, observations, repeated, waitedMs });
}

/** A runner that gives up on the service's listing reports a time-out, which the plan has had too. */
function isPlansTimeout({ name, error, keyed }: Seen, { pending = [], failures }: Session): boolean {
  const unanswered = [...pending, ...failures.filter(({ code }) => code === "timeout")];
  return error === "timeout" && keyed.server.listBy === "service" && unanswered.some((each) => each.name === name);
}

function afterReport(session: Session, seen: Seen[], ticket: Ticket | undefined, { request }: PlanContext): Session {
  let next = withListings(session, request, (cached, keyed) => {
    const isChecked = seen.some((each) => each.keyed === keyed && each.checked && each.digest === cached.digest);
    return isChecked && isOf(cached, keyed) ? afterCheck(cached, keyed.unkeyed) : cached;
  });
  // A warming runner that reports has ended, so no plan is to wait for its uploads any longer.
  if (request.body.warming && session.scopeHash === request.scopeHash && next.pending)
    next = { ...next, pending: next.pending.map((each) => ({ ...each, warmUntil: undefined })) };
  if (ticket?.isFor(session.generation)) {
    for (const { keyed, error } of seen) if (error) next = afterFailure(next, keyed, error, ticket.issuedAt, request);
  }
  const news = seen.filter(({ name, called }) => called && !session.called?.includes(name)).map(({ name }) => name);
  const isFirstWord = !session.called && seen.some(({ called }) => called !== undefined);
  if (news.length === 0 && !isFirstWord) return next;
  return { ...next, called: [...news, ...(session.called ?? [])].slice(0, LIMITS.servers) };
}

/** Takes a listing that turned out wrong out of use, unless a revalidation has replaced it with another already. */
async function retire(
  context: PlanContext,
  session: Session,
  { keyed, sign, digest }: Seen,
  now: Stamp,
): Promise<void> {
  const { request, tenant, caller } = context;
  const { name } = keyed.server;
  const isWrong = (cached: Pick<CachedListing, "digest">): boolean =>
    sign === "refused" || digest === undefined || cached.digest === digest;

  if (sign === "refused" || session.scopeHash !== request.scopeHash) {
    const drop = { name, reason: sign === "refused" ? "refused" : "invalidated" } as const;
    context.reportDrops(await commitLoss(context, drop, isWrong, now), "in_background");
  }
  const cached = session.listings.find((each) => each.name === name && isLive(each));
  // The mark also voids a listing under way, and keeps the session from adopting the wrong one again.
  const isMarked = session.scopeHash === request.scopeHash && (!cached || isWrong(cached));
  await Promise.all([
    isMarked && invalidate(tenant, caller, { session: request.sessionId, server: name }),
    speaksFor(request, "scope") && withdraw(context, keyed, isWrong),
  ]);
}

async function withdraw(
  { request, tenant }: PlanContext,
  keyed: KeyedServer,
  isWrong: (listed: ListingInfo) => boolean,
): Promise<void> {
  // Read without the session's own marks, under which the shared listing may be void by now.
  const records = await ServerRecords.read(tenant.store, { marks: [] }, recordKeysOf(request, keyed));
  const writes = withdrawals(request, records, isWrong);
  if (writes.length > 0) await tenant.store.writeRecords(writes);
}
