import { isOutage, OVERLOADED } from "../../core/api/failure.ts";
import type { Changes, Failure, PendingServer } from "../../core/api/replies.ts";
import type { Decision } from "../rules/reuse.ts";
import { type HeldListing, heldOf } from "../rules/session.ts";
import { needsCheck } from "../rules/unkeyed.ts";
import type { PlanContext } from "./context.ts";
import { noteListing } from "./history.ts";
import { type Answer, served } from "./reply.ts";
import { commitFailure, commitListing } from "./session/commit.ts";
import { changesSince, storeContent } from "./session/content.ts";
import type { OpenedSession } from "./session/open.ts";
import { type Found, obtain } from "./single-flight/obtain.ts";

const PAST_DEADLINE: Failure = { code: "timeout", message: "The server was not listed by the plan's deadline." };

/** A server for which the session has no fresh listing. */
export type Miss = Extract<Decision, { action: "list" | "revalidate" }>;

/**
 * Obtains one server's listing, stores it, commits it to the session, and releases the lease. Each answer that it
 * yields is better than the last, so the plan has the best one so far whenever its deadline comes.
 */
export async function* relist(context: PlanContext, opened: OpenedSession, miss: Miss): AsyncGenerator<Answer> {
  const { keyed, reason } = miss;
  const { name } = keyed.server;
  const { fence } = opened;
  const previous = miss.action === "list" ? miss.previous : miss.held;
  const dropsGo = isServedAtOnce(miss) ? "in_background" : "in_reply";

  // A plan that is shed costs no further step in the store, not even for a record of that.
  if (!(await context.admit(opened.decisions))) return yield failureAnswer(context, opened, miss, OVERLOADED);
  const obtained = await obtain(context, {
    ...{ keyed, previous, reason, since: fence?.checkedAt ?? 0, isBackground: isServedAtOnce(miss) },
    runnerOffers:
      miss.action === "list" && context.request.body.runnerTakes === "private" && runnerConnects(opened, miss),
  });
  if (obtained.status === "left_to_runner")
    return yield { planned: { name, status: "relist", ...toRunner(context, miss) } };
  try {
    if (obtained.status === "failed") {
      yield failureAnswer(context, opened, miss, obtained.failure);
      if (fence) context.reportDrops(await commitFailure(context, fence, keyed, obtained.failure), dropsGo);
      return;
    }
    yield listingAnswer(context, miss, obtained);
    if (!fence) return;

    const { listed } = obtained;
    // Of a listing that holds a credential the session keeps only that fact, as the reason for its next plan.
    if (!listed.credentialEchoed) yield* keep(context, miss, obtained, previous);

    const stale = miss.action === "revalidate" ? { held: miss.held, drop: { name, reason: miss.reason } } : undefined;
    const wasReady = isServedAtOnce(miss) || isReused(obtained) || context.request.body.warming;
    const held = heldOf(listed, keyed, context.request, { checkedAt: fence.checkedAt, reason, wasReady });
    context.reportDrops((await commitListing(context, fence, held, stale)).drops, dropsGo);
  } finally {
    // Only now: a plan that came between a release and the commit would find neither, and list again.
    await obtained.release?.();
  }
}

async function* keep(context: PlanContext, miss: Miss, found: Found, previous?: HeldListing): AsyncGenerator<Answer> {
  const [{ keyed }, { listed }] = [miss, found];
  if (previous && found.status === "listed") context.noteRelisted(keyed.server.name, previous.digest === listed.digest);
  // The changes come first, since storing the new content may evict the old.
  const changes = await changesSince(context, previous, listed.digest, found.bytes);
  const bytes = found.status === "listed" ? await storeContent(context, listed, found.bytes) : found.bytes;
  yield listingAnswer(context, miss, { ...found, bytes }, changes);
  // What another session has listed is news only to a scope that had something else.
  if (found.status === "listed" || (previous && previous.digest !== listed.digest && !listed.confined))
    noteListing(context, keyed, { listed, bytes }, previous);
}

export function isServedAtOnce(miss: Miss): boolean {
  return miss.action === "revalidate" && miss.serve === "at_once";
}

/** Whether the check of a stale listing is the runner's. It is never made by both. */
export function isRunnersCheck({ request }: PlanContext, opened: OpenedSession, miss: Miss): boolean {
  const { name, optimistic } = miss.keyed.server;
  if (miss.action !== "revalidate" || miss.serve !== "at_once" || !optimistic) return false;
  if (miss.held.uploaded || opened.unreached.includes(name)) return true;
  return (request.body.runnerTakes ?? "queued") !== "queued" && runnerConnects(opened, miss);
}

/** Our runners connect to the servers that the session has called, and on its first turn to all. */
function runnerConnects({ called, fence }: OpenedSession, { keyed: { server } }: Miss): boolean {
  return fence !== undefined && server.connectUrl === undefined && (called?.includes(server.name) ?? true);
}

/** The answer that stands until `relist` yields one. */
export function answerMeanwhile(context: PlanContext, opened: OpenedSession, miss: Miss): Answer {
  const { name, listBy } = miss.keyed.server;
  if (miss.action === "revalidate" && miss.serve === "at_once") return staleAnswer(context, opened, miss, miss.held);
  if (listBy === "runner") return { planned: { name, status: "relist", ...whyOf(miss) } };
  return failureAnswer(context, opened, miss, PAST_DEADLINE);
}

export function failureAnswer(context: PlanContext, opened: OpenedSession, miss: Miss, failure: Failure): Answer {
  return miss.action === "revalidate" && isOutage(failure)
    ? staleAnswer(context, opened, miss, miss.held, failure)
    : { planned: { name: miss.keyed.server.name, status: "unavailable", ...toRunner(context, miss), error: failure } };
}

function staleAnswer(
  context: PlanContext,
  opened: OpenedSession,
  miss: Miss,
  held: HeldListing,
  error?: Failure,
): Answer {
  const [{ name, minTtlMs, listBy }, { reason }] = [miss.keyed.server, miss];
  const relist = listBy === "runner" || isRunnersCheck(context, opened, miss) || undefined;
  return {
    planned: { name, status: "stale", reason, ...served(held, minTtlMs, context.tenant.maxAgeMs), error, relist },
    bytes: opened.content.get(held),
  };
}

function listingAnswer({ tenant }: PlanContext, miss: Miss, found: Found, changes?: Changes): Answer {
  const { name, minTtlMs } = miss.keyed.server;
  const { listed, bytes } = found;
  const rest = { ...served(listed, minTtlMs, tenant.maxAgeMs), changes };
  if (isReused(found)) {
    const check = needsCheck(listed, miss.keyed.unkeyed) || undefined;
    return { planned: { name, status: "reused", source: found.from, ...rest, check }, bytes, savedMs: listed.tookMs };
  }
  const warnings = found.status === "listed" ? found.warnings : undefined;
  return { planned: { name, status: "listed", ...whyOf(miss), ...rest }, bytes, warnings };
}

function isReused(found: Found): found is Found & { from: "scope" | "public" } {
  return found.status === "borrowed" && found.from !== "another_plan";
}

/** What a runner is told of a server that it may come to list. */
export function toRunner({ eras }: PlanContext, miss: Miss): Pick<PendingServer, "reason" | "changedParts" | "era"> {
  return { ...whyOf(miss), era: eras.get(miss.keyed.server.name) };
}

export function whyOf(miss: Miss): Pick<PendingServer, "reason" | "changedParts"> {
  return { reason: miss.reason, changedParts: miss.action === "list" ? miss.changedParts : undefined };
}
