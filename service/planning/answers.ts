import type { Reason } from "../core/codes.ts";
import { expiryOf } from "../core/freshness.ts";
import type { KeyedServer } from "../core/keyed-request.ts";
import { msOf } from "../core/marks.ts";
import type { Failure, PlannedServer, Warning } from "../core/schemas/replies.ts";
import type { ListingInfo } from "../core/session.ts";

/** One server's part of a reply. */
export interface Answer {
  planned: PlannedServer;
  bytes?: Buffer;
  /** Of a listing taken just now, for the log. */
  warnings?: Warning[];
  /** How long a reused listing once took. */
  savedMs?: number;
}

type Served = Pick<
  Extract<PlannedServer, { status: "listed" }>,
  "digest" | "listedAt" | "expiresAt" | "ttlMs" | "cacheScope"
>;

export const PAST_DEADLINE: Failure = { code: "timeout", message: "The server was not listed by the plan's deadline." };

export function served(listed: ListingInfo, minTtlMs: number, maxAgeMs: number): Served {
  const { digest, begunAt, ttlMs, cacheScope } = listed;
  return { digest, listedAt: msOf(begunAt), expiresAt: expiryOf(listed, minTtlMs, maxAgeMs), ttlMs, cacheScope };
}

export function unavailable({ server }: KeyedServer, reason: Reason, error: Failure): Answer {
  return { planned: { name: server.name, status: "unavailable", reason, error } };
}
