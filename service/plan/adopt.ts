import { settleWithin } from "../../core/time/settle-within.ts";
import { type Decision, optimisticUse } from "../rules/reuse.ts";
import { isOf, suits } from "../rules/session.ts";
import type { PlanContext } from "./context.ts";
import { borrow, keep } from "./keep.ts";
import type { Fence } from "./session/commit.ts";
import type { OpenedSession } from "./session/open.ts";
import { recordKeysOf, ServerRecords } from "./single-flight/records.ts";

/** The first line of a stream waits for this step, so the step does not wait long to be admitted. */
const ADMISSION_MS = 250;

type Lacking = Extract<Decision, { action: "list" }>;

/** For each optimistic server that the session lacks, takes the last listing that its scope knows, expired or not. */
export async function adoptKnown(context: PlanContext, opened: OpenedSession): Promise<OpenedSession> {
  const { fence } = opened;
  if (!fence || !opened.decisions.some(mayAdopt)) return opened;
  const { started } = context.admit(opened.decisions);
  if (!(await settleWithin(started, Math.min(ADMISSION_MS, context.leftMs)))) return opened;
  const content = new Map(opened.content);
  const decide = async (decision: Decision): Promise<Decision> => {
    const adopted = mayAdopt(decision) ? await adopt(context, fence, decision) : undefined;
    if (adopted) content.set(adopted.decision.cached, adopted.bytes);
    return adopted?.decision ?? decision;
  };
  return { ...opened, decisions: await Promise.all(opened.decisions.map(decide)), content };
}

function mayAdopt(decision: Decision): decision is Lacking {
  const { optimistic, refresh, share } = decision.keyed.server;
  return decision.action === "list" && optimistic && !refresh && share !== "never";
}

async function adopt(
  context: PlanContext,
  fence: Fence,
  { keyed, previous, reason }: Lacking,
): Promise<{ decision: Extract<Decision, { cached: unknown }>; bytes: Buffer } | undefined> {
  const { request, tenant } = context;
  const records = await context.tryStoreBriefly((store) =>
    ServerRecords.read(store, keyed, recordKeysOf(request, keyed)),
  );
  const [latest] = records?.sharedListings({ withUploads: true }) ?? [];
  if (!records || !latest || !suits(latest.listed, keyed)) return undefined;
  const { listed, source } = latest;
  // The session may have lost this very listing because the server refused it.
  if (previous && isOf(previous, keyed) && listed.begunAt <= (previous.droppedAt ?? previous.begunAt)) return undefined;
  const use = optimisticUse(listed, keyed, records.now, tenant.maxAgeMs);
  if (use === "too_old") return undefined;

  const borrowed = await borrow(context, latest);
  const kept =
    borrowed &&
    (await context.tryStoreBriefly(() => keep(context, fence, keyed, borrowed, { reason, wasReady: true })));
  if (!kept) return undefined;
  const { cached, bytes } = kept;
  if (use === "fresh") return { decision: { keyed, action: "reuse", cached, source }, bytes };
  return { decision: { keyed, action: "revalidate", cached, reason: use, serve: "at_once" }, bytes };
}
