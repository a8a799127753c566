import type { ErrorCode, TakeOver } from "../../core/api/codes.ts";
import type { PlannedServer } from "../../core/api/replies.ts";
import type { ParsedPlanRequest } from "../../core/api/requests.ts";
import { isServedAtOnce, type Miss } from "./reuse.ts";

/** Just under one heartbeat of a stream. */
const QUEUED_MS = 240;

/** What a job knows so far. It asks again once it has read the shared records, and while its listing is queued. */
export interface Circumstances {
  runnerTakes: ParsedPlanRequest["runnerTakes"];
  /** The runner connects to the server in any case. */
  runnerConnects: boolean;
  /** Another plan's runner is listing the server ahead of the turn. */
  isBeingWarmed: boolean;
  /** The service could not reach the server on the session's last attempt. */
  wasUnreachable: boolean;
  /** Present where the service has met the server within the hour, so that it has nothing to learn of it. */
  met?: { isPublic: boolean };
  queuedMs?: number;
}

/** Who makes a listing that the session lacks. It is never both. The first row that holds decides. */
export function whoLists(miss: Miss, known: Circumstances): "service" | "runner" | "warming_runner" {
  const { listBy, refresh, optimistic, share } = miss.keyed.server;
  const { runnerTakes, runnerConnects, met, queuedMs = 0 } = known;
  const isAnyListingGood = miss.action === "list" && !refresh;
  const isOptimisticCheck = isServedAtOnce(miss) && optimistic;
  // A runner's upload is never public, and reaches the scope's other sessions only if they are optimistic.
  const isOursShared = (share !== "never" && met?.isPublic) || (share === "scope" && !optimistic);

  if (listBy === "runner" && known.isBeingWarmed && isAnyListingGood) return "warming_runner";
  if (listBy === "runner") return "runner";
  if (runnerTakes && queuedMs >= QUEUED_MS) return "runner";
  if (isOptimisticCheck && (miss.cached.uploaded || known.wasUnreachable)) return "runner";
  if (isOptimisticCheck && runnerConnects && (runnerTakes === "stale" || runnerTakes === "private")) return "runner";
  if (isAnyListingGood && runnerConnects && runnerTakes === "private" && met && !isOursShared) return "runner";
  return "service";
}

/** The failures that are the service's own, and say nothing of what a runner can reach. */
const AFTER_FAILURE: Partial<Record<ErrorCode, TakeOver>> = {
  egress_denied: "now",
  overloaded: "fallback",
  unreachable: "fallback",
};

/** The word that tells a runner to list a server. */
export function takeOverOf(planned: PlannedServer): TakeOver | undefined {
  if (planned.status === "relist") return "now";
  if (planned.status === "unavailable") return AFTER_FAILURE[planned.error.code];
  if (planned.status === "stale") return planned.relist && "renew";
  return planned.status === "reused" ? planned.check && "check" : undefined;
}
