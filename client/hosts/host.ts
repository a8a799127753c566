import { existsSync } from "node:fs";
import { LIMITS } from "../../core/api/limits.ts";
import type { JsonObject } from "../../core/text/json.ts";
import type { ServedEntry } from "../agent/serve-tools.ts";
import type { Dialect } from "../config/dialect.ts";
import { readUpTo } from "../config/read-file.ts";

/** An agent that `run` starts with its own files as they are. MCP calls such a program a host. */
export interface Host {
  name: string;
  /** Without its scope. Its installed version is read from there. */
  npmPackage: string;
  /** The version that it was read from and is tested on. An earlier one is left alone. */
  version: string;
  /** What it declares to an HTTP server, and to a command. */
  capabilities: JsonObject;
  commandCapabilities?: JsonObject;
  /** What a command inherits from it. */
  inherits: Pick<Dialect, "inheritsEnv" | "basicVariables">;
  /** Whether this command line runs no model, and so needs no server. */
  runsNoModel(args: string[]): boolean;
  read(args: string[], env: NodeJS.ProcessEnv, cwd: string): Promise<Found>;
}

/** The one reason for leaving all servers to a host that is worth no warning. */
export const INTERACTIVE = "an interactive session";

/** What a host would load for one command line. */
export interface Found {
  /** The agent's working folder, and its environment once it has read its settings. */
  cwd: string;
  env: NodeJS.ProcessEnv;
  /** The working folder is the first. */
  roots?: { uri: string }[];
  /** The top-level `toolStore` of each of its files. */
  defaults: unknown[];
  servers: Map<string, OwnServer>;
  /** Why no server at all can be replaced, in words that follow "because of". */
  whyAllLeft?: string;
  /** What else it loads, which we cannot serve. */
  others?: string;
  /** The arguments and variables that lead it to these entries. `folder` is private, and lasts for the turn. */
  argsAndEnvFor(
    entries: Map<string, Entry>,
    turn: { folder: string; waitMs: number; loadsOnlyOurs: boolean },
  ): Launched;
}

export interface OwnServer {
  /** In the spelling of an `mcp.json`, with its variables filled in. */
  entry: JsonObject;
  /** The `toolStore` of each entry that has this name. */
  toolStore: unknown[];
  /** The host will not load it. */
  isOff?: boolean;
  /** Why we are not sure that the host would load it just so. */
  whyLeft?: string | undefined;
}

export type Entry = ServedEntry | { command: string; args: string[] };
export type Launched = { args: string[]; env: NodeJS.ProcessEnv };

/** One of a host's files. Where we cannot read it we cannot say what the host will load, so `read` throws. */
export function readHostFile(file: string, parse: (text: string) => unknown): JsonObject {
  if (!existsSync(file)) return {};
  let text = "";
  try {
    text = new TextDecoder().decode(readUpTo(file, LIMITS.documentBytes));
    return text.trim() === "" ? {} : Object(parse(text));
  } catch {
    throw Object.assign(new UnreadableError(`${file} cannot be read`), { mayHavePolicy: text.includes("toolStore") });
  }
}

export class UnreadableError extends Error {
  mayHavePolicy = false;
}

/** The first field that we do not know, which may change how the server is reached. */
export function whyUnknown(entry: JsonObject, known: RegExp): string | undefined {
  const field = Object.keys(entry).find((key) => key !== "toolStore" && !known.test(key));
  return field && `its field "${field}"`;
}
