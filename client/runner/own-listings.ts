import type { Reason } from "../../service/core/codes.ts";
import type { Plan } from "../../service/core/schemas/replies.ts";
import type { PlanRequest, UploadRequest } from "../../service/core/schemas/requests.ts";
import { ToolStoreError } from "../errors.ts";
import type { Target } from "./targets.ts";
import type { Answers, TurnRequest } from "./turn-request.ts";

export interface OwnListing {
  target: Target;
  reason: Reason;
}

/** Lists servers on the runner, side by side, and uploads them where there is a ticket. */
export async function listAndUpload(
  turn: TurnRequest,
  ownListings: OwnListing[],
  upload: (PlanRequest & { ticket: string }) | undefined,
  onListed: (name: string) => void,
): Promise<Answers> {
  const own: Answers = { servers: [], listings: {} };
  if (ownListings.length === 0) return own;
  const { listHere } = await import("./list-here.ts");
  const listings: UploadRequest["listings"] = [];

  const list = async ({ target, reason }: OwnListing): Promise<void> => {
    const { name } = target.server;
    const listedAt = Date.now();
    const result = await listHere(target, { ...turn, timeoutMs: turn.deadline.leftMs(2) });
    onListed(name);
    if ("failure" in result)
      return void own.servers.push({ name, status: "unavailable", reason, error: result.failure });
    const { digest, listing, raw, hints } = result;
    own.servers.push({ name, status: "listed", reason, digest, listedAt, expiresAt: listedAt, ...hints });
    own.listings[digest] = listing;
    listings.push({ name, listing: raw, ...hints });
  };
  // All are waited for, also after an abort, so that no server's process outlives the call.
  const [failed] = (await Promise.allSettled(ownListings.map(list))).filter((outcome) => outcome.status === "rejected");
  turn.signal?.throwIfAborted();
  if (failed) throw failed.reason;
  if (!upload || listings.length === 0) return own;

  // After a 409 too, the listings are this turn's own and good for it. They are not sent again: the store has said
  // that they are too old to keep.
  const options = { signal: turn.signal, timeoutMs: turn.deadline.leftMs() };
  const stored = await orNothing(turn, turn.store.upload(turn.sessionId, { ...upload, listings }, options));
  return { servers: [...own.servers, ...(stored?.servers ?? [])], listings: { ...own.listings, ...stored?.listings } };
}

/** A store that fails never fails the turn. */
export function orNothing(turn: TurnRequest, call: Promise<Plan>): Promise<Plan | undefined> {
  return call.catch((error: unknown) => {
    if (!(error instanceof ToolStoreError)) throw error;
    turn.onStoreError(error);
    return undefined;
  });
}
