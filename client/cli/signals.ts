import { type ChildProcess, spawn } from "node:child_process";
import { isatty } from "node:tty";
import { complain } from "./terminal.ts";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const;
/** To start a process holds this one up for some milliseconds, which the plan's request should not wait for. */
const WATCH_AFTER_MS = 100;
/** The child may write a last note as it ends, so the files are removed again a moment later. */
const WATCH = `read line || { kill "$0"; for pause in 0 2; do sleep $pause; rm -rf -- "$@"; done; }`;

/** Returns the function that stops listening. */
function onSignals(handler: (signal: NodeJS.Signals) => void): () => void {
  for (const signal of SIGNALS) process.on(signal, handler);
  return () => {
    for (const signal of SIGNALS) process.off(signal, handler);
  };
}

/**
 * SIGKILL cannot be passed on. So a shell waits on a pipe of ours, and if that closes while the child runs, it ends the
 * child and removes the `leftovers`. Where there is no shell, nothing watches.
 */
function endWithUs(child: ChildProcess, leftovers: string[]): void {
  const watch = (): void => {
    const watcher = spawn("/bin/sh", ["-c", WATCH, String(child.pid), ...leftovers], {
      detached: true,
      env: { PATH: "/usr/bin:/bin" },
      stdio: ["pipe", "ignore", "ignore"],
    });
    watcher.on("error", () => {}).unref();
    watcher.stdin.on("error", () => {});
    child.on("exit", () => watcher.stdin.end("\n"));
  };
  if (child.pid === undefined) return;
  const timer = setTimeout(watch, WATCH_AFTER_MS);
  child.on("exit", () => clearTimeout(timer));
}

/** Ends this process as the signal would have, so that its parent can tell. */
export async function dieBy(signal: NodeJS.Signals): Promise<number> {
  const { constants } = await import("node:os");
  // Node ignores the first, and opens its inspector on the second.
  if (signal !== "SIGPIPE" && signal !== "SIGUSR1") process.kill(process.pid, signal);
  return 128 + constants.signals[signal];
}

/** Runs `work`; a signal calls it off, lets it end its child processes, and only then takes effect. */
export async function untilSignalled<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const control = new AbortController();
  const stopListening = onSignals((signal) => control.abort(signal));
  try {
    return await work(control.signal);
  } finally {
    stopListening();
    if (control.signal.aborted) process.exit(await dieBy(control.signal.reason as NodeJS.Signals));
  }
}

/** Runs the command on our terminal, and passes signals on. `leftovers` are removed if this process is killed. */
export function runToEnd(
  command: string,
  args: string[],
  env: NodeJS.ProcessEnv,
  leftovers: string[],
): Promise<number | NodeJS.Signals> {
  // Before the child is there, or a signal could end this process and leave it behind.
  const stopListening = onSignals((signal) => {
    // A terminal sends these two to the child as well, and Pi takes a second Ctrl-C for "quit".
    if (!isatty(0) || (signal !== "SIGINT" && signal !== "SIGQUIT")) child.kill(signal);
  });
  const child = spawn(command, args, { env, stdio: "inherit" });
  endWithUs(child, leftovers);
  return new Promise<number | NodeJS.Signals>((done) => {
    child.on("exit", (code, signal) => done(signal ?? code ?? 1));
    child.on("error", ({ code }: NodeJS.ErrnoException) => {
      complain(`${command} cannot be started (${code}).`);
      done(code === "ENOENT" ? 127 : 126);
    });
  }).finally(stopListening);
}
