import { spawn } from "node:child_process";
import { isatty } from "node:tty";
import { prepareTurn } from "../pi/prepare-turn.ts";
import { parse, TURN_OPTIONS, UsageError } from "./arguments.ts";
import { impliedBy } from "./pi-flags.ts";
import { dieBy, onSignals } from "./signals.ts";
import { complain } from "./terminal.ts";
import { withTurnInputs } from "./turn-command.ts";

const OPTIONS = {
  ...TURN_OPTIONS,
  "agent-dir": { type: "string" },
  adapter: { type: "string" },
  builtin: { type: "boolean" },
  preconnect: { type: "boolean" },
  verbose: { type: "boolean" },
} as const;

/** Stdout is the command's alone. */
export async function runCommand(args: string[]): Promise<number> {
  const [own, [, command, ...given]] = splitAtDashes(args);
  if (command === undefined) throw new UsageError('Give the command after "--", as in: run ... -- pi -p "hi"');
  const { values } = parse(own, OPTIONS);
  if (values.adapter !== undefined && values.builtin) throw new UsageError("Choose --adapter or --builtin, not both.");
  const [flags, operands] = splitAtDashes(given);
  const implied = impliedBy(flags);
  const { adapter, builtin } = values.adapter !== undefined || values.builtin ? values : implied;

  const turn = await withTurnInputs(values, (inputs) =>
    prepareTurn({
      ...inputs,
      ...implied,
      adapter,
      builtin,
      agentDir: values["agent-dir"],
      preconnect: values.preconnect,
      unattended: values.unattended ?? implied.unattended,
    }),
  );
  for (const error of turn.storeErrors.splice(0)) complain(`${error.message} Went on without it.`);
  for (const server of turn.report) {
    if (server.status === "seeded") {
      if (values.verbose) complain(`${server.name}: seeded with ${server.tools} tool${server.tools === 1 ? "" : "s"}`);
    } else if (server.reason !== "disabled") {
      complain(
        `${server.name}: ${server.status.replaceAll("_", " ").replace("pi", "Pi")} (${server.reason}). ${server.message}`,
      );
    }
  }

  const end = await runToEnd(command, [...flags, ...turn.args, ...operands], turn.env);
  for (const name of await turn.finish())
    complain(`${name}: its listing has changed, so the next turn lists it again.`);
  for (const error of turn.storeErrors) complain(error.message);
  return typeof end === "number" ? end : dieBy(end);
}

function runToEnd(command: string, args: string[], env: NodeJS.ProcessEnv): Promise<number | NodeJS.Signals> {
  const child = spawn(command, args, { env, stdio: "inherit" });
  const stopListening = onSignals((signal) => {
    // A terminal sends these two to the child as well, and Pi takes a second Ctrl-C for "quit".
    if (!isatty(0) || (signal !== "SIGINT" && signal !== "SIGQUIT")) child.kill(signal);
  });
  return new Promise<number | NodeJS.Signals>((done) => {
    child.on("exit", (code, signal) => done(signal ?? code ?? 1));
    child.on("error", ({ code }: NodeJS.ErrnoException) => {
      complain(`${command} cannot be started (${code}).`);
      done(code === "ENOENT" ? 127 : 126);
    });
  }).finally(stopListening);
}

/** The second part begins with the `--`, if there is one. */
function splitAtDashes(args: string[]): [string[], string[]] {
  const at = args.indexOf("--");
  return at < 0 ? [args, []] : [args.slice(0, at), args.slice(at)];
}
