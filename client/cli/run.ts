import { hasPolicyField } from "../config/plan-fields.ts";
import { holdsPrompt } from "../pi/builtin/internals.ts";
import { findPi } from "../pi/find/find-adapter.ts";
import { isPi, isSubcommand } from "../pi/find/find-pi.ts";
import { ownFiles } from "../pi/find/own-config.ts";
import { type AgentCommand, hostOf, type RunFlags, readRunArguments } from "./agent-command.ts";
import { UsageError } from "./arguments.ts";
import { piOptionsOf } from "./pi-flags.ts";
import { isServiceDown } from "./service-down.ts";
import { dieBy, runToEnd } from "./signals.ts";
import { complain } from "./terminal.ts";
import { isLocked, isPersonal } from "./turn-command.ts";

/** Stdout is the command's alone. */
export async function runCommand(args: string[]): Promise<number> {
  const line = readRunArguments(args);
  const { kind, command, flags, operands, values } = line;
  if (!command) throw new UsageError('Give the command after "--", as in: run -- claude -p "hi"');
  const runsNoModel =
    kind === "pi"
      ? isPi(command, flags) && isSubcommand(flags, command)
      : kind !== "any" && (await hostOf(line)).host.runsNoModel(flags);
  const { TOOL_STORE_API_KEY: _, ...env } = process.env;
  if (values["agent-dir"] !== undefined) env.PI_CODING_AGENT_DIR = values["agent-dir"];
  const alone = (): Promise<number | NodeJS.Signals> => runToEnd(command, [...flags, ...operands], env, []);
  const end = await (runsNoModel || (kind === "pi" && (await piNeedsNothing(line, values)))
    ? alone()
    : kind === "pi"
      ? (await import("./run-pi.ts")).runPi(line, values)
      : (await import("./run-served.ts")).runServed(line, values, alone));
  return typeof end === "number" ? end : dieBy(end);
}

export async function warmCommand(args: string[]): Promise<number> {
  const line = readRunArguments(args);
  const warm = line.kind === "pi" ? (await import("./run-pi.ts")).warmPi : (await import("./run-served.ts")).warmServed;
  const storeErrors = await warm(line, line.values);
  for (const { message } of storeErrors) complain(`${message} The next turn may be cold.`);
  return storeErrors.length > 0 ? 1 : 0;
}

/** With its own files and no policy, Pi is just started where we cannot make it faster. */
async function piNeedsNothing({ flags }: AgentCommand, values: RunFlags): Promise<boolean> {
  if (values.config !== undefined || isLocked(values)) return false;
  const options = piOptionsOf(values, flags);
  const { places, adapterDir } = findPi(options);
  const files = await ownFiles(places, adapterDir, options.mcpConfig);
  const entries = files.flatMap(({ servers }) => Object.values(servers));
  if ([...files.map(({ document }) => document), ...entries].some(hasPolicyField)) return false;
  // The adapter has a cache of its own, and built-in MCP waits only for a server whose tools it declares directly.
  if (isPersonal(values) && (adapterDir !== undefined || options.noMcp || !entries.some(holdsPrompt))) {
    if (values.verbose) complain("Pi starts as fast by itself here, so it is left alone.");
    return true;
  }
  return isServiceDown();
}
