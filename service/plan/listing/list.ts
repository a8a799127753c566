import { failureOf, OVERLOADED } from "../../../core/api/failure.ts";
import type { Failure, Warning } from "../../../core/api/replies.ts";
import type { Era } from "../../../core/mcp/connect.ts";
import type { Claim, Place } from "../../capacity/queue.ts";
import type { KeyedServer } from "../../rules/keyed-request.ts";
import type { Stamp } from "../../rules/marks.ts";
import { type ListingInfo, storedHints } from "../../rules/session.ts";
import type { PlanContext } from "../context.ts";

export type Listed = { status: "listed"; listed: ListingInfo; bytes: Buffer; warnings: Warning[]; era?: Era };
export type Failed = { status: "failed"; failure: Failure };

export function claimSlot(
  { tenant, caller }: PlanContext,
  { server }: KeyedServer,
  interest: Pick<Claim, "isAwaited" | "isWanted">,
): Place {
  return tenant.queue.enter({ ...caller, needs: { url: new URL(server.connectUrl ?? server.url) }, ...interest });
}

/** Asks the server itself. */
export async function list(
  context: PlanContext,
  keyed: KeyedServer,
  { begunAt, era, slot }: { begunAt: Stamp; era?: Era; slot: Place },
): Promise<Listed | Failed> {
  const { request, tenant, caller } = context;
  const order = { keyed, body: request.body, era, caller, stop: tenant.stop, givesWay: slot.givesWay };
  const started = performance.now();
  const taken = await tenant.list(order).catch(failureOf);
  const ms = performance.now() - started;
  if ("code" in taken) return failed(context, keyed, taken, ms);

  const { digest, bytes, warnings, hints, credentialEchoed } = taken;
  tenant.emit({ type: "listing", caller, server: keyed.server.name, ms, background: context.answered, warnings });
  const stored = storedHints({ ...hints, credentialEchoed }, keyed);
  const listed = { digest, begunAt, tookMs: Math.round(ms), confined: request.hasToken, ...stored };
  return { status: "listed", listed, bytes, warnings, era: taken.era };
}

/** For a listing that got no slot. */
export function refused(context: PlanContext, keyed: KeyedServer): Failed {
  return failed(context, keyed, OVERLOADED, 0);
}

function failed({ tenant, caller, answered }: PlanContext, keyed: KeyedServer, failure: Failure, ms: number): Failed {
  const server = keyed.server.name;
  tenant.emit({ type: "listing", caller, server, ms, background: answered, error: failure.code, warnings: [] });
  return { status: "failed", failure };
}
