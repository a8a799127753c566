import type { Tool } from "../../core/api/replies.ts";
import type { JsonObject } from "../../core/text/json.ts";
import type { OptionTypes } from "../check-options.ts";
import type { ToolStoreError } from "../errors.ts";
import { END_WAIT_MS } from "../turn/deadline.ts";
import { openTurn } from "../turn/opening.ts";
import { COMMON_OPTIONS, type CommonOptions, type CredentialOptions, checkOptions } from "../turn/options.ts";
import { AFTER_PROMPT_MS, AgentTurn, type ToolsReport } from "./agent-turn.ts";
import { Caller } from "./caller.ts";
import { type Approve, type McpTransport, Pipe } from "./pipe.ts";

export interface OpenToolsOptions extends Omit<CommonOptions, "unattended">, CredentialOptions {
  /** Asked before each call to one of the `askTools`. Without it, they are withheld. */
  approve?: Approve;
  /** What your MCP client declares, since a server's tools can depend on it. Default: nothing. */
  clientCapabilities?: JsonObject;
  /** What a server is told if it asks for the roots while it is being listed. */
  roots?: { uri: string; name?: string }[];
}

const { unattended: _, ...COMMON } = COMMON_OPTIONS;
export const TOOLS_OPTIONS: OptionTypes<OpenToolsOptions> = {
  ...COMMON,
  headers: "function",
  approve: "function",
  clientCapabilities: "object",
  roots: "object",
};

export interface ToolsTurn {
  /** Each tool as its server listed it, with that server's name. */
  tools: (Tool & { server: string })[];
  /** Returns the server's result. It connects at the first call, and throws `ToolCallError`. */
  call(server: string, name: string, args?: JsonObject, options?: { signal?: AbortSignal }): Promise<JsonObject>;
  /** An MCP transport to one server, for any client that takes one. */
  transport(server: string): McpTransport;
  /** One for each server, in the configuration's order. */
  report: ToolsReport[];
  /** Calls to the store that failed. The turn went on without them. */
  storeErrors: ToolStoreError[];
  /** Tells the service what the turn saw, and ends every connection and process. It takes 2 s at most. */
  close(): Promise<void>;
}

/**
 * A turn's tools, for any agent. On a warm turn it has them with no MCP request and no server started. Throws
 * `ConfigError` for a configuration that cannot be parsed; a store or a server that is down never fails it.
 *
 * @example
 * const turn = await openTools({ store, sessionId, scope, config });
 * const result = await turn.call("crm", "search", { query: "Acme" });
 * await turn.close();
 */
export async function openTools(options: OpenToolsOptions): Promise<ToolsTurn> {
  checkOptions(options, TOOLS_OPTIONS);
  const { approve, roots, clientCapabilities = {} } = options;
  const agent = new AgentTurn(await openTurn({ ...options, unattended: !approve }), { clientCapabilities, roots });
  const { turn, planned } = agent.begin();
  await planned;

  const upstreams = turn.servers.flatMap(({ name, target }) => (target.server.disabled ? [] : agent.upstreamOf(name)));
  const timer = setTimeout(() => {
    // A turn that is closed sooner was opened only to warm the session, and says nothing of what that calls.
    turn.seesCalls = true;
    for (const upstream of upstreams) agent.preconnect(upstream);
  }, AFTER_PROMPT_MS).unref();
  const callers = new Map<string, Caller>();

  return {
    tools: turn.servers.flatMap(({ name, listing }) => listing?.tools.map((tool) => ({ ...tool, server: name })) ?? []),
    report: agent.report,
    storeErrors: turn.storeErrors,
    transport: (server) => new Pipe(agent.upstreamOf(server), approve),
    async call(server, name, args = {}, { signal } = {}) {
      const caller = callers.get(server) ?? new Caller(agent.upstreamOf(server), approve);
      callers.set(server, caller);
      return caller.call(name, args, signal);
    },
    async close() {
      clearTimeout(timer);
      await agent.close(END_WAIT_MS.listings);
    },
  };
}
