import { basename, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { type Dialect, PLAIN } from "../config/dialect.ts";
import { type Lock, readLock } from "../config/lock-file.ts";
import { type Config, readConfig } from "../config/read-config.ts";
import { withRestrictions } from "../config/restrictions.ts";
import type { Context } from "../config/variables.ts";
import { defaultCacheDir } from "../files/private-files.ts";
import { Deadline } from "./deadline.ts";
import { type CommonOptions, type CredentialOptions, PERSONAL } from "./options.ts";

/** What it takes to reach a configuration's servers, with or without a session. */
export interface Surroundings {
  options: Pick<
    CommonOptions,
    "config" | "lock" | "env" | "cwd" | "deadlineMs" | "cacheDir" | "optimistic" | typeof PERSONAL
  > &
    CredentialOptions;
  deadline: Deadline;
  /** The context's environment is the agent's, and never has the store's key. */
  context: Context;
  config: Config;
  lock: Lock | undefined;
  /** Without one, nothing is kept on disk. */
  cacheDir: string | undefined;
}

/** All that a turn knows before it asks the service. */
export interface Opening extends Surroundings {
  options: CommonOptions & CredentialOptions;
}

/** Follows `checkOptions` on every way into a turn. Throws for a configuration or a lock that cannot be parsed. */
export async function openTurn(options: Opening["options"], dialect: Dialect = PLAIN): Promise<Opening> {
  return { ...(await surroundingsOf(options, dialect)), options };
}

export async function surroundingsOf(
  options: Surroundings["options"],
  dialect: Dialect = PLAIN,
): Promise<Surroundings> {
  const deadline = new Deadline(options.deadlineMs);
  // Before the configuration is read, so that no entry can pass the key on by naming it.
  const { TOOL_STORE_API_KEY: _, ...env } = options.env ?? process.env;
  const context = { env, cwd: resolve(options.cwd ?? "."), dialect, keysEverything: options[PERSONAL] };
  const read = await readConfig(options.config, context);
  const config = dialect.isAnyClients ? withRestrictions(read, context) : read;
  const lock = options.lock === undefined ? undefined : await readLock(options.lock);
  const cacheDir = options.cacheDir ?? defaultCacheDir(env);
  return { options, deadline, context, config, lock, cacheDir };
}

/** A folder, as MCP names a root. */
export function rootOf(folder: string): { uri: string; name: string } {
  return { uri: pathToFileURL(folder).href, name: basename(folder) };
}
