import type { Reason } from "../../../core/api/codes.ts";
import { isAuthFailure } from "../../../core/api/failure.ts";
import type { Failure } from "../../../core/api/replies.ts";
import type { KeyedServer } from "../../rules/keyed-request.ts";
import { msOf, type Stamp } from "../../rules/marks.ts";
import { expiryOf } from "../../rules/reuse.ts";
import { type CachedListing, isOf, suits } from "../../rules/session.ts";
import { admits } from "../../rules/sharing.ts";
import type { FlightEnd } from "./flights.ts";
import type { LeaseKey, Offer, Outcome, ServerRecords } from "./records.ts";

/** One plan's search for a listing that its session lacks. */
export interface Search {
  keyed: KeyedServer;
  previous: CachedListing | undefined;
  reason: Reason;
  /** When the plan read its session. */
  since: Stamp;
  maxAgeMs: number;
  /** The leases that the plan may still wait under. Each wait that was in vain leaves fewer. */
  leases: LeaseKey[];
  /** The listings and flights, by their stamps, that were of no use to it. */
  tried: Stamp[];
}

export type Step =
  | { action: "borrow"; offer: Offer }
  | { action: "wait"; lease: LeaseKey; flight: Stamp; outcome: Outcome | undefined }
  | { action: "back_off"; failure: Failure }
  | { action: "list"; leases: LeaseKey[] };

/** The cheapest way to a listing: a shared one, one under way, or our own, unless the server is backing off. */
export function nextStep(search: Search, records: ServerRecords, isCrowded: boolean): Step {
  // Waiting for another session pays only if its listing is likely to be shareable, or a crowd would ask the server.
  const isPublic = records.facts?.isPublic ?? isCrowded;
  const leases = search.leases.filter(
    (lease) => lease.waiters !== "share_group" || !lease.group.publicOnly || isPublic,
  );
  if (search.keyed.server.refresh) return { action: "list", leases };
  return shared(search, records) ?? underWay(leases, search, records) ?? backoff(records) ?? { action: "list", leases };
}

/** What the end of another plan's listing means for a plan that has waited under `lease`, with this `credential`. */
export function afterWait(
  end: FlightEnd,
  lease: LeaseKey,
  { keyed, leases }: Search,
  credential: string,
): { action: "borrow"; offer: Offer } | { action: "fail"; failure: Failure } | { action: "retry"; leases: LeaseKey[] } {
  if (end === "abandoned") return { action: "retry", leases };
  if ("failure" in end) {
    // Another credential's refusal says nothing about ours.
    if (!isAuthFailure(end.failure) || end.credential === credential) return { action: "fail", failure: end.failure };
    return { action: "retry", leases: leases.filter(({ waiters }) => waiters === "same_credential") };
  }
  // Such a listing goes to no other plan, and the next one would be no different.
  if (end.listed.credentialEchoed) return { action: "retry", leases: [] };
  if (!suits(end.listed, keyed)) return { action: "retry", leases };
  if (lease.waiters === "share_group" && !admits(lease.group, end.listed))
    return { action: "retry", leases: leases.filter((other) => other !== lease) };
  return { action: "borrow", offer: { listed: end.listed } };
}

function shared({ keyed, tried, previous, reason, maxAgeMs }: Search, records: ServerRecords): Step | undefined {
  const [latest] = records.sharedListings({ withUploads: false });
  if (!latest || tried.includes(latest.listed.begunAt) || !suits(latest.listed, keyed)) return undefined;
  const { listed } = latest;
  if (previous && isOf(previous, keyed)) {
    // A session never goes back to a listing older than one it has had, nor to one that it has found wrong.
    const wrongUpTo =
      reason === "refused" ? (previous.droppedAt ?? records.now) : reason === "invalidated" ? previous.begunAt : 0;
    if (listed.begunAt < previous.begunAt || listed.begunAt <= wrongUpTo) return undefined;
  }
  return msOf(records.now) < expiryOf(listed, keyed.server.minTtlMs, maxAgeMs)
    ? { action: "borrow", offer: latest }
    : undefined;
}

function underWay(leases: LeaseKey[], { tried, since }: Search, records: ServerRecords): Step | undefined {
  for (const lease of leases) {
    const record = records.valid(lease.key);
    if (!record || tried.includes(record.rank)) continue;
    const { outcome } = record.body;
    // A listing that ended before this plan began is an earlier turn's, and must be fresh like any other. On a Cluster
    // these two stamps can come from two masters, so the comparison is only as good as their clocks.
    if (!outcome || record.writtenAt > since) return { action: "wait", lease, flight: record.rank, outcome };
  }
  return undefined;
}

function backoff(records: ServerRecords): Step | undefined {
  for (const key of [records.keys.credentialBackoff, records.keys.backoff]) {
    const record = records.valid(key);
    const retryAfterMs = record ? msOf(record.writtenAt) + record.body.waitMs - msOf(records.now) : 0;
    if (record && retryAfterMs > 0) return { action: "back_off", failure: { ...record.body.failure, retryAfterMs } };
  }
  return undefined;
}
