import { subscribe } from "node:diagnostics_channel";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { needsGuard, POLICY_VARIABLE, SERVER_VARIABLE, type Seed } from "../protocol.ts";

interface Child {
  spawn(options: { envPairs?: string[] }): unknown;
}

/**
 * Has every Pi that this one starts, however indirectly, load the extension too. A child inherits only the environment, and
 * the one variable of Pi's that could carry an extension would also move its sign-ins, settings and their locks.
 */
export function followIntoChildren(seed: Seed): void {
  const { env } = process;
  const { entry, preload } = seed.extension;
  if (needsGuard(seed)) env[POLICY_VARIABLE] = "1";
  // The package's own file outlasts the turn, as a process that the agent leaves running may. A sandbox has only the copy.
  const option = `--require ${JSON.stringify(existsSync(preload) ? preload : join(dirname(entry), "preload.cjs"))}`;
  const before = env.NODE_OPTIONS;
  if (!before?.includes(option)) env.NODE_OPTIONS = before ? `${before} ${option}` : option;

  // An MCP server gets the environment that it would get from Pi alone.
  const forServer = (pair: string): string[] => {
    if (pair === `NODE_OPTIONS=${option}` || pair === `${SERVER_VARIABLE}=1`) return [];
    return [pair.startsWith("NODE_OPTIONS=") ? pair.replace(` ${option}`, "") : pair];
  };
  subscribe("child_process", (message) => {
    const child = (message as { process: Child }).process;
    const spawn = child.spawn.bind(child);
    child.spawn = (options) => {
      const { envPairs } = options;
      return spawn(
        envPairs?.includes(`${SERVER_VARIABLE}=1`) ? { ...options, envPairs: envPairs.flatMap(forServer) } : options,
      );
    };
  });
}
