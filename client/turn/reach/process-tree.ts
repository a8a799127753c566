import { type ChildProcessByStdio, spawn, spawnSync } from "node:child_process";
import type { Readable, Writable } from "node:stream";
import { settleWithin } from "../../../core/time/settle-within.ts";
import { attempt } from "../../files/private-files.ts";
import { processIds, readProcessFile } from "../../files/processes.ts";

const STDIN_GRACE_MS = 300;
const GRACE_MS = 150;
const running = new Set<ProcessTree>();

function killAll(): void {
  for (const tree of running) tree.signal("SIGKILL");
}

/** A signal that nobody else listens for ends this process with no `exit` event. It still does, after the trees. */
function onSignal(signal: NodeJS.Signals): void {
  if (process.listenerCount(signal) > 1) return;
  killAll();
  process.off(signal, onSignal).kill(process.pid, signal);
}

function guard(how: "prependListener" | "off"): void {
  process[how]("exit", killAll);
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"] as const) process[how](signal, onSignal);
}

interface Options {
  env: NodeJS.ProcessEnv;
  cwd: string;
  shell?: boolean;
  /** Without this its stderr is dropped unread: servers log their tokens there. */
  onStderr?(text: string): void;
}

/** A child process in a group of its own, which can be ended together with all that it starts. */
export class ProcessTree {
  readonly child: ChildProcessByStdio<Writable, Readable, Readable>;
  readonly #exited: Promise<unknown>;
  readonly #descendants = new Set<number>();
  #ended: Promise<void> | undefined;

  constructor(command: string, args: string[], { onStderr, ...options }: Options) {
    this.child = spawn(command, args, { ...options, detached: process.platform !== "win32" });
    this.child.stderr.setEncoding("utf8").on("data", onStderr ?? (() => {}));
    // A grandchild that holds the pipe open must not hide that the child has gone.
    this.child.on("exit", () => setTimeout(() => this.child.stderr.destroy(), 20).unref());
    this.#exited = new Promise((resolve) => this.child.on("exit", resolve).on("error", resolve));
    this.child.stdin.on("error", () => {});
    if (running.add(this).size === 1) guard("prependListener");
  }

  end(): Promise<void> {
    this.#ended ??= (async () => {
      if (this.child.pid !== undefined) this.#findDescendants(this.child.pid);
      // The end of its stdin is how a server is asked to stop, and some clean up only then.
      this.child.stdin.end();
      await settleWithin(this.#exited, STDIN_GRACE_MS);
      this.signal("SIGTERM");
      await settleWithin(this.#exited, GRACE_MS);
      // Also when the child has gone: a grandchild may have ignored the first signal.
      this.signal("SIGKILL");
      await settleWithin(this.#exited, GRACE_MS);
      this.child.stdout.destroy();
      this.child.stderr.destroy();
      running.delete(this);
      if (running.size === 0) guard("off");
    })();
    return this.#ended;
  }

  signal(signal: NodeJS.Signals): void {
    const { pid } = this.child;
    if (pid === undefined) return;
    if (process.platform === "win32") return void spawnSync("taskkill", ["/pid", String(pid), "/t", "/f"]);
    this.#findDescendants(pid);
    for (const target of [-pid, ...this.#descendants]) attempt(() => process.kill(target, signal));
  }

  /** For those that left the group. They are found through their parents, so before anything is ended. */
  #findDescendants(root: number): void {
    const table = processTable();
    for (let known = -1; known !== this.#descendants.size; ) {
      known = this.#descendants.size;
      for (const { pid, parent, session } of table) {
        if (session === root || this.#descendants.has(parent)) this.#descendants.add(pid);
      }
    }
  }
}

/** Empty where there is no `/proc`; the group is then all that can be reached. */
function processTable(): { pid: number; parent: number; session: number }[] {
  return processIds().map((pid) => {
    const stat = readProcessFile(pid, "stat");
    const [, parent, , session] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return { pid, parent: Number(parent), session: Number(session) };
  });
}

/** What a shell command prints; empty if it fails or takes too long. */
export async function outputOf(
  command: string,
  options: Options,
  timeoutMs: number,
  signal?: AbortSignal,
): Promise<string> {
  const tree = attempt(() => new ProcessTree(command, [], { ...options, shell: true }));
  if (!tree) return "";
  const end = (): Promise<void> => tree.end();
  signal?.addEventListener("abort", end);
  let output = "";
  tree.child.stdin.end();
  tree.child.stdout.setEncoding("utf8").on("data", (text: string) => {
    if (output.length < 2 ** 20) output += text;
  });
  const code = await settleWithin(new Promise((resolve) => tree.child.on("close", resolve)), timeoutMs);
  signal?.removeEventListener("abort", end);
  await end();
  return code === 0 ? output : "";
}
