import type { Plan, PlannedServer } from "../../core/api/replies.ts";
import { visible } from "../../core/text/visible.ts";
import { ToolStoreHttpError } from "../errors.ts";
import { openTurn } from "../turn/opening.ts";
import { Turn } from "../turn/turn.ts";
import { parse, TURN_OPTIONS } from "./arguments.ts";
import { complain, complainOfStore, printJson, table } from "./terminal.ts";
import { withConfig, withTurnInputs } from "./turn-command.ts";

export async function planCommand(args: string[]): Promise<number> {
  const { values } = parse(args, { ...TURN_OPTIONS, json: { type: "boolean" } });
  const { turn, plan } = await withTurnInputs(values, "plan", async (inputs) => {
    const opening = await openTurn({ ...withConfig(inputs), unattended: values.unattended });
    const turn = new Turn(opening, { mode: "ahead", clientCapabilities: {}, keepsDigits: true });
    turn.events.on("change", () => {
      const refusal = turn.storeErrors.find(isForUserToMend);
      if (refusal) turn.abort(refusal);
    });
    const plan = await turn.plan();
    // There is no turn for a stale listing to be checked beside, so the command waits for that itself.
    await turn.finish(opening.deadline.leftMs());
    return { turn, plan };
  });

  const { servers } = turn.opening.config;
  complainOfStore(turn.storeErrors);
  for (const { name, agentOnly, invalid } of servers) {
    if (invalid) complain(`${name} is switched off: ${values.config}: ${invalid.message}`);
    if (agentOnly) complain(`${name} is left out: only Pi can list it, because of ${agentOnly}.`);
  }
  if (values.json) printJson(plan);
  else printPlan(plan);
  return servers.some(({ invalid }) => invalid) ? 1 : 0;
}

/** A wrong key or request is, and an outage is not. */
function isForUserToMend(error: Error): boolean {
  return error instanceof ToolStoreHttpError && [400, 401, 403, 404].includes(error.status);
}

function printPlan({ servers, dropped, listings }: Plan): void {
  const rows = servers.map((server) => {
    const tools = "digest" in server ? String(listings[server.digest]?.tools.length) : "-";
    const why = "reason" in server ? server.reason : "source" in server ? `from ${server.source}` : "disabled";
    return [server.name, server.status, why, tools, notesOn(server, listings)];
  });
  console.log(table(["SERVER", "STATUS", "WHY", "TOOLS", "NOTES"], rows));
  if (dropped.length > 0)
    console.log(`\nDropped: ${visible(dropped.map(({ name, reason }) => `${name} (${reason})`).join(", "))}`);
}

function notesOn(server: PlannedServer, listings: Plan["listings"]): string {
  const error =
    "error" in server && server.error ? [`${server.error.code}: ${server.error.message.replace(/\.$/, "")}`] : [];
  const changes = Object.entries(("changes" in server && server.changes) || {}).filter(([, tools]) => tools.length > 0);
  const warnings = ("digest" in server && listings[server.digest]?.warnings) || [];
  const notes = [
    ...error,
    ...(("changedParts" in server && server.changedParts) || []).map(
      (part) => `${part === "capabilities" || part === "roots" ? "the client's" : "its"} ${part} changed`,
    ),
    ...changes.map(([kind, tools]) => `${tools.length} ${kind}`),
    ...warnings.map(({ code, tool }) => (tool === undefined ? code : `${code} (${tool})`)),
  ];
  return notes.length > 5 ? `${notes.slice(0, 5).join(", ")} and ${notes.length - 5} more` : notes.join(", ");
}
