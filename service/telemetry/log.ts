import { type LevelWithSilent, type Logger, pino } from "pino";
import type { PlannedServer } from "../../core/api/replies.ts";
import type { Listener } from "../plan/events.ts";
import type { Caller } from "../rules/caller.ts";

const MOST_WARNINGS = 50;
const BATCH_MS = 10;
const MOST_UNWRITTEN_BYTES = 32 * 2 ** 20;

/** To stdout, in batches, and all of it before an exit. If nobody reads it, lines are lost and plans go on. */
export function openLog(level: LevelWithSilent): Logger {
  // Not pino's own destination: on a full pipe its write blocks a thread, which the process cannot exit without.
  const stdout = process.stdout.on("error", () => {});
  let batch = "";
  const flush = (): void => {
    if (stdout.writableLength < MOST_UNWRITTEN_BYTES) stdout.write(batch);
    batch = "";
  };
  const write = (line: string): void => {
    if (batch === "") setTimeout(flush, BATCH_MS);
    batch += line;
  };
  process.prependListener("exit", () => batch && flush());
  return pino({ level, base: undefined, formatters: { level: (name) => ({ level: name }) } }, { write });
}

/** Writes events as JSON lines. No request body reaches it, and so no header or URL does. */
export function logListener(log: Logger): Listener {
  return (event) => {
    switch (event.type) {
      case "plan":
      case "upload": {
        const { caller, sessionId, dropped, ms, storeFailed } = event;
        const warnings = event.warnings.flatMap(([name, all]) =>
          all.slice(0, MOST_WARNINGS).map((warning) => ({ name, ...warning })),
        );
        // Written out, since a spread here would cost a warm plan 3% of its time.
        const line = {
          requestId: caller.requestId,
          traceparent: caller.traceparent,
          tenant: caller.tenant,
          sessionId,
          ms: Math.round(ms * 10) / 10,
          servers: event.servers.map((server) => summaryOf(server, event.serverMs.get(server.name))),
          dropped,
          warnings: warnings.length > 0 ? warnings : undefined,
          store: storeFailed ? "down" : undefined,
        };
        return log.info(line, event.type);
      }
      case "report": {
        const { caller, sessionId, observations } = event;
        return log.info({ ...idsOf(caller), sessionId, observations }, "report");
      }
      case "drops": {
        const { caller, sessionId, dropped } = event;
        return log.info({ ...idsOf(caller), sessionId, dropped }, "drops");
      }
      case "listing": {
        const { caller, server, error } = event;
        const line = {
          ...idsOf(caller),
          server,
          ms: Math.round(event.ms),
          error,
          warnings: event.warnings.slice(0, MOST_WARNINGS),
        };
        // The plan's own line tells of a listing that it waited for.
        return log[event.background ? "info" : "debug"](line, "listing");
      }
      case "change": {
        const { added, removed, changed, instructions, omitted } = event.change;
        const fields = changed.map(({ name, fields: all }) => ({ name, fields: all }));
        const line = {
          server: event.server,
          added,
          removed,
          changed: fields,
          instructions: instructions && true,
          omitted,
        };
        return log.info({ ...idsOf(event.caller), ...line }, "change");
      }
      case "invalidation": {
        const { caller, target, sessionId } = event;
        return log.info({ ...idsOf(caller), target, sessionId }, "invalidation");
      }
      case "refusal":
        // An outage is logged once, as such.
        return log[event.status === 503 ? "debug" : "info"](
          { requestId: event.requestId, status: event.status, code: event.code },
          "refusal",
        );
      case "store":
        return event.up
          ? log.info("store is up again")
          : log.error({ cause: event.cause }, "store is down; plans list directly");
      case "fault":
        return log.error({ requestId: event.requestId, fault: framesOf(event.error) }, "fault");
    }
  };
}

function idsOf({ requestId, traceparent, tenant }: Caller): object {
  return { requestId, traceparent, tenant };
}

function summaryOf(server: PlannedServer, ms: number | undefined): object {
  const { name, status } = server;
  if (server.status === "reused") return { name, status, source: server.source };
  if (server.status === "skipped") return { name, status };
  return {
    name,
    status,
    reason: server.reason,
    changedParts: "changedParts" in server ? server.changedParts : undefined,
    error: "error" in server ? server.error?.code : undefined,
    ms: ms && Math.round(ms),
  };
}

/** Where it happened, without the message: an unforeseen one could quote anything. */
function framesOf(error: unknown): string[] {
  if (!(error instanceof Error)) return [typeof error];
  const stack = error.stack ?? "";
  return [
    error.name,
    ...stack
      .slice(stack.indexOf(error.message) + error.message.length)
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean),
  ];
}
