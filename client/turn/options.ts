import type { Warning } from "../../core/api/replies.ts";
import type { Scope } from "../../core/api/requests.ts";
import { REQUEST_ID } from "../../core/api/traceparent.ts";
import { checkOptionTypes, checkScope, OptionError, type OptionTypes } from "../check-options.ts";
import type { ConfigSource } from "../config/parse-document.ts";
import type { ToolStoreClient } from "../tool-store-client.ts";

/** The commands' own option, for a turn with neither a session nor a scope. */
export const PERSONAL = Symbol("personal");

/** What a turn takes, whichever agent it is for. */
export interface CommonOptions {
  store: ToolStoreClient;
  sessionId: string;
  /** Whose permissions apply. Without one, every turn is cold. */
  scope?: Scope | null;
  /** An `mcp.json`'s content: bytes, text or the parsed object. It is never written to. */
  config: ConfigSource;
  /** An `mcp.lock.json`'s content. A tool that it lacks, or that differs from it, is withheld. */
  lock?: ConfigSource;
  /** The agent's environment. Default: this process's. */
  env?: NodeJS.ProcessEnv;
  /** Where the agent runs. Default: here. */
  cwd?: string;
  /** Start from the scope's last listings, up to 24 h old, and check them beside the turn. A server's own setting wins. */
  optimistic?: boolean;
  /**
   * Connect while the model thinks: `true` to all servers, `false` to none. Default: to those that the session has
   * called before, and on its first turn to all.
   */
  preconnect?: boolean;
  /** Nobody can approve a tool, so `askTools` are withheld. */
  unattended?: boolean;
  /** How long the turn waits for its servers. Default: 10 s. */
  deadlineMs?: number;
  /** For listings kept between turns. Default: `TOOL_STORE_CACHE_DIR`, or `~/.cache/mcp-tool-store`. */
  cacheDir?: string;
  /** A W3C `traceparent`, for all the turn's calls to the service and for the listings of its servers. */
  traceparent?: string;
  /** For all the turn's lines in the service's log. Default: a random one. */
  requestId?: string;
  signal?: AbortSignal;
  /** Told the names of the servers that are still waited for. */
  onProgress?(waitingFor: string[]): void;
  /** Told what the lock withholds, once for each tool, also in mid-turn. */
  onWithheld?(server: string, warnings: Warning[]): void;
  [PERSONAL]?: boolean;
}

type GivenHeaders = Record<string, string> | undefined | null;

/** For an agent in this process. */
export interface CredentialOptions {
  /**
   * Returns more headers for an HTTP server, such as its user's OAuth token. It is asked once a turn, and again with
   * `refused` after a 401. They may change without a relist, and are kept out of files, Redis and logs.
   */
  headers?(server: string, state: { refused: boolean }): GivenHeaders | Promise<GivenHeaders>;
}

export const COMMON_OPTIONS: OptionTypes<CommonOptions> = {
  store: "any",
  sessionId: "any",
  scope: "any",
  config: "any",
  lock: "any",
  env: "object",
  cwd: "string",
  optimistic: "boolean",
  preconnect: "boolean",
  unattended: "boolean",
  deadlineMs: "any",
  cacheDir: "string",
  traceparent: "string",
  requestId: "string",
  signal: "object",
  onProgress: "function",
  onWithheld: "function",
};

/** The service would refuse these too, but only once the turn is under way and nobody is told. */
export function checkOptions(options: CommonOptions, types: Record<string, string>): void {
  checkOptionTypes(options, types);
  const { store, sessionId, scope, requestId } = options;
  if (typeof store?.streamPlan !== "function")
    throw new OptionError("store", "The store", "must be a ToolStoreClient.");
  if (typeof sessionId !== "string" || !/^(?!\.\.?$)\P{Cs}{1,256}$/u.test(sessionId))
    throw new OptionError("sessionId", "A session id", 'must be 1 to 256 characters, and not "." or "..".');
  if (requestId !== undefined && !REQUEST_ID.test(requestId))
    throw new OptionError("requestId", "A request id", "must be 1 to 128 letters, digits and _.:=/+-");
  checkScope(scope);
}
