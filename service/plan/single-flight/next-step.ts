import type { Reason } from "../../../core/api/codes.ts";
import type { Failure } from "../../../core/api/replies.ts";
import type { KeyedServer } from "../../rules/keyed-request.ts";
import { msOf, type Stamp } from "../../rules/marks.ts";
import { expiryOf } from "../../rules/reuse.ts";
import { type HeldListing, isOf, type ListingInfo, suits } from "../../rules/session.ts";
import type { ShareGroup } from "../../rules/sharing.ts";
import type { BoardSnapshot, LeaseKey, Outcome } from "./board.ts";
import { rememberedEra } from "./record.ts";

/** One plan's search for a listing that its session lacks. */
export interface Search {
  keyed: KeyedServer;
  previous: HeldListing | undefined;
  reason: Reason;
  /** The plan has been answered with a stale listing. */
  isBackground: boolean;
  /** The runner connects to the server anyway, and has offered to list it over that connection. */
  runnerOffers: boolean;
  /** When the plan read its session. */
  since: Stamp;
  maxAgeMs: number;
  /** Those that it may still wait under. Each wait that was in vain leaves fewer. */
  leases: LeaseKey[];
  /** The listings and flights, by their stamps, that were of no use to it. */
  tried: Stamp[];
}

export type Step =
  | { action: "adopt"; listed: ListingInfo; source: ShareGroup["source"]; uploader?: string }
  | { action: "wait"; lease: LeaseKey; flight: Stamp; outcome: Outcome | undefined }
  | { action: "back_off"; failure: Failure }
  | { action: "leave_to_runner" }
  | { action: "list"; leases: LeaseKey[] };

/** The cheapest way to a listing: a shared one, one under way, or our own, unless the server is backing off. */
export function nextStep(search: Search, board: BoardSnapshot, isCrowded: boolean): Step {
  // Waiting for another session pays only if its listing is likely to be shareable, or a crowd would ask the server.
  const isPublic = board.facts?.isPublic ?? isCrowded;
  const leases = search.leases.filter(
    (lease) => lease.waiters !== "share_group" || !lease.group.publicOnly || isPublic,
  );
  if (search.keyed.server.refresh) return { action: "list", leases };
  const other = shared(search, board) ?? underWay(leases, search, board) ?? backoff(board);
  return other ?? (isForRunner(search, board) ? { action: "leave_to_runner" } : { action: "list", leases });
}

/** A handshake of the service's beside the runner's is worth it only for a listing that an upload could not share. */
function isForRunner({ keyed: { server }, runnerOffers }: Search, board: BoardSnapshot): boolean {
  const isPublic = server.share !== "never" && board.facts?.isPublic;
  // An upload reaches the scope's other sessions only if they are optimistic.
  const reachesFurther = isPublic || (server.share === "scope" && !server.optimistic);
  return runnerOffers && !reachesFurther && rememberedEra(board) !== undefined;
}

function shared({ keyed, tried, previous, reason, maxAgeMs }: Search, board: BoardSnapshot): Step | undefined {
  const [latest] = board.sharedListings({ withUploads: false });
  if (!latest || tried.includes(latest.listed.begunAt) || !suits(latest.listed, keyed)) return undefined;
  const { listed, source, uploader } = latest;
  if (previous && isOf(previous, keyed)) {
    // A session never goes back to a listing older than one it has had, nor to one that it has found wrong.
    const wrongUpTo =
      reason === "refused" ? (previous.droppedAt ?? board.now) : reason === "invalidated" ? previous.begunAt : 0;
    if (listed.begunAt < previous.begunAt || listed.begunAt <= wrongUpTo) return undefined;
  }
  return msOf(board.now) < expiryOf(listed, keyed.server.minTtlMs, maxAgeMs)
    ? { action: "adopt", listed, source, uploader }
    : undefined;
}

function underWay(leases: LeaseKey[], { tried, since }: Search, board: BoardSnapshot): Step | undefined {
  for (const lease of leases) {
    const notice = board.valid(lease.key);
    if (!notice || tried.includes(notice.rank)) continue;
    const { outcome } = notice.body;
    // A listing that ended before this plan began is an earlier turn's, and must be fresh like any other. On a Cluster
    // these two stamps can come from two masters, so the comparison is only as good as their clocks.
    if (!outcome || notice.postedAt > since) return { action: "wait", lease, flight: notice.rank, outcome };
  }
  return undefined;
}

function backoff(board: BoardSnapshot): Step | undefined {
  for (const key of [board.keys.credentialBackoff, board.keys.backoff]) {
    const notice = board.valid(key);
    const retryAfterMs = notice ? msOf(notice.postedAt) + notice.body.waitMs - msOf(board.now) : 0;
    if (notice && retryAfterMs > 0) return { action: "back_off", failure: { ...notice.body.failure, retryAfterMs } };
  }
  return undefined;
}
