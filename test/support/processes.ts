import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { atEnd } from "./cleanup.ts";
import { until } from "./net.ts";
import { ROOT } from "./programs.ts";

export const cliOf = (clone) => join(clone, "dist/client/cli/main.cjs");
export const CLI = cliOf(ROOT);

/** With no setting or proxy of the developer's. */
export function bareEnv(more = {}) {
  return { PATH: process.env.PATH, ...more };
}

// Also where a script ends by an exception.
const children = new Set();
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
});

export function launch(program, args, options = {}) {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"], ...options });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name]?.setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  children.add(child.on("exit", () => children.delete(child)));
  const exited = once(child, "exit");
  const closed = once(child, "close");
  const kill = async (signal = "SIGKILL") => {
    child.kill(signal);
    const [code] = await exited;
    return code;
  };
  atEnd(kill);
  return { child, output, kill, done: closed.then(([code, signal]) => ({ code, signal, ...output })) };
}

/** Gives its stdout, or throws with all its output. */
export async function outputOf(program, args, options) {
  const { code, stdout, stderr } = await launch(program, args, options).done;
  if (code !== 0) throw new Error(`${program} ${args.join(" ")} ended with ${code}:\n${stdout}${stderr}`);
  return stdout;
}

export function cli(args, env = {}, { input, ...options } = {}) {
  const { child, done } = launch(process.execPath, [CLI, ...args], {
    env: bareEnv(env),
    ...(input && { stdio: "pipe" }),
    ...options,
  });
  child.stdin?.end(input);
  return done;
}

/** The built service, as a process of its own. Over a long run, its log is too large to keep. */
export async function serviceProcess(env = {}, { nodeArgs = [], keepsOutput = true, clone = ROOT } = {}) {
  const settings = bareEnv({ PORT: "0", ...env });
  const running = launch(process.execPath, [...nodeArgs, cliOf(clone), "serve"], { env: settings });
  const url = await listening(running);
  if (!keepsOutput) running.child.stdout.removeAllListeners("data");
  return { ...running, url };
}

/** The URL of a service that was launched, once it has one. */
export async function listening({ output, child }) {
  await until(() => output.stdout.includes('"listening"') || child.exitCode !== null);
  const url = /"url":"([^"]+)"/.exec(output.stdout)?.[1];
  if (!url) throw new Error(`The service did not start: ${output.stderr}`);
  return url;
}
