import { lstatSync } from "node:fs";
import { dirname, join } from "node:path";
import { OptionError } from "../check-options.ts";
import { ConfigError } from "../config/config-error.ts";
import { LockError } from "../config/lock-file.ts";
import { COMMON_OPTIONS, type CommonOptions, checkOptions } from "../turn/options.ts";
import { readConfigFile, required, scopeOf, storeFromEnv, UsageError, wholeNumber } from "./arguments.ts";
import { untilSignalled } from "./signals.ts";
import { complainOfLock, Progress } from "./terminal.ts";

interface TurnFlags {
  config?: string;
  lock?: string;
  "no-lock"?: boolean;
  session?: string;
  scope?: string[];
  "deadline-ms"?: string;
  optimistic?: boolean;
  "request-id"?: string;
}

type TurnInputs = Omit<CommonOptions, "signal"> & { signal: AbortSignal };

const FLAGS: Record<string, string> = {
  sessionId: "--session",
  scope: "--scope",
  requestId: "--request-id",
};

/** The lock that is named, or else the one beside the configuration. */
export function lockOf({ lock, config = "" }: Pick<TurnFlags, "lock" | "config">): string {
  return lock === undefined ? join(dirname(config), "mcp.lock.json") : required(lock, "--lock");
}

/** A fault of a file's, with that file's name. */
export function inFile(error: unknown, config: string, lock: string | undefined): unknown {
  if (error instanceof LockError) return new Error(`${lock}: ${error.place}: ${error.complaint}`);
  return error instanceof ConfigError ? new Error(`${config}: ${error.message}`) : error;
}

/** What the commands do alike around a turn: the flags, progress, signals, and the file's name in its errors. */
export function withTurnInputs<T>(flags: TurnFlags, work: (inputs: TurnInputs) => Promise<T>): Promise<T> {
  const file = required(flags.config, "--config");
  if (flags["no-lock"] && flags.lock !== undefined) throw new UsageError("Choose --lock or --no-lock, not both.");
  // A link that leads nowhere is a lock that cannot be read, and never no lock.
  const isLocked =
    flags.lock !== undefined || (!flags["no-lock"] && lstatSync(lockOf(flags), { throwIfNoEntry: false }));
  const inputs = {
    sessionId: required(flags.session, "--session"),
    scope: scopeOf(flags.scope),
    deadlineMs: wholeNumber(flags["deadline-ms"], "--deadline-ms"),
    optimistic: flags.optimistic,
    traceparent: process.env.TRACEPARENT,
    requestId: flags["request-id"],
    store: storeFromEnv(),
    config: readConfigFile(file),
    lock: isLocked ? readConfigFile(lockOf(flags)) : undefined,
    onWithheld: complainOfLock,
  };
  return untilSignalled(async (signal) => {
    const progress = new Progress();
    try {
      checkOptions(inputs, COMMON_OPTIONS);
      return await work({ ...inputs, signal, onProgress: progress.update });
    } catch (error) {
      if (error instanceof OptionError) throw new UsageError(`${FLAGS[error.option]} ${error.complaint}`);
      throw inFile(error, file, lockOf(flags));
    } finally {
      progress.stop();
    }
  });
}
