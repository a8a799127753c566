import type { Listing, PlannedServer, Warning } from "../../service/core/schemas/replies.ts";
import type { ConfiguredServer } from "../config/read-server.ts";

/** What became of one server of the `mcp.json`. */
export type ServerReport = { name: string } & (
  | { status: "seeded"; tools: number; warnings: Warning[] }
  /** Pi will connect to it by itself. */
  | { status: "left_to_pi"; reason: string; message: string }
  /** It is not in this turn. */
  | { status: "switched_off"; reason: string; message: string }
);

export function reportOf(
  server: ConfiguredServer,
  refusal: string | undefined,
  planned: PlannedServer | undefined,
  listing: Listing | undefined,
): ServerReport {
  const { name } = server;
  if (server.plan.disabled) return { name, status: "switched_off", reason: "disabled", message: "It is disabled." };
  if (refusal) return { name, status: "switched_off", reason: "unsupported", message: refusal };
  if (listing) return { name, status: "seeded", tools: listing.tools.length, warnings: listing.warnings };
  if (planned?.status !== "unavailable") {
    return {
      name,
      status: "left_to_pi",
      reason: "pi_only",
      message: `Only Pi can list it, because of ${server.agentOnly}.`,
    };
  }
  const { code, message } = planned.error;
  // Pi would wait on these too. After any other failure it may do better: it may hold an OAuth token.
  return {
    name,
    status: code === "timeout" || code === "unreachable" ? "switched_off" : "left_to_pi",
    reason: code,
    message,
  };
}
