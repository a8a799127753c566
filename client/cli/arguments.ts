import { existsSync } from "node:fs";
import { type ParseArgsConfig, parseArgs } from "node:util";
import { LIMITS } from "../../core/api/limits.ts";
import { isPlaceholder } from "../../core/api/scope.ts";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { readUpTo } from "../config/read-file.ts";
import { attempt } from "../files/private-files.ts";
import { ToolStoreClient } from "../tool-store-client.ts";

type Options = NonNullable<ParseArgsConfig["options"]>;
type Parsed<Given extends Options> = ReturnType<typeof parseArgs<{ options: Given; allowPositionals: true }>>;

/** The command line is wrong. It ends the command with exit code 2. */
export class UsageError extends Error {}

/** What `plan` and `run` have in common. */
export const TURN_OPTIONS = {
  config: { type: "string" },
  lock: { type: "string" },
  "no-lock": { type: "boolean" },
  session: { type: "string" },
  scope: { type: "string", multiple: true },
  "deadline-ms": { type: "string" },
  unattended: { type: "boolean" },
  optimistic: { type: "boolean" },
  "request-id": { type: "string" },
} as const;

export const PRECONNECT_OPTIONS = { preconnect: { type: "boolean" }, "no-preconnect": { type: "boolean" } } as const;

export function preconnectOf(flags: { preconnect?: boolean; "no-preconnect"?: boolean }): boolean | undefined {
  if (flags.preconnect && flags["no-preconnect"])
    throw new UsageError("Choose --preconnect or --no-preconnect, not both.");
  return flags["no-preconnect"] ? false : flags.preconnect;
}

export function parse<const Given extends Options>(args: string[], options: Given, mostPositionals = 0): Parsed<Given> {
  let parsed: Parsed<Given>;
  try {
    parsed = parseArgs({ args, options, allowPositionals: true });
  } catch (error) {
    const [complaint = ""] = (error as Error).message.split(/\.\s/);
    const meansSession = "session" in options && /'--session.?id'/i.test(complaint);
    throw new UsageError(`${complaint}. ${meansSession ? "The flag is --session." : "See --help."}`);
  }
  if (parsed.positionals.length > mostPositionals)
    throw new UsageError("There is an argument that belongs to no option. See --help.");
  return parsed;
}

export function required(value: string | undefined, flag: string): string {
  if (!value) throw new UsageError(`${flag} is required. See --help.`);
  return value;
}

export function wholeNumber(
  value: string | undefined,
  flag: string,
  most: number = LIMITS.deadlineMs,
): number | undefined {
  if (value === undefined) return undefined;
  if (/^\d+$/.test(value) && Number(value) >= 1 && Number(value) <= most) return Number(value);
  throw new UsageError(`${flag} must be a whole number from 1 to ${most}.`);
}

export function scopeOf(pairs: string[] | undefined, flag = "--scope"): Record<string, string> | undefined {
  if (!pairs) return undefined;
  const scope = new Map<string, string>();
  for (const pair of pairs) {
    const [, key, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (key === undefined) throw new UsageError(`${flag} must be key=value, such as speaker=u1.`);
    // An unset shell variable must not quietly put every speaker in one scope.
    if (!value) throw new UsageError(`${flag} has no value for "${key}". Is its variable set?`);
    if (isPlaceholder(value)) throw new UsageError(`${flag} has a placeholder for "${key}" that was not filled in.`);
    if (scope.has(key)) throw new UsageError(`${flag} has the key "${key}" twice.`);
    scope.set(key, value);
  }
  return Object.fromEntries(scope);
}

export function readConfigFile(file: string, advice = ""): Buffer {
  try {
    return readUpTo(file, LIMITS.documentBytes);
  } catch (error) {
    throw new Error(`${file} ${(error as Error).message}. ${existsSync(file) ? "" : advice}`.trim());
  }
}

export function readLockFile(file: string): Buffer {
  return readConfigFile(file, 'Make the lock with "mcp-tool-store pin", or name another with --lock.');
}

export function storeFromEnv(): ToolStoreClient {
  try {
    return new ToolStoreClient();
  } catch (error) {
    throw new UsageError(`${(error as Error).message} Check TOOL_STORE_URL and TOOL_STORE_API_KEY.`);
  }
}

/** The second part begins with the `--`, if there is one. */
export function splitAtDashes(args: string[]): [string[], string[]] {
  const at = args.indexOf("--");
  return at < 0 ? [args, []] : [args.slice(0, at), args.slice(at)];
}

export function capabilitiesOf(text: string | undefined): JsonObject | undefined {
  if (text === undefined) return undefined;
  const given: unknown = attempt(() => JSON.parse(text));
  if (isObject(given)) return given;
  throw new UsageError("--capabilities must be a JSON object, such as '{}'.");
}
