import { ListingError } from "../../../core/api/failure.ts";
import type { Era } from "../../../core/mcp/connect.ts";
import { GaveWayError } from "../../capacity/limiter.ts";
import type { KeyedServer } from "../../rules/keyed-request.ts";
import type { Stamp } from "../../rules/marks.ts";
import { type ListingInfo, storedHints } from "../../rules/session.ts";
import type { PlanContext } from "../context.ts";
import type { Failed, Listed, Progress } from "./flights.ts";

/** Asks the server itself, and keeps `progress` up to date for the plans that wait. */
export async function list(
  context: PlanContext,
  keyed: KeyedServer,
  {
    begunAt,
    knownEra,
    progress,
    isBackground,
  }: { begunAt: Stamp; knownEra?: Era; progress: Progress; isBackground: boolean },
): Promise<Listed | Failed> {
  const { request, tenant, caller } = context;
  const started = performance.now();
  const { name } = keyed.server;
  context.waitsFor.set(name, progress);
  const onQueue = (isQueued: boolean): void => void progress.note(isQueued);
  const isAwaited = (): boolean =>
    !context.answered && !context.hasHungUp() && !context.foundInStore.has(name) && !context.handedOver.has(name);
  // A runner that has stopped waiting has connected by itself. Only the check of a stale listing has no other maker.
  const isWanted = (): boolean =>
    isAwaited() ||
    (!context.storeFailed && (isBackground || (context.queuedUntil(name) === 0 && !context.handedOver.has(name))));
  const claim = { tenant: caller.tenant, token: caller.token, onQueue, isAwaited, isWanted };
  const job = {
    keyed,
    body: request.body,
    era: knownEra,
    traceparent: caller.traceparent,
    stop: tenant.stop,
    ...claim,
  };
  const taken = await tenant.list(job).catch((error: unknown) => {
    if (error instanceof ListingError) return error;
    throw error;
  });
  // Time in our queue is not the server's.
  const ms = performance.now() - Math.max(started, progress.queuedUntil);
  const event = { type: "listing", caller, server: name, ms, background: context.answered } as const;
  if (taken instanceof ListingError) {
    tenant.emit({ ...event, error: taken.failure.code, warnings: [] });
    return { status: "failed", failure: taken.failure, gaveWay: taken instanceof GaveWayError };
  }
  const { digest, bytes, warnings, hints, era, credentialEchoed } = taken;
  tenant.emit({ ...event, warnings });
  const listed: ListingInfo = {
    digest,
    begunAt,
    tookMs: Math.round(ms),
    confined: request.confined,
    ...storedHints({ ...hints, credentialEchoed }, keyed),
  };
  return { status: "listed", listed, bytes, warnings, era };
}
