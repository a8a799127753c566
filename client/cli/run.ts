import { spawn } from "node:child_process";
import { isatty } from "node:tty";
import { LEAST_PI } from "../pi/builtin/internals.ts";
import { isAtLeast, isPi, versionOfPi } from "../pi/find/find-pi.ts";
import { type PreparedTurn, prepare, type StartedTurn, startTurn, warmTurn } from "../pi/launch.ts";
import { filesOfTurn } from "../pi/seed/agent-dir.ts";
import type { PrepareOptions } from "../pi/seed/options.ts";
import type { ServerReport } from "../pi/seed/report.ts";
import { PRECONNECT_OPTIONS, parse, preconnectOf, splitAtDashes, TURN_OPTIONS, UsageError } from "./arguments.ts";
import { impliedBy, withOurArguments } from "./pi-flags.ts";
import { dieBy, endWithUs, onSignals } from "./signals.ts";
import { complain, complainOfLock, describeTiming } from "./terminal.ts";
import { withTurnInputs } from "./turn-command.ts";

const OPTIONS = {
  ...TURN_OPTIONS,
  ...PRECONNECT_OPTIONS,
  "agent-dir": { type: "string" },
  adapter: { type: "string" },
  builtin: { type: "boolean" },
  verbose: { type: "boolean" },
} as const;

interface RunArguments {
  values: ReturnType<typeof parse<typeof OPTIONS>>["values"];
  options: Omit<PrepareOptions, "store" | "sessionId" | "config">;
  command: string;
  /** The command's own, up to its `--` and from there on. */
  flags: string[];
  operands: string[];
}

/** `run`'s arguments, which `warm` takes too. */
function readArguments(args: string[], needsCommand: boolean): RunArguments {
  const [own, [, command, ...given]] = splitAtDashes(args);
  if (command === undefined && needsCommand)
    throw new UsageError('Give the command after "--", as in: run ... -- pi -p "hi"');
  const { values } = parse(own, OPTIONS);
  if (values.adapter !== undefined && values.builtin) throw new UsageError("Choose --adapter or --builtin, not both.");
  const [flags, operands] = splitAtDashes(given);
  const implied = impliedBy(flags, values.builtin === true);
  const { adapter, builtin } = values.adapter !== undefined || values.builtin ? values : implied;
  const unattended = values.unattended ?? implied.unattended;
  const options = {
    ...implied,
    adapter,
    builtin,
    agentDir: implied.agentDir ?? values["agent-dir"],
    preconnect: preconnectOf(values),
    unattended,
  };
  return { values, options, command: command ?? "", flags, operands };
}

export async function warmCommand(args: string[]): Promise<number> {
  const { values, options } = readArguments(args, false);
  const { report, storeErrors } = await withTurnInputs(values, (inputs) => warmTurn({ ...inputs, ...options }));
  for (const { message } of storeErrors) complain(`${message} The next turn may be cold.`);
  for (const server of report) if (isWorthTelling(server, values.verbose)) complain(lineFor(server, values.verbose));
  return storeErrors.length > 0 ? 1 : 0;
}

/** Stdout is the command's alone. */
export async function runCommand(args: string[]): Promise<number> {
  const { values, options, command, flags, operands } = readArguments(args, true);
  const isBeside = isPi(command, flags);
  // A Pi that cannot be seeded would start its own copy of a command beside ours.
  const startEarly = isBeside && isAtLeast(versionOfPi(command, flags, process.env.PATH), LEAST_PI);
  // Pi's interactive screen is not to be written over.
  const later: Parameters<typeof complainOfLock>[] = [];
  const quiet = options.piMode === "tui" && { onWithheld: (...news: (typeof later)[number]) => later.push(news) };
  const turn = await withTurnInputs<PreparedTurn | StartedTurn>(values, (inputs) =>
    isBeside
      ? startTurn({ ...inputs, ...options, ...quiet, startEarly })
      : prepare({ ...inputs, ...options, ...quiet }, true),
  );
  const told = new Set<string>();
  const tell = (isOver: boolean): void => {
    for (const error of turn.storeErrors.splice(0)) complain(`${error.message} Went on without it.`);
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
  else if (options.piMode !== "tui")
    turn.ready.then(
      () => tell(false),
      () => {},
    );
  const end = await runToEnd(command, [...withOurArguments(flags, turn.args, isBeside), ...operands], turn.env);
  const wrong = await turn.finish();
  tell(true);
  for (const news of later) complainOfLock(...news);
  for (const name of wrong) complain(`${name}: its listing has changed, so the next turn lists it again.`);
  return typeof end === "number" ? end : dieBy(end);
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

function runToEnd(command: string, args: string[], env: NodeJS.ProcessEnv): Promise<number | NodeJS.Signals> {
  // Before the child is there, or a signal could end this process and leave it behind.
  const stopListening = onSignals((signal) => {
    // A terminal sends these two to the child as well, and Pi takes a second Ctrl-C for "quit".
    if (!isatty(0) || (signal !== "SIGINT" && signal !== "SIGQUIT")) child.kill(signal);
  });
  const child = spawn(command, args, { env, stdio: "inherit" });
  endWithUs(child, filesOfTurn(env));
  return new Promise<number | NodeJS.Signals>((done) => {
    child.on("exit", (code, signal) => done(signal ?? code ?? 1));
    child.on("error", ({ code }: NodeJS.ErrnoException) => {
      complain(`${command} cannot be started (${code}).`);
      done(code === "ENOENT" ? 127 : 126);
    });
  }).finally(stopListening);
}
