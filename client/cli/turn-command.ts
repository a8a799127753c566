import { ConfigError } from "../config/config-error.ts";
import type { ToolStoreClient } from "../tool-store-client.ts";
import { readConfigFile, requestIdOf, required, scopeOf, storeFromEnv, wholeNumber } from "./arguments.ts";
import { untilSignalled } from "./signals.ts";
import { Progress } from "./terminal.ts";

interface TurnFlags {
  config?: string;
  session?: string;
  scope?: string[];
  "deadline-ms"?: string;
  optimistic?: boolean;
  "request-id"?: string;
}

interface TurnInputs {
  store: ToolStoreClient;
  sessionId: string;
  scope: Record<string, string> | undefined;
  config: Buffer;
  deadlineMs: number | undefined;
  optimistic: boolean | undefined;
  traceparent: string | undefined;
  requestId: string | undefined;
  signal: AbortSignal;
  onProgress(waitingFor: string[]): void;
}

/** What `plan` and `run` do alike around their work: the flags, progress, signals, and the file's name in its errors. */
export function withTurnInputs<T>(flags: TurnFlags, work: (inputs: TurnInputs) => Promise<T>): Promise<T> {
  const file = required(flags.config, "--config");
  const inputs = {
    sessionId: required(flags.session, "--session"),
    scope: scopeOf(flags.scope),
    deadlineMs: wholeNumber(flags["deadline-ms"], "--deadline-ms"),
    optimistic: flags.optimistic,
    traceparent: process.env.TRACEPARENT,
    requestId: requestIdOf(flags["request-id"]),
    store: storeFromEnv(),
    config: readConfigFile(file),
  };
  return untilSignalled(async (signal) => {
    const progress = new Progress();
    try {
      return await work({ ...inputs, signal, onProgress: progress.update });
    } catch (error) {
      throw error instanceof ConfigError ? new Error(`${file}: ${error.message}`) : error;
    } finally {
      progress.stop();
    }
  });
}
