import type { Reason } from "../core/codes.ts";
import { fingerprint } from "../core/fingerprint.ts";
import { expiryOf } from "../core/freshness.ts";
import type { KeyedServer } from "../core/keyed-request.ts";
import { LIMITS } from "../core/limits.ts";
import { msOf } from "../core/marks.ts";
import type { Failure, Plan, PlannedServer, Warning } from "../core/schemas/replies.ts";
import type { ListingInfo } from "../core/session.ts";
import type { PlanContext } from "./context.ts";

const NO_ROOM: Failure = {
  code: "too_large",
  message: `The plan's listings are larger than ${LIMITS.replyBytes / 2 ** 20} MiB together.`,
};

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

/** A plan whose listings are still the stored bytes. */
export interface Reply extends Omit<Plan, "listings"> {
  content: Map<string, Buffer>;
}

export function served(listed: ListingInfo, minTtlMs: number, maxAgeMs: number): Served {
  const { digest, begunAt, ttlMs, cacheScope } = listed;
  return { digest, listedAt: msOf(begunAt), expiresAt: expiryOf(listed, minTtlMs, maxAgeMs), ttlMs, cacheScope };
}

export function unavailable({ server }: KeyedServer, reason: Reason, error: Failure): Answer {
  return { planned: { name: server.name, status: "unavailable", reason, error } };
}

/** Puts a request's answers together, and tells the listeners. */
export function reply(context: PlanContext, type: "plan" | "upload", answers: Answer[]): Reply {
  const { request, caller, dropped, storeFailed } = context;
  context.answered = true;
  const known = new Set(request.body.known);
  const content = new Map<string, Buffer>();
  const warnings: [string, Warning[]][] = [];
  let room: number = LIMITS.replyBytes;
  let savedMs = 0;

  const servers = answers.map((answer): PlannedServer => {
    const { planned, bytes } = answer;
    if (bytes && "digest" in planned && !known.has(planned.digest) && !content.has(planned.digest)) {
      if (bytes.length > room) {
        return {
          name: planned.name,
          status: "unavailable",
          reason: "reason" in planned ? planned.reason : "first_seen",
          error: NO_ROOM,
        };
      }
      room -= bytes.length;
      content.set(planned.digest, bytes);
    }
    if (answer.warnings?.length) warnings.push([planned.name, answer.warnings]);
    savedMs += answer.savedMs ?? 0;
    return planned;
  });

  const ms = performance.now() - context.begun;
  context.tenant.emit({
    type,
    caller,
    sessionId: request.sessionId,
    servers,
    dropped,
    warnings,
    ms,
    savedMs,
    storeFailed,
  });
  return { fingerprint: fingerprint(request.body), servers, dropped, ticket: undefined, content };
}
