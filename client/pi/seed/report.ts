import type { Warning } from "../../../core/api/replies.ts";
import type { ConfiguredServer } from "../../config/read-server.ts";
import { type SwitchedOff, switchedOff, type Timing } from "../../turn/report.ts";
import type { ServerState } from "../../turn/server-state.ts";

export const SIGNED_IN = "a sign-in that Pi has saved";

/** What became of one server of the `mcp.json`. */
export type ServerReport = { name: string } & Timing & Outcome;

export type Outcome =
  | { status: "seeded"; tools: number; warnings: Warning[] }
  /** Pi will connect to it by itself. */
  | { status: "left_to_pi"; reason: string; message: string }
  | SwitchedOff;

/** Returns undefined for a server that the turn still waits for. */
export function outcomeOf(server: ConfiguredServer, refusal?: string, state?: ServerState): Outcome | undefined {
  const leftToPi = (reason: string, message: string): Outcome => ({ status: "left_to_pi", reason, message });
  if (server.plan.disabled) return switchedOff(server);
  if (refusal) return { status: "switched_off", reason: "unsupported", message: refusal };
  if (server.agentOnly) return leftToPi("pi_only", `Only Pi can list it, because of ${server.agentOnly}.`);
  if (state?.status === "left_to_agent") return leftToPi("cold", "Pi's own connection supplies its listing.");
  if (state?.status === "seeded") {
    const { tools, warnings } = state.listing;
    return { status: "seeded", tools: tools.length, warnings };
  }
  if (state?.status !== "unavailable") return undefined;
  const { code, message, retryAfterMs } = state.error;
  // With no extension to bound its wait, Pi would be held up by these too.
  const wouldHoldPi = state.traits.mode === "ahead" && (code === "timeout" || code === "unreachable");
  const coolsDown = state.traits.isCommand && retryAfterMs !== undefined;
  // After any other failure Pi may do better: it may hold an OAuth token.
  return wouldHoldPi || coolsDown ? { status: "switched_off", reason: code, message } : leftToPi(code, message);
}
