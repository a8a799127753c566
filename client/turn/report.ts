import type { KeyPart, Reason } from "../../core/api/codes.ts";
import type { PlannedServer } from "../../core/api/replies.ts";
import type { Observation } from "../../core/api/requests.ts";
import type { ConfiguredServer } from "../config/read-server.ts";
import type { ServerState } from "./server-state.ts";

// A server's state as the caller and the service are told it.

/** Whether a server was warm, why not, and how long the turn waited for it. */
export interface Timing {
  /** The server's listing was there at once, so the turn waited for no MCP request. */
  warm: boolean;
  /** The listing had expired, and is checked beside the turn. */
  stale?: true;
  coldReason?: Reason;
  /** With `server_changed`: the parts of the server's key that differ. */
  changedParts?: KeyPart[];
  /** From the turn's start until the listing was there, or was given up on. */
  ms: number;
}

/** A server that is not in this turn. */
export type SwitchedOff = { status: "switched_off"; reason: string; message: string };

export function switchedOff({ invalid, plan, disabledBy }: ConfiguredServer): SwitchedOff | undefined {
  if (invalid) return { status: "switched_off", reason: "invalid", message: invalid.message };
  const message = disabledBy ? `It is disabled by ${disabledBy}.` : "It is disabled.";
  return plan.disabled ? { status: "switched_off", reason: "disabled", message } : undefined;
}

/** A server that was not planned has no state. */
export function timingOf(state: ServerState | undefined): Timing {
  if (!state || state.status === "switched_off") return { warm: false, ms: 0 };
  const { why, ms } = state;
  const planned = state.status === "seeded" ? state.planned : undefined;
  if (planned?.status === "reused") return { warm: true, ms };
  if (planned?.status === "stale" && !planned.error) return { warm: true, stale: true, ms };
  return { warm: false, coldReason: why.reason, ...(why.changedParts && { changedParts: why.changedParts }), ms };
}

export function plannedOf(name: string, state: ServerState): PlannedServer {
  if (state.status === "seeded") return state.planned;
  if (state.status === "switched_off") return { name, status: "skipped" };
  if (state.status === "unavailable") return { name, status: "unavailable", ...state.why, error: state.error };
  return { name, status: "relist", ...state.why };
}

/** `seesCalls`: the turn is told of every call, so a server with none was not called. */
export function observationOf(name: string, state: ServerState, seesCalls: boolean): Observation {
  const { seen } = state;
  // A server whose list moves under its seed is connected to on later turns, as one that was called is.
  const called = seen.sign === "changed" || seen.called || (seesCalls ? false : undefined);
  const digest = seen.digest ?? (state.status === "seeded" ? state.planned.digest : undefined);
  // A check that the turn was too short for must not leave the listing in use for ever.
  const sign = seen.sign ?? (state.isInDoubt && !seen.checked && !seen.error ? "unchecked" : undefined);
  const checked = !sign && state.status === "seeded" && "check" in state.planned ? seen.checked : undefined;
  return { name, ...seen, called, sign, checked, digest: sign || checked ? digest : undefined };
}

/** Whether the service would learn anything from an observation, given the calls that it knows of. */
export function isNews(
  { name, called, listMs, error, sign, checked }: Observation,
  knownCalls: string[] | undefined,
): boolean {
  if (sign || checked || error || listMs !== undefined) return true;
  return knownCalls ? called === true && !knownCalls.includes(name) : called !== undefined;
}
