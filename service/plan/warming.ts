import { setTimeout as pause } from "node:timers/promises";
import type { PlanContext } from "./context.ts";
import { type Miss, whyOf } from "./relist.ts";
import { type Answer, served } from "./reply.ts";
import { decideOn, warmingIn } from "./session/open.ts";

import { Progress } from "./single-flight/flights.ts";

const POLL_MS = 40;

/**
 * Waits for the listing that a `warming` runner is making, so that a command is not listed twice. That runner may have
 * died, so half of the deadline is kept for this plan's own. A stream then says `queued`, on which its runner lists, and
 * goes on waiting: a slow command's listing is still the first to come.
 */
export async function uploadOfWarming(
  context: PlanContext,
  miss: Miss,
  isStreamed: boolean,
): Promise<Answer | undefined> {
  const { tenant, request } = context;
  const { name, minTtlMs } = miss.keyed.server;
  while (context.leftMs > 2 * POLL_MS && !tenant.stop.aborted) {
    if (context.leftMs <= request.body.deadlineMs / 2) {
      if (!isStreamed) break;
      if (!context.isQueued(name)) context.waitsFor.set(name, new Progress().note(true));
    }
    await pause(POLL_MS);
    const read = await context.tryStore((store) => store.readSession(request.sessionHash, request.marks, false));
    if (!read) break;
    if (warmingIn(context, read).includes(name)) continue;
    const held = read.session?.listings.find((each) => each.name === name);
    // Like every listing that a plan has waited for, it is good for this turn whatever its TTL.
    const asOfListing = { ...read, now: held?.begunAt ?? read.now };
    const keyed = { ...miss.keyed, server: { ...miss.keyed.server, minTtlMs: Math.max(minTtlMs, 1) } };
    const decided = await context.tryStore(() =>
      decideOn({ tenant, request: { ...request, servers: [keyed] } }, asOfListing),
    );
    const [decision] = decided?.decisions ?? [];
    if (decision?.action !== "reuse") break;
    const planned = {
      name,
      status: "listed",
      ...whyOf(miss),
      ...served(decision.held, minTtlMs, tenant.maxAgeMs),
    } as const;
    return { planned, bytes: decided?.content.get(decision.held) };
  }
  return undefined;
}
