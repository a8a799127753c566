import { visibleJson } from "../../core/text/visible.ts";
import { AgentTurn } from "../agent/agent-turn.ts";
import { PLAIN } from "../config/dialect.ts";
import { writeStderr } from "../files/stderr.ts";
import { Flow } from "../files/valve.ts";
import { END_WAIT_MS } from "../turn/deadline.ts";
import { openTurn, rootOf } from "../turn/opening.ts";
import { PRECONNECT_OPTIONS, parse, preconnectOf, required, TURN_OPTIONS } from "./arguments.ts";
import { serveStdio } from "./serve-stdio.ts";
import { complain, complainOfStore, describeTiming } from "./terminal.ts";
import { withConfig, withTurnInputs } from "./turn-command.ts";

const { unattended: _, ...COMMON } = TURN_OPTIONS;
const OPTIONS = {
  ...COMMON,
  server: { type: "string" },
  ...PRECONNECT_OPTIONS,
  verbose: { type: "boolean" },
} as const;

/** One server of the configuration, on stdio. It ends with its stdin, and ends its processes. */
export async function connectCommand(args: string[]): Promise<number> {
  const { values } = parse(args, OPTIONS);
  const preconnect = preconnectOf(values);

  return withTurnInputs(values, "connect", async ({ signal, onProgress: _, ...inputs }) => {
    // The agent has given us the environment that it gives any command.
    const dialect = { ...PLAIN, inheritsEnv: "unless_declined" } as const;
    const opening = await openTurn({ ...withConfig(inputs), preconnect, unattended: true }, dialect);
    if (values.server === undefined)
      return adviseEntries(
        opening.config.servers.map(({ name }) => name),
        args,
      );
    const name = required(values.server, "--server");
    const servers = opening.config.servers.filter((server) => server.name === name);
    const traits = { isPartial: true, keepsDigits: true, roots: [rootOf(process.cwd())] };
    const turn = new AgentTurn({ ...opening, config: { ...opening.config, servers } }, traits);
    let isTold = false;
    const tell = (): void => {
      complainOfStore(turn.storeErrors);
      for (const server of isTold ? [] : turn.report) {
        if (server.status === "unavailable") complain(`${server.name}: ${server.message}`);
        if (values.verbose) complain(`${server.name}: ${describeTiming(server)}`);
        isTold = true;
      }
    };
    try {
      const transport = turn.transport(name);
      // A server that is missing or switched off makes this throw the reason.
      const refusal =
        servers.length === 0 || turn.report.length > 0 ? async () => void turn.upstreamOf(name) : undefined;
      if (refusal) transport.send = refusal;
      await serveStdio(transport, turn.flows.get(name) ?? new Flow(), tell, signal, inputs.deadlineMs);
      await refusal?.();
    } finally {
      await turn.close(END_WAIT_MS.listings);
      tell();
    }
    return 0;
  });
}

/** To join servers would rename their tools, and the agent's own rules would stop matching them. */
function adviseEntries(names: string[], args: string[]): number {
  const entries = names.map((name) => [
    name,
    { command: "mcp-tool-store", args: ["connect", "--server", name, ...args] },
  ]);
  complain(
    'connect serves one server, which --server names. Put these entries in place of this one, or see "run --help":',
  );
  writeStderr(`${visibleJson({ mcpServers: Object.fromEntries(entries) })}\n`);
  return 2;
}
