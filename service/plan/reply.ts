import { LIMITS } from "../../core/api/limits.ts";
import type { Failure, Plan, PlannedServer, PlanUpdate, Warning } from "../../core/api/replies.ts";
import { msOf } from "../rules/marks.ts";
import { type Decision, expiryOf } from "../rules/reuse.ts";
import type { ListingInfo } from "../rules/session.ts";
import { needsCheck } from "../rules/unkeyed.ts";
import { takeOverOf } from "../rules/who-lists.ts";
import type { PlanContext } from "./context.ts";

/** A listing from the store that comes so late, after a queue or an outage, has been waited for too. */
const LATE_MS = 250;

const NO_ROOM: Failure = {
  code: "too_large",
  message: `The plan's listings are larger than ${LIMITS.replyBytes / 2 ** 20} MiB together.`,
};

/** One server's part of a reply. */
export interface Answer {
  planned: PlannedServer;
  bytes?: Buffer;
  /** The warnings of a listing taken just now, for the log. */
  warnings?: Warning[];
  /** How long a reused listing once took. */
  savedMs?: number;
  /** From the plan's start until it had this answer, if it waited. */
  waitedMs?: number;
  /** The server is backing off, or is known to hang. */
  holdsUpNoTurn?: boolean;
}

type Served = Pick<
  Extract<PlannedServer, { status: "listed" }>,
  "digest" | "listedAt" | "expiresAt" | "ttlMs" | "cacheScope" | "credentialEchoed"
>;

/** A plan whose listings are still the stored bytes. */
export interface Reply extends Omit<Plan, "listings"> {
  content: Map<string, Buffer>;
}

/** The same, for one line of a stream. */
export interface Update extends Omit<PlanUpdate, "listings"> {
  content: Map<string, Buffer>;
}

export function served(listed: ListingInfo, minTtlMs: number, maxAgeMs: number): Served {
  const { digest, begunAt, ttlMs, cacheScope, credentialEchoed } = listed;
  return {
    digest,
    listedAt: msOf(begunAt),
    expiresAt: expiryOf(listed, minTtlMs, maxAgeMs),
    ttlMs,
    cacheScope,
    credentialEchoed,
  };
}

export function reusedAnswer(
  { keyed, cached, source }: Extract<Decision, { action: "reuse" }>,
  bytes: Buffer | undefined,
  maxAgeMs: number,
): Answer {
  const { name, minTtlMs } = keyed.server;
  const check = needsCheck(cached, keyed.unkeyed) || undefined;
  return {
    planned: { name, status: "reused", source: source ?? "session", ...served(cached, minTtlMs, maxAgeMs), check },
    bytes,
    savedMs: cached.tookMs,
  };
}

/** Puts a request's answers together, in one part or in several, and tells the listeners at the end. */
export class ReplyBuilder {
  readonly #servers: PlannedServer[] = [];
  readonly #warnings: [string, Warning[]][] = [];
  readonly #serverMs = new Map<string, number>();
  readonly #waitedFor: string[] = [];
  /** The digests that the caller holds, or was sent. */
  readonly #known: Set<string>;
  #room: number = LIMITS.replyBytes;
  #savedMs = 0;
  #dropsSent = 0;

  constructor(private readonly context: PlanContext) {
    this.#known = new Set(context.request.body.known);
  }

  add(answers: Answer[]): Pick<Reply, "servers" | "dropped" | "content"> {
    const content = new Map<string, Buffer>();
    const servers = answers.map((answer): PlannedServer => {
      const { planned, bytes, warnings, savedMs = 0, waitedMs } = answer;
      if (waitedMs !== undefined) this.#serverMs.set(planned.name, waitedMs);
      if (holdsUpTurn(answer)) this.#waitedFor.push(planned.name);
      if (bytes && "digest" in planned && !this.#known.has(planned.digest)) {
        const reason = "reason" in planned ? planned.reason : "first_seen";
        if (bytes.length > this.#room) return { name: planned.name, status: "unavailable", reason, error: NO_ROOM };
        this.#room -= bytes.length;
        this.#known.add(planned.digest);
        content.set(planned.digest, bytes);
      }
      if (warnings?.length) this.#warnings.push([planned.name, warnings]);
      this.#savedMs += savedMs;
      const takeOver = takeOverOf(planned);
      return takeOver ? ({ ...planned, takeOver } as PlannedServer) : planned;
    });
    this.#servers.push(...servers);
    const dropped = this.context.dropped.slice(this.#dropsSent);
    this.#dropsSent += dropped.length;
    return { servers, dropped, content };
  }

  end(type: "plan" | "upload"): void {
    const { request, tenant, caller, dropped, storeFailed, spentMs } = this.context;
    const isWarming = request.body.warming === true;
    this.context.answered = true;
    if (storeFailed && type === "plan") tenant.outages.note(request.sessionHash);
    tenant.emit({
      type,
      caller,
      sessionId: request.sessionId,
      servers: this.#servers,
      dropped,
      warnings: this.#warnings,
      waitedFor: isWarming ? [] : this.#waitedFor,
      isWarming,
      serverMs: this.#serverMs,
      ms: spentMs,
      savedMs: this.#savedMs,
      storeFailed,
    });
  }
}

/** A ready answer took no MCP request, and leaves the runner none to make before the turn. */
function holdsUpTurn({ planned, waitedMs = 0, holdsUpNoTurn }: Answer): boolean {
  const { status } = planned;
  const isReady = status === "stale" ? !planned.error : status === "reused" || status === "skipped";
  return (!isReady || waitedMs >= LATE_MS) && !holdsUpNoTurn;
}
