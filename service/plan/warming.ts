import { setTimeout as pause } from "node:timers/promises";
import type { KeyedServer } from "../rules/keyed-request.ts";
import type { PlanContext } from "./context.ts";
import type { Borrowed } from "./keep.ts";
import { decideOn, warmingIn } from "./session/open.ts";

const POLL_MS = 40;

/**
 * Waits for the listing that a `warming` runner is making, so that a command is not listed twice. That runner may have
 * died, so a plan stops after half its deadline. A stream has its own runner take over then, and goes on waiting,
 * since a slow command's listing may still be the first to come.
 */
export async function awaitUpload(context: PlanContext, keyed: KeyedServer): Promise<Borrowed | undefined> {
  const { tenant, request } = context;
  const { name, minTtlMs } = keyed.server;
  while (context.leftMs > 2 * POLL_MS && !tenant.stop.aborted && (context.isStreamed || !context.isHalfSpent)) {
    await pause(POLL_MS);
    const read = await context.tryStore((store) => store.readSession(request.sessionHash, request.marks, false));
    if (!read) break;
    if (warmingIn(context, read).includes(name)) continue;
    // Like every listing that a plan has waited for, it is good for this turn whatever its TTL.
    const now = read.session?.listings.find((each) => each.name === name)?.begunAt ?? read.now;
    const servers = [{ ...keyed, server: { ...keyed.server, minTtlMs: Math.max(minTtlMs, 1) } }];
    const decided = await context.tryStore(() =>
      decideOn({ tenant, request: { ...request, servers } }, { ...read, now }),
    );
    const [decision] = decided?.decisions ?? [];
    if (decision?.action !== "reuse") break;
    const bytes = decided?.content.get(decision.cached);
    return bytes && { status: "borrowed", listed: decision.cached, bytes };
  }
  return undefined;
}
