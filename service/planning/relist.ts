import { isOutage } from "../core/failure.ts";
import type { Decision } from "../core/reuse.ts";
import type { Changes, Failure } from "../core/schemas/replies.ts";
import { contentKey, type HeldListing, heldOf } from "../core/session.ts";
import { type Answer, PAST_DEADLINE, served, unavailable } from "./answers.ts";
import { changesSince } from "./changes.ts";
import { commitFailure, commitListing } from "./commit.ts";
import type { PlanContext } from "./context.ts";
import { obtain } from "./obtain.ts";
import type { Opened } from "./open-session.ts";
import type { Obtained } from "./search.ts";

type Lacking = Extract<Decision, { action: "list" | "revalidate" }>;

/**
 * Lists one server and commits the result. It tells `offer` the best answer so far, from the start and at each step,
 * so that the deadline can come at any moment.
 */
export async function relist(
  context: PlanContext,
  opened: Opened,
  decision: Lacking,
  offer: (answer: Answer) => void,
): Promise<void> {
  const { keyed, reason } = decision;
  const { name, minTtlMs } = keyed.server;
  const { maxAgeMs } = context.tenant;
  const { fence } = opened;
  const stale = decision.action === "revalidate" ? decision : undefined;
  const previous = decision.action === "list" ? decision.previous : decision.held;
  const inBackground = stale?.serve === "at_once";

  const withStale = (held: HeldListing, error?: Failure): Answer => ({
    planned: { name, status: "stale", reason, ...served(held, minTtlMs, maxAgeMs), error },
    bytes: opened.content.get(held),
  });
  const withFailure = (error: Failure): Answer =>
    stale && isOutage(error) ? withStale(stale.held, error) : unavailable(keyed, reason, error);
  const withListing = (obtained: Obtained, bytes: Buffer, changes?: Changes): Answer => {
    const rest = { ...served(obtained.listed, minTtlMs, maxAgeMs), changes };
    if (obtained.from === "public" || obtained.from === "scope") {
      return {
        planned: { name, status: "reused", source: obtained.from, ...rest },
        bytes,
        savedMs: obtained.listed.tookMs,
      };
    }
    const warnings = obtained.from === "server" ? obtained.warnings : undefined;
    return { planned: { name, status: "listed", reason, ...rest }, bytes, warnings };
  };

  offer(inBackground ? withStale(stale.held) : withFailure(PAST_DEADLINE));
  const improve = inBackground ? () => {} : offer;

  const keep = async (obtained: Obtained): Promise<void> => {
    const { listed, bytes } = obtained;
    improve(withListing(obtained, bytes));
    if (!fence) return;
    // Before the new content is put, which may evict the old.
    const changes = await changesSince(context, previous, listed.digest, bytes);
    const key = contentKey(listed, context.request.sessionHash);
    const standing =
      obtained.from === "server" ? await context.attempt((store) => store.putContent(key, bytes)) : bytes;
    improve(withListing(obtained, standing ?? bytes, changes));
    const displaced = stale && { held: stale.held, drop: { name, reason: stale.reason } };
    const drops = await commitListing(context, fence, heldOf(listed, keyed, fence.checkedAt, reason), displaced);
    context.report(drops, inBackground ? "in_background" : "in_reply");
  };

  const failure = await obtain(context, { keyed, previous, since: fence?.checkedAt ?? 0, keep });
  if (!failure) return;
  improve(withFailure(failure));
  if (fence) await commitFailure(context, fence, name, failure);
}
