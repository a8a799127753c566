import { basename } from "node:path";
import { isatty } from "node:tty";
import { isAtLeast } from "../command-line.ts";
import type { ToolStoreError } from "../errors.ts";
import { LEAST_PI } from "../pi/builtin/internals.ts";
import { isPi, versionOf } from "../pi/find/find-pi.ts";
import { type PreparedTurn, prepare, type StartedTurn, startTurn, warmTurn } from "../pi/launch.ts";
import { SEED_VARIABLE } from "../pi/protocol.ts";
import { filesOfTurn, wasSeedRead } from "../pi/seed/agent-dir.ts";
import type { ServerReport } from "../pi/seed/report.ts";
import { type AgentCommand, cannotSeed, type RunFlags } from "./agent-command.ts";
import { configForPi, piOptionsOf, withOurArguments } from "./pi-flags.ts";
import { runToEnd } from "./signals.ts";
import { complain, complainOfLock, complainOfStore, describeTiming } from "./terminal.ts";
import { withTurnInputs } from "./turn-command.ts";

export async function warmPi({ flags }: AgentCommand, values: RunFlags): Promise<ToolStoreError[]> {
  const options = piOptionsOf(values, flags);
  const { report, storeErrors } = await withTurnInputs(values, "pi", async (inputs) =>
    warmTurn({ ...inputs, ...options, config: await configForPi(inputs.config, options) }),
  );
  for (const server of report) if (isWorthTelling(server, values.verbose)) complain(lineFor(server, values.verbose));
  return storeErrors;
}

export async function runPi(
  { command, flags, operands }: AgentCommand,
  values: RunFlags,
): Promise<number | NodeJS.Signals> {
  const [options, isBeside] = [piOptionsOf(values, flags), isPi(command, flags)];
  // A Pi that cannot be seeded would start its own copy of a command beside ours.
  const startEarly = isBeside && isAtLeast(versionOf(command, flags, process.env.PATH), LEAST_PI);
  // Pi's interactive screen is not to be written over.
  const later: Parameters<typeof complainOfLock>[] = [];
  const quiet = options.piMode === "tui" && { onWithheld: (...news: (typeof later)[number]) => later.push(news) };
  const turn = await withTurnInputs<PreparedTurn | StartedTurn>(values, "pi", async (inputs) => {
    const all = { ...inputs, ...options, ...quiet, config: await configForPi(inputs.config, options) };
    return isBeside ? startTurn({ ...all, startEarly }) : prepare(all, true);
  });
  const told = new Set<string>();
  const tell = (isOver: boolean): void => {
    complainOfStore(turn.storeErrors);
    for (const server of turn.report) {
      const isPis = server.status === "left_to_pi" && server.reason === "cold";
      // How long Pi took over a server is known only later.
      const news = `${server.status} ${server.name}`;
      if (told.has(news) || (isPis && !isOver)) continue;
      told.add(news);
      if (isWorthTelling(server, values.verbose)) complain(lineFor(server, values.verbose));
    }
  };

  if (!("ready" in turn)) tell(false);
  else if (!quiet)
    turn.ready.then(
      () => tell(false),
      () => {},
    );
  const args = [...withOurArguments(flags, turn.args, isBeside), ...operands];
  const end = await runToEnd(command, args, turn.env, filesOfTurn(turn.env));
  const seed = turn.env[SEED_VARIABLE];
  // With no arguments and no terminal, a command can have had no prompt.
  const mayBeAgent = !isBeside && values.as === undefined && (flags.length > 0 || isatty(0));
  if (mayBeAgent && seed && !wasSeedRead(seed))
    complain(`The command was taken for a sandbox around Pi, and no Pi has started. ${cannotSeed(basename(command))}`);
  const wrong = await turn.finish();
  tell(true);
  for (const news of later) complainOfLock(...news);
  for (const name of wrong) complain(`${name}: its listing has changed, so the next turn lists it again.`);
  return end;
}

function isWorthTelling(server: ServerReport, isVerbose = false): boolean {
  const isNormal = server.status === "seeded" || server.reason === "cold" || server.reason === "mcp_off";
  return isNormal ? isVerbose : server.reason !== "disabled";
}

function lineFor(server: ServerReport, isVerbose = false): string {
  const { name } = server;
  if (server.status === "seeded") {
    return `${name}: seeded with ${server.tools} tool${server.tools === 1 ? "" : "s"}; ${describeTiming(server)}`;
  }
  if (server.reason === "cold") return `${name}: listed by Pi's own connection; ${describeTiming(server)}`;
  const status = server.status === "left_to_pi" ? "left to Pi" : "switched off";
  const timing = isVerbose && server.coldReason ? ` It was ${describeTiming(server)}.` : "";
  return `${name}: ${status} (${server.reason}). ${server.message}${timing}`;
}
