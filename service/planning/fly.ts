import { ListingError } from "../core/failure.ts";
import type { Stamp } from "../core/marks.ts";
import type { ListingInfo } from "../core/session.ts";
import type { Era } from "../preflight/list-server.ts";
import type { BoardSnapshot, LeaseKey, Outcome } from "./board.ts";
import type { PlanContext } from "./context.ts";
import { Lease } from "./lease.ts";
import { recordFailure, recordSuccess, rememberedEra } from "./lessons.ts";
import type { Search } from "./search.ts";

/** Lists under a lease, and tells the board. */
export function fly(
  leaseKeys: LeaseKey[],
  context: PlanContext,
  search: Search,
  board: BoardSnapshot,
): Promise<Outcome | undefined> {
  const { request, tenant } = context;
  // Other sessions must not queue for a listing that can never be theirs.
  const lease = new Lease(
    context,
    request.confined ? leaseKeys.filter(({ reach }) => typeof reach === "string") : leaseKeys,
    board.now,
  );

  const flight = async (): Promise<Outcome | undefined> => {
    if (!(await lease.claim(search.keyed.server.refresh ? undefined : board))) return undefined;
    try {
      // The session has the listing before the lanes are freed, so no plan can fall between the two and list again.
      const result = await listOwn(context, search, board.now, rememberedEra(search, board));
      if ("listed" in result) {
        const outcome = { listed: result.listed };
        const lessons = recordSuccess(search, board, result.listed, result.era, request.scopeMarks);
        await context.attempt((store) => store.post([...lessons, ...lease.end(outcome)]));
        return outcome;
      }
      const { told, postings } = recordFailure(search, board, result.failure);
      const outcome = { ...result, failure: told };
      await context.attempt((store) =>
        store.post(tenant.stop.aborted ? lease.end() : [...postings, ...lease.end(outcome)]),
      );
      return outcome;
    } finally {
      lease.end();
    }
  };
  return tenant.flights.host(board.now, flight());
}

export async function listOwn(
  context: PlanContext,
  { keyed, keep, places }: Search,
  begunAt: Stamp,
  knownEra: Era | undefined,
): Promise<Outcome & { era?: Era }> {
  const { request, tenant, caller } = context;
  const started = performance.now();
  const taken = await tenant
    .list(keyed, request.body.clientCapabilities, knownEra, tenant.stop)
    .catch((error: unknown) => {
      if (error instanceof ListingError) return error;
      throw error;
    });
  const ms = performance.now() - started;
  const event = { type: "listing", caller, server: keyed.server.name, ms, background: context.answered } as const;
  if (taken instanceof ListingError) {
    tenant.emit({ ...event, error: taken.failure.code, warnings: [] });
    return { failure: taken.failure, credential: places.credential };
  }
  const { digest, bytes, warnings, hints, era } = taken;
  tenant.emit({ ...event, warnings });
  const listed: ListingInfo = { digest, begunAt, tookMs: Math.round(ms), confined: request.confined, ...hints };
  await keep({ from: "server", listed, bytes, warnings });
  return { listed, era };
}
