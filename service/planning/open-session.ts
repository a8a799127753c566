import { randomBytes } from "node:crypto";
import type { Stamp } from "../core/marks.ts";
import { type Decision, decide, type Facts, type Verdict } from "../core/reuse.ts";
import { afterDrops, contentKey, type HeldListing, isLive, type Session } from "../core/session.ts";
import { type SessionRead, StoreUnavailableError } from "../store/store.ts";
import type { PlanContext } from "./context.ts";
import { MOST_CONFLICTS } from "./session-writer.ts";

/** What a plan needs to add to its session later. */
export interface Fence {
  generation: string;
  checkedAt: Stamp;
}

export interface Opened {
  decisions: Decision[];
  /** Of each listing that may be served. */
  content: Map<HeldListing, Buffer | undefined>;
  /** Absent where nothing is to be kept. */
  fence: Fence | undefined;
}

/** Reads the session, decides, and makes the drops. A warm plan writes nothing. */
export async function openSession(context: PlanContext): Promise<Opened> {
  const { request, tenant } = context;
  for (let conflicts = 0; conflicts < MOST_CONFLICTS; conflicts++) {
    const read = await tenant.store.readSession(request.sessionHash, request.marks, true);
    const { decisions, drops, content } = await decideOn(context, read);
    const next = afterDrops(read.session, request, drops, read.now, newGeneration);
    if (next !== read.session) {
      const swap = await tenant.store.swapSession(request.sessionHash, read.revision, next);
      if (swap === "conflict") continue;
      context.report(drops);
      for (const session of swap.evicted) reportEvicted(context, session);
    }
    const fence = next && request.scopeHash !== null ? { generation: next.generation, checkedAt: read.now } : undefined;
    return { decisions, content, fence };
  }
  throw new StoreUnavailableError("too many writers on one session");
}

/** Content is fetched only for what would be served, so the rules run first as if all were there. */
async function decideOn(
  { request, tenant }: PlanContext,
  read: SessionRead,
): Promise<Verdict & Pick<Opened, "content">> {
  const { session, marks, now } = read;
  const facts: Facts = { session, marks, now, maxAgeMs: tenant.maxAgeMs, hasContent: () => true };
  const hoped = decide(request, facts);
  const needed: HeldListing[] = [];
  for (const decision of hoped.decisions) if ("held" in decision) needed.push(decision.held);
  const found = await tenant.store.getContent(needed.map((held) => contentKey(held, request.sessionHash)));
  const content = new Map(needed.map((held, i) => [held, found[i]]));
  const hasContent = (held: HeldListing): boolean => content.get(held) !== undefined;
  const { decisions, drops } = found.includes(undefined) ? decide(request, { ...facts, hasContent }) : hoped;
  return { decisions, drops, content };
}

function reportEvicted({ tenant, caller }: PlanContext, { listings }: Session): void {
  const dropped = listings.filter(isLive).map(({ name }) => ({ name, reason: "evicted" as const }));
  if (dropped.length > 0) tenant.emit({ type: "drops", caller, dropped });
}

function newGeneration(): string {
  return randomBytes(16).toString("base64url");
}
