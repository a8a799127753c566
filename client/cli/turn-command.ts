import { randomUUID } from "node:crypto";
import { lstatSync } from "node:fs";
import { hostname } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import { shortHash } from "../../core/text/hash.ts";
import { OptionError } from "../check-options.ts";
import { ConfigError } from "../config/config-error.ts";
import { foldersDownTo, projectRootOf } from "../config/folders.ts";
import { LockError } from "../config/lock-file.ts";
import { attempt, defaultCacheDir, readPrivate, writePrivate } from "../files/private-files.ts";
import { COMMON_OPTIONS, type CommonOptions, checkOptions, PERSONAL } from "../turn/options.ts";
import { readConfigFile, readLockFile, required, scopeOf, storeFromEnv, UsageError, wholeNumber } from "./arguments.ts";
import { untilSignalled } from "./signals.ts";
import { complainOfLock, Progress } from "./terminal.ts";

export interface TurnFlags {
  config?: string;
  lock?: string;
  "no-lock"?: boolean;
  session?: string;
  scope?: string[];
  "deadline-ms"?: string;
  optimistic?: boolean;
  "request-id"?: string;
}

/** Without `--config` it has no `config`. */
export type TurnInputs = Omit<CommonOptions, "signal" | "config"> & { signal: AbortSignal; config: Buffer | undefined };

const LOCK_NAME = "mcp.lock.json";

const FLAGS: Record<string, string> = {
  sessionId: "--session",
  scope: "--scope",
  requestId: "--request-id",
};

/** The lock that is named, or else the one beside the configuration, or else the project's. */
export function lockOf({ lock, config }: Pick<TurnFlags, "lock" | "config">): string {
  if (lock !== undefined) return required(lock, "--lock");
  return join(config === undefined ? folderOfProjectLock() : dirname(config), LOCK_NAME);
}

/** An agent in a subfolder still has the project's servers, so it must have the project's lock too. */
function folderOfProjectLock(): string {
  const cwd = process.cwd();
  const root = projectRootOf(cwd);
  const has = (folder: string, name: string): boolean =>
    attempt(() => lstatSync(join(folder, name), { throwIfNoEntry: false })) !== undefined;
  const folders = foldersDownTo(cwd).filter((folder) => folder.length >= root.length || has(folder, ".mcp.json"));
  return relative(cwd, folders.findLast((folder) => has(folder, LOCK_NAME)) ?? cwd);
}

export function isLocked(flags: TurnFlags): boolean {
  if (flags["no-lock"] && flags.lock !== undefined) throw new UsageError("Choose --lock or --no-lock, not both.");
  // A link that leads nowhere is a lock that cannot be read, and never no lock.
  return (
    flags.lock !== undefined || (!flags["no-lock"] && lstatSync(lockOf(flags), { throwIfNoEntry: false }) !== undefined)
  );
}

export function isPersonal({ session, scope }: TurnFlags): boolean {
  return (
    session === undefined && scope === undefined && !process.env.TOOL_STORE_SESSION && !process.env.TOOL_STORE_SCOPE
  );
}

/** A fault of a file's, with that file's name. */
export function inFile(error: unknown, config = "The agent's MCP configuration", lock?: string): unknown {
  if (error instanceof LockError) return new Error(`${lock}: ${error.place}: ${error.complaint}`);
  return error instanceof ConfigError ? new Error(`${config}: ${error.message}`) : error;
}

/**
 * What the commands do alike around a turn: the flags, progress, signals, and the file's name in its errors. `agent` keeps
 * apart the sessions that are made up here, since one agent's listings do not fit another.
 */
export function withTurnInputs<T>(
  flags: TurnFlags,
  agent: string,
  work: (inputs: TurnInputs) => Promise<T>,
): Promise<T> {
  const { TOOL_STORE_SESSION: session, TOOL_STORE_SCOPE: pairs } = process.env;
  const scope = isPersonal(flags)
    ? { person: personId(), folder: shortHash(process.cwd()) }
    : (scopeOf(flags.scope) ??
      scopeOf(pairs ? pairs.split(",").map((pair) => pair.trim()) : undefined, "TOOL_STORE_SCOPE"));
  const madeUp = `${agent}-${shortHash(scope, process.cwd(), flags.config && resolve(flags.config)).slice(0, 16)}`;
  const inputs = {
    sessionId: flags.session === undefined ? session || madeUp : required(flags.session, "--session"),
    scope,
    [PERSONAL]: isPersonal(flags),
    deadlineMs: wholeNumber(flags["deadline-ms"], "--deadline-ms"),
    optimistic: flags.optimistic,
    traceparent: process.env.TRACEPARENT,
    requestId: flags["request-id"],
    store: storeFromEnv(),
    config: flags.config === undefined ? undefined : readConfigFile(required(flags.config, "--config")),
    lock: isLocked(flags) ? readLockFile(lockOf(flags)) : undefined,
    onWithheld: complainOfLock,
  };
  return untilSignalled(async (signal) => {
    const progress = new Progress();
    try {
      checkOptions({ ...inputs, config: {} }, COMMON_OPTIONS);
      return await work({ ...inputs, signal, onProgress: progress.update });
    } catch (error) {
      if (error instanceof OptionError) throw new UsageError(`${FLAGS[error.option]} ${error.complaint}`);
      throw inFile(error, flags.config, lockOf(flags));
    } finally {
      progress.stop();
    }
  });
}

/** For a command that has no agent to take its servers from. */
export function withConfig<Inputs extends { config: Buffer | undefined }>({
  config,
  ...rest
}: Inputs): Omit<Inputs, "config"> & { config: Buffer } {
  if (!config) throw new UsageError("--config is required. See --help.");
  return { ...rest, config };
}

/** One user of one machine. Containers of one image may have the same name and user, so a random id is part of it. */
function personId(): string {
  const file = join(defaultCacheDir(process.env), "person");
  const id = readPrivate(file) ?? randomUUID();
  if (readPrivate(file) === undefined) attempt(() => writePrivate(file, id));
  return shortHash(id, hostname(), process.getuid?.());
}
