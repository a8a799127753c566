import { fingerprint } from "../core/fingerprint.ts";
import { LIMITS } from "../core/limits.ts";
import type { Failure, Plan, PlannedServer, Warning } from "../core/schemas/replies.ts";
import type { Answer } from "./answers.ts";
import type { PlanContext } from "./context.ts";

const NO_ROOM: Failure = {
  code: "too_large",
  message: `The plan's listings are larger than ${LIMITS.replyBytes / 2 ** 20} MiB together.`,
};

/** A plan whose listings are still the stored bytes. */
export interface Reply extends Omit<Plan, "listings"> {
  content: Map<string, Buffer>;
}

/** Ends a visit: puts its answers together, and tells the listeners. */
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
