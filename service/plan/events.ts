import type { ErrorCode } from "../../core/api/codes.ts";
import type { PlannedServer, Warning } from "../../core/api/replies.ts";
import type { Observation } from "../../core/api/requests.ts";
import type { ServerChange } from "../../core/api/server-history.ts";
import type { Caller } from "../rules/caller.ts";
import type { Drop } from "../rules/session.ts";

/** All that happens in the service. Logs, metrics and stats are listeners, so they cannot disagree. */
export type ServiceEvent =
  | {
      type: "plan" | "upload";
      caller: Caller;
      sessionId: string;
      servers: PlannedServer[];
      dropped: Drop[];
      /** By server, for those listed just now. */
      warnings: [server: string, warnings: Warning[]][];
      /** The servers that the turn has to wait for, be it for the service's listing or for the runner's. */
      waitedFor: string[];
      /** The plan was made ahead of a turn, and does not count as one. */
      isWarming: boolean;
      /** By server, for those that the plan waited for: from its start until it had their answers. */
      serverMs: Map<string, number>;
      ms: number;
      /** How long the reused listings once took. */
      savedMs: number;
      storeFailed: boolean;
    }
  | {
      type: "report";
      caller: Caller;
      sessionId: string;
      observations: Observation[];
      /** The servers whose error was in the plan's answer already. */
      repeated: string[];
      /** How long the turn waited for the runner's own listings, if it did. */
      waitedMs: number | undefined;
    }
  /** A server was listed of which the session had a listing before. */
  | { type: "relisted"; caller: Caller; server: string; isSame: boolean }
  /** A server's tools or instructions changed. It is told once, by the replica that first sees it. */
  | { type: "change"; caller: Caller; server: string; change: ServerChange }
  /** A listing differed only in text that is new each time, such as a timestamp. */
  | { type: "restless"; caller: Caller; server: string }
  /** Drops that are in no reply: in the background, on deletion, or of another session that was evicted. */
  | { type: "drops"; caller: Caller; sessionId?: string; dropped: Drop[] }
  | {
      type: "listing";
      caller: Caller;
      server: string;
      ms: number;
      error?: ErrorCode;
      warnings: Warning[];
      background: boolean;
    }
  | { type: "invalidation"; caller: Caller; target: "session" | "server" | "scope" | "url" | "all"; sessionId?: string }
  | { type: "refusal"; requestId: string; status: number; code: string }
  | { type: "store"; up: boolean; cause?: string }
  | { type: "fault"; requestId: string | undefined; error: unknown };

export type Listener = (event: ServiceEvent) => void;

/** Runs the handling of one request in a span. `handle` is given the `traceparent` to log. */
export type TraceRequest = (
  request: Pick<Caller, "requestId" | "traceparent"> & { method: string },
  handle: (traceparent: string | undefined) => Promise<{ route: string; status: number }>,
) => Promise<void>;

/** Tells every listener. One that throws costs neither the plan nor the other listeners, and is reported as a fault. */
export function broadcast(listeners: Listener[], event: ServiceEvent): void {
  for (const listener of listeners) {
    try {
      listener(event);
    } catch (error) {
      // A listener that also fails on the fault would otherwise cause faults without end.
      if (event.type === "fault") continue;
      broadcast(listeners, { type: "fault", requestId: "caller" in event ? event.caller.requestId : undefined, error });
    }
  }
}
