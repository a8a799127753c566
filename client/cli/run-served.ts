import { hasPolicy } from "../config/read-config.ts";
import type { ToolStoreError } from "../errors.ts";
import { INTERACTIVE } from "../hosts/host.ts";
import { type Hosted, readHost, type Served, serveAny, serveHost } from "../hosts/host-turn.ts";
import { type Opening, openTurn, rootOf } from "../turn/opening.ts";
import { type Agent, Turn } from "../turn/turn.ts";
import { type AgentCommand, hostOf, type RunFlags } from "./agent-command.ts";
import { capabilitiesOf, preconnectOf } from "./arguments.ts";
import { isServiceDown } from "./service-down.ts";
import { runToEnd } from "./signals.ts";
import { complain, complainOfStore, describeTiming } from "./terminal.ts";
import { type TurnInputs, withConfig, withTurnInputs } from "./turn-command.ts";

const PLACEHOLDER = "{mcp-config}";

type End = number | NodeJS.Signals;

/** Runs an agent that talks MCP to this process. `alone` runs it as it is. */
export async function runServed(line: AgentCommand, values: RunFlags, alone: () => Promise<End>): Promise<End> {
  const { kind, command, flags, operands } = line;
  const preconnect = preconnectOf(values);
  const served = await withTurnInputs(
    values,
    kind,
    async ({ signal: _, onProgress: __, ...inputs }): Promise<Served | undefined> => {
      if (kind === "any")
        return serveAny(
          await openTurn({ ...withConfig(inputs), preconnect, unattended: true }),
          capabilitiesOf(values.capabilities),
        );
      const hosted = await hostedFor(line, values, { ...inputs, preconnect });
      const { config } = hosted.surroundings;
      const isNeeded =
        inputs.config !== undefined ||
        hosted.loadsOnlyOurs ||
        config.servers.some((each) => hasPolicy(each) || each.plan.disabled);
      return !isNeeded && config.servers.length > 0 && (await isServiceDown())
        ? undefined
        : serveHost(hosted, hosted.surroundings);
    },
  );
  if (!served) return alone();

  const { TOOL_STORE_API_KEY: _, ...env } = { ...process.env, ...served.env };
  const filled = (arg: string): string =>
    kind === "any" ? arg.replaceAll(PLACEHOLDER, () => env.TOOL_STORE_MCP_CONFIG ?? "") : arg;
  const end = await runToEnd(command, [...flags.map(filled), ...served.args, ...operands.map(filled)], env, [
    served.folder,
  ]);
  await served.finish();
  complainOfStore(served.storeErrors);
  for (const server of served.report) {
    if (server.status !== "ready" && server.reason !== "disabled") complain(`${server.name}: ${server.message}`);
    else if (server.status === "ready" && values.verbose)
      complain(
        `${server.name}: served with ${server.tools} tool${server.tools === 1 ? "" : "s"}; ${describeTiming(server)}`,
      );
  }
  return end;
}

export function warmServed(line: AgentCommand, values: RunFlags): Promise<ToolStoreError[]> {
  return withTurnInputs(values, line.kind, async (inputs) => {
    const clientCapabilities = capabilitiesOf(values.capabilities) ?? {};
    const { surroundings, agent } =
      line.kind === "any"
        ? {
            surroundings: await openTurn(withConfig(inputs)),
            agent: { clientCapabilities, roots: clientCapabilities.roots ? [rootOf(process.cwd())] : undefined },
          }
        : await hostedFor(line, values, inputs);
    const opening: Opening = { ...surroundings, options: { ...surroundings.options, unattended: true } };
    const turn = new Turn(opening, { ...agent, mode: "ahead", isWarming: true, keepsDigits: true } satisfies Agent);
    await turn.plan();
    await turn.finish(opening.deadline.leftMs());
    for (const { name, state } of turn.servers)
      if (state.status === "unavailable") complain(`${name}: ${state.error.message}`);
    return turn.storeErrors;
  });
}

/** Reports which servers are left to the host, and throws where that would drop the policy or the lock. */
async function hostedFor(
  line: AgentCommand,
  { verbose }: RunFlags,
  inputs: Omit<TurnInputs, "signal"> & { preconnect?: boolean },
): Promise<Hosted & { surroundings: Opening }> {
  const { host, whyAllLeft } = await hostOf(line);
  const hosted = await readHost(host, line.flags, inputs, whyAllLeft);
  if (hosted.refusal) throw new Error(`The tool policy cannot be held, so the turn is refused: ${hosted.refusal}.`);
  const isInteractive = hosted.found?.whyAllLeft === INTERACTIVE;
  for (const { name, reason } of isInteractive && !verbose ? [] : hosted.left)
    complain(`${name}: left to ${host.name}, because of ${reason}.`);
  return { ...hosted, surroundings: { ...hosted.surroundings, options: { ...inputs, config: {}, unattended: true } } };
}
