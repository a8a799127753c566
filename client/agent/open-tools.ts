import type { JsonObject } from "../../service/core/json.ts";
import type { Tool, Warning } from "../../service/core/schemas/replies.ts";
import type { OptionTypes } from "../check-options.ts";
import type { ConfiguredServer } from "../config/read-server.ts";
import type { ToolStoreError } from "../errors.ts";
import { openTurn } from "../turn/opening.ts";
import { COMMON_OPTIONS, type CommonOptions, type CredentialOptions, checkOptions } from "../turn/options.ts";
import { switchedOff, type Timing, timingOf } from "../turn/report.ts";
import type { ServerState } from "../turn/server-state.ts";
import { type Agent, Turn } from "../turn/turn.ts";
import { Caller } from "./caller.ts";
import { type Approve, type McpTransport, Pipe } from "./pipe.ts";
import { ToolCallError } from "./tool-call-error.ts";
import { Upstream } from "./upstream.ts";

/** We cannot see the prompt leave, so what is to follow it begins this long after the tools were handed over. */
const AFTER_PROMPT_MS = 500;

export interface OpenToolsOptions extends Omit<CommonOptions, "unattended">, CredentialOptions {
  /** Asked before each call to one of the `askTools`. Without it, they are withheld. */
  approve?: Approve;
  /** What your MCP client declares, since a server's tools can depend on it. Default: nothing. */
  clientCapabilities?: JsonObject;
  /** What a server is told if it asks for the roots while it is being listed. */
  roots?: { uri: string; name?: string }[];
}

const { unattended: _, ...COMMON } = COMMON_OPTIONS;
const OPTIONS: OptionTypes<OpenToolsOptions> = {
  ...COMMON,
  headers: "function",
  approve: "function",
  clientCapabilities: "object",
  roots: "object",
};

/** What became of one server of the configuration. */
export type ToolsReport = { name: string } & Timing &
  (
    | { status: "ready"; tools: number; warnings: Warning[] }
    | { status: "unavailable" | "switched_off"; reason: string; message: string }
  );

export interface ToolsTurn {
  /** Each tool as its server listed it, with that server's name. */
  tools: (Tool & { server: string })[];
  /** Gives the server's result. It connects at the first call, and throws `ToolCallError`. */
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
 * A turn's tools, for any agent. On a warm turn it has them with no MCP request and no server started. It throws
 * `ConfigError` for a configuration that cannot be parsed; a store or a server that is down never fails it.
 *
 * @example
 * const turn = await openTools({ store, sessionId, scope, config });
 * const result = await turn.call("crm", "search", { query: "Acme" });
 * await turn.close();
 */
export async function openTools(options: OpenToolsOptions): Promise<ToolsTurn> {
  checkOptions(options, OPTIONS);
  return open(options);
}

/** With `only`, the turn has that one server, and leaves the session's others as they are. */
export async function open(options: OpenToolsOptions, only?: string, more?: Partial<Agent>): Promise<ToolsTurn> {
  const { approve, roots, clientCapabilities = {} } = options;
  const opening = await openTurn({ ...options, unattended: approve === undefined });
  const servers = opening.config.servers.filter(({ name }) => only === undefined || name === only);
  const agent = {
    mode: "in_process",
    supplies: "private",
    clientCapabilities,
    ...more,
    roots,
    isPartial: only !== undefined,
  } as const;
  const turn = new Turn({ ...opening, config: { ...opening.config, servers } }, agent);
  await turn.plan();

  const report = servers.map((server) => reportOf(server, turn.server(server.name)?.state));
  const upstreams = turn.servers.flatMap((server) => (server.target.server.disabled ? [] : new Upstream(server)));
  const stale = upstreams.filter(({ server }) => server.state.lister === "agent");
  const timer = setTimeout(() => {
    // A turn that is closed sooner was opened only to warm the session, and says nothing of what that calls.
    turn.seesCalls = true;
    const isWanted = ({ server }: Upstream): boolean =>
      options.preconnect ?? turn.called?.includes(server.name) ?? true;
    for (const upstream of upstreams) if (isWanted(upstream) || stale.includes(upstream)) upstream.preconnect();
  }, AFTER_PROMPT_MS).unref();

  const upstreamOf = (name: string): Upstream => {
    const upstream = upstreams.find(({ server }) => server.name === name);
    if (upstream) return upstream;
    const said = report.find((each) => each.name === name);
    const message = said && "message" in said ? said.message : "The configuration has no such server.";
    throw new ToolCallError(name, "unreachable", message);
  };
  const callers = new Map<string, Caller>();
  let closing: Promise<unknown> | undefined;

  return {
    tools: turn.servers.flatMap(({ name, listing }) => listing?.tools.map((tool) => ({ ...tool, server: name })) ?? []),
    report,
    storeErrors: turn.storeErrors,
    transport: (server) => new Pipe(upstreamOf(server), approve),
    async call(server, name, args = {}, { signal } = {}) {
      const caller = callers.get(server) ?? new Caller(upstreamOf(server), approve);
      callers.set(server, caller);
      return caller.call(name, args, signal);
    },
    async close() {
      clearTimeout(timer);
      for (const upstream of stale) upstream.preconnect();
      closing ??= turn.finish(undefined, () => Promise.all(upstreams.map((upstream) => upstream.close())));
      await closing;
    },
  };
}

function reportOf(server: ConfiguredServer, state: ServerState | undefined): ToolsReport {
  const known = { name: server.name, ...timingOf(state) };
  if (state?.status === "seeded")
    return { ...known, status: "ready", tools: state.listing.tools.length, warnings: state.listing.warnings };
  if (state?.status === "unavailable")
    return { ...known, status: "unavailable", reason: state.error.code, message: state.error.message };
  const message = `It cannot be reached from here, because of ${server.agentOnly}.`;
  return { ...known, status: "switched_off", reason: "unsupported", message, ...switchedOff(server) };
}
