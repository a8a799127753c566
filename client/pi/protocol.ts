import type { ErrorCode, Sign } from "../../core/api/codes.ts";
import type { Listing, Warning } from "../../core/api/replies.ts";
import type { RawListing } from "../../core/api/requests.ts";
import type { Hints } from "../../core/listing/freshness.ts";
import type { Policy } from "../../core/listing/policy.ts";
import type { JsonObject } from "../../core/text/json.ts";
import type { Pins } from "../turn/policy-check.ts";

// What passes between the runner and the extension: the seed one way, and notes the other. Both ends ship in one
// package, so neither is a stored format. They are files in the agent directory, which may be all that the two share. The
// extension polls the seed until `holdUntil`, and the runner checks each note, since it comes from the agent's side.

/** Holds the path of the turn's seed file. */
export const SEED_VARIABLE = "TOOL_STORE_SEED";
export const SEED_VERSION = 4;
/** Set where the turn has a policy, so that a Pi which is started after the turn's end does not run without it. */
export const POLICY_VARIABLE = "TOOL_STORE_POLICY";
/** Marks the environment of a command that Pi starts as an MCP server. */
export const SERVER_VARIABLE = "TOOL_STORE_SERVER";

/** The runner writes it again whenever there is news of a server. */
export interface Seed {
  version: typeof SEED_VERSION;
  /** Whether the service has said what it holds, or has been given up on. */
  isPlanned: boolean;
  /** Epoch ms. The prompt waits for no server beyond this. Absent where the seed was complete before Pi started. */
  holdUntil?: number;
  /** How long a later session, or a child Pi, waits for its servers. */
  deadlineMs: number;
  /** The folder that the listings were made for. */
  cwd: string;
  /** The files of the extension, and of what loads it into a child Pi. */
  extension: { entry: string; preload: string };
  /** The top level of the user's file, less its servers. */
  rest: JsonObject;
  /** Present where Pi has pi-mcp-adapter. */
  adapter?: { folder: string; configFile: string; cacheFile: string; isTooOld?: boolean };
  servers: SeededServer[];
  /** Present under a lock, which has no tool of any other server. */
  isLocked?: true;
  /** For a server that appears during the turn. */
  common: Rules;
}

export interface Rules {
  policy: Policy;
  askTools: string[];
  pins?: Pins;
}

export interface SeededServer extends Rules {
  name: string;
  /** As in the turn's report. A `pending` command may be waiting at the start gate, so Pi is not to start it. */
  status: "pending" | "seeded" | "left_to_pi" | "switched_off";
  /** The server's entry as this Pi reads it, with the tool policy in Pi's own filters. */
  config: JsonObject;
  /** For built-in MCP. */
  listing?: Listing;
  /** For the adapter. Where the server is not seeded, it is an empty one, which keeps the adapter from connecting. */
  cacheEntry?: JsonObject;
  /** The runner has started its command, and serves it on this socket. */
  socket?: string;
  /** The listing was made for this very turn, so a connection need not check it. */
  isFresh: boolean;
  /** The file of Pi's own that has this server, where a change to its settings is saved. */
  savedIn?: string;
  /** For a lock with gaps. A secret that is in Pi's environment is given as its place there. */
  secrets: (string | [variable: string, start: number, end: number])[];
  preconnect: boolean;
  /** The prompt does not wait for it. */
  hung: boolean;
  /** The service is known to take long over it. */
  slow: boolean;
  /** Pi's connection is to supply its next listing. */
  supplies: boolean;
}

export type Note =
  /** The extension sees every call, so a server with no `called` note was not called. */
  | { type: "watching" }
  /** Pi's end was put off for this long, for a listing to finish. */
  | { type: "lingered"; ms: number }
  /** Pi's own validation has refused the entry. */
  | { type: "invalid"; server: string; message: string }
  | { type: "called"; server: string }
  /** The adapter has a sign-in for it, so its listing is not the one that was planned. */
  | { type: "signed_in"; server: string }
  | { type: "withheld"; server: string; warnings: Warning[] }
  | { type: "failed"; server: string; code: ErrorCode }
  /** With no sign, the server has given the same list as the seed. */
  | { type: "checked"; server: string; sign?: Sign }
  /** With the adapter there is no listing here, since it is in the adapter's cache. */
  | { type: "listed"; server: string; ms: number; listing?: RawListing; hints?: Hints };

/** The extension's end of the two. */
export interface TurnLink {
  readonly seed: Seed;
  /** Pi's environment, with the variables that the seed names. */
  readonly env: NodeJS.ProcessEnv;
  /** Resolves once the seed passes the test, the deadline has come, or the signal is aborted. */
  until(isMet: (seed: Seed) => boolean, signal?: AbortSignal): Promise<void>;
  note(note: Note): void;
  /** Ends a turn whose policy cannot be held. */
  refuse(message: string): never;
}

export function isRestricted({ policy: { allowed, denied, unanswerable }, askTools, pins }: Rules): boolean {
  return allowed !== null || pins !== undefined || denied.length + unanswerable.length + askTools.length > 0;
}

export function needsGuard({ servers, isLocked, common }: Seed): boolean {
  return isLocked || [common, ...servers.filter(({ status }) => status !== "switched_off")].some(isRestricted);
}

/** A child Pi has a configuration and a cache of its own, so that it cannot change what its parent offers. */
export function fileOfChild(parents: string): string {
  return parents.replace(/json$/, `${process.pid}.json`);
}

export function secretsIn(secrets: SeededServer["secrets"], env: NodeJS.ProcessEnv): string[] {
  return secrets.map((each) => (typeof each === "string" ? each : (env[each[0]]?.slice(each[1], each[2]) ?? "")));
}

export function notesFileOf(seedFile: string): string {
  return `${seedFile}.notes`;
}

/** A string of a server's `config`, with its variables filled in. */
export function filledIn(text: string, env: NodeJS.ProcessEnv): string {
  return text.replace(/\$([$!])|\$\{(\w+)\}/g, (_, plain?: string, name = "") => plain ?? env[name] ?? "");
}
