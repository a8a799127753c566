import type { Plan } from "../../service/core/schemas/replies.ts";
import type { ConfiguredServer } from "../config/read-server.ts";
import type { Context } from "../config/variables.ts";
import { planTurn } from "./plan-turn.ts";
import { runValueCommands, type Target, targetOf } from "./targets.ts";
import type { TurnRequest } from "./turn-request.ts";

/** Plans the servers of an `mcp.json`, bar those that only the agent can list. */
export async function planConfig(
  servers: ConfiguredServer[],
  context: Context,
  turn: Omit<TurnRequest, "targets" | "env">,
): Promise<{ plan: Plan; targets: Target[] }> {
  await Promise.all(
    servers.map((server) => runValueCommands(server, context, turn.deadline.leftMs() / 2, turn.signal)),
  );
  const targets = servers.flatMap((server) => targetOf(server, context) ?? []);
  return { plan: await planTurn({ ...turn, targets, env: context.env }), targets };
}
