import { once } from "node:events";
import type { Warning } from "../../core/api/replies.ts";
import { MODERN_VERSION } from "../../core/api/version.ts";
import type { ConfiguredServer } from "../config/read-server.ts";
import type { ToolStoreError } from "../errors.ts";
import { Flow } from "../files/valve.ts";
import { END_WAIT_MS } from "../turn/deadline.ts";
import type { Opening } from "../turn/opening.ts";
import { switchedOff, type Timing, timingOf } from "../turn/report.ts";
import type { ServerState } from "../turn/server-state.ts";
import { type Agent, Turn } from "../turn/turn.ts";
import type { TurnServer } from "../turn/turn-server.ts";
import { type Client, clientOf, METHOD_NOT_FOUND, type Message } from "./messages.ts";
import { type Approve, type McpTransport, Pipe } from "./pipe.ts";
import { rpcErrorOf, ToolCallError } from "./tool-call-error.ts";
import { Upstream } from "./upstream.ts";

/** We cannot see the prompt leave, so what is to follow it begins this long after the tools were handed over. */
export const AFTER_PROMPT_MS = 500;
/** These clients ask in the 2026 era first, and then in the old one. A server of the old era is spared our translation. */
const FALLS_BACK = ["claude-code", "codex-mcp-client"];
/** This client passes its whole environment on to a command. */
const PASSES_ENV_ON = "claude-code";

/** What became of one server of the configuration. */
export type ToolsReport = { name: string } & Timing &
  (
    | { status: "ready"; tools: number; warnings: Warning[] }
    | { status: "unavailable" | "switched_off"; reason: string; message: string }
  );

export interface AgentTraits extends Partial<Agent> {
  approve?: Approve | undefined;
  /** The `roots` are all that the agent's own. */
  knowsRoots?: boolean;
  /** The agent's prompt waits for every server, so a server that is known to hang is to fail at once. */
  waitsForAll?: boolean;
  /** The agent supplies each command's environment and folder, so no command starts before that. */
  startsCommands?: boolean;
}

/** Where an agent would have started a command. */
export interface Start {
  cwd: string;
  env: Record<string, string>;
}

/**
 * A turn for an agent that talks MCP to us. Without `clientCapabilities`, the plan waits for the agent's first message,
 * since a server's tools can depend on what that declares.
 */
export class AgentTurn {
  readonly flows: Map<string, Flow>;
  #begun: { turn: Turn; planned: Promise<unknown> } | undefined;
  readonly #upstreams = new Map<string, Upstream>();
  /** By server: whether the agent has asked for it by the turn's end. */
  readonly #asked = new Map<string, { promise: Promise<boolean>; settle(isAsked: boolean): void }>();
  #waitsForClients = false;
  #closing: Promise<unknown> | undefined;

  constructor(
    readonly opening: Opening,
    private readonly traits: AgentTraits,
  ) {
    this.flows = new Map(opening.config.servers.map(({ name }) => [name, new Flow()]));
    for (const { name } of opening.config.servers) {
      let settle = (_isAsked: boolean): void => {};
      const promise = new Promise<boolean>((resolve) => {
        settle = resolve;
      });
      this.#asked.set(name, { promise, settle });
    }
    if (traits.clientCapabilities) this.begin();
  }

  /** `planned` resolves when the turn waits for no server any more. */
  begin(client?: Client): { turn: Turn; planned: Promise<unknown> } {
    if (this.#begun) return this.#begun;
    const { opening, traits, flows } = this;
    const { clientCapabilities = client?.capabilities ?? {}, startsCommands } = traits;
    const { context } = opening;
    const dialect =
      nameOf(client) === PASSES_ENV_ON
        ? { ...context.dialect, inheritsEnv: "unless_declined" as const }
        : context.dialect;
    this.#waitsForClients = Boolean(client || startsCommands);
    const whenAsked = this.#waitsForClients
      ? (name: string) => this.#asked.get(name)?.promise ?? Promise.resolve(false)
      : undefined;
    const roots = !client || clientCapabilities.roots ? traits.roots : undefined;
    const agent: Agent = {
      mode: "in_process",
      supplies: "private",
      ...traits,
      clientCapabilities,
      roots,
      flows,
      whenAsked,
    };
    const turn = new Turn({ ...opening, context: { ...context, dialect } }, agent);
    this.#begun = { turn, planned: turn.plan() };
    this.#begun.planned.catch(() => {});
    return this.#begun;
  }

  /** A server that the turn still waits for is not in it yet. */
  get report(): ToolsReport[] {
    const { turn } = this.#begun ?? {};
    return this.opening.config.servers.flatMap((server) => {
      const state = turn?.server(server.name)?.state;
      const isOpen = state ? state.status === "pending" : !server.plan.disabled && !server.agentOnly;
      return isOpen ? [] : reportOf(server, state);
    });
  }

  get storeErrors(): ToolStoreError[] {
    return this.#begun?.turn.storeErrors ?? [];
  }

  upstreamOf(name: string): Upstream {
    const server = this.#begun?.turn.server(name);
    if (!server || server.target.server.disabled) {
      const said = this.report.find((each) => each.name === name);
      throw new ToolCallError(
        name,
        "unreachable",
        said && "message" in said ? said.message : "The configuration has no such server.",
      );
    }
    const upstream = this.#upstreams.get(name) ?? new Upstream(server, this.traits.knowsRoots);
    this.#upstreams.set(name, upstream);
    return upstream;
  }

  /** Connects ahead of a call, to a server that the session has called or that has to be listed anyway. */
  preconnect(upstream: Upstream): void {
    const [{ turn }, { name, state }] = [this.begin(), upstream.server];
    const isWanted = this.opening.options.preconnect ?? turn.called?.includes(name) ?? true;
    if ((isWanted || state.lister === "agent") && !this.#closing) upstream.preconnect();
  }

  /** A transport that is there at once. Its messages wait for their own server, and for no other. */
  transport(name: string, start?: Start): McpTransport {
    let pipe: Pipe | undefined;
    let queue: Promise<unknown> = Promise.resolve();
    const answer = (message: Message): void => transport.onmessage?.({ jsonrpc: "2.0", ...message });
    const take = async (message: Message, options?: { headers?: Record<string, string> }): Promise<void> => {
      if (pipe || message.id === undefined || message.method === undefined) return pipe?.send(message, options);
      const upstream = await this.#upstreamFor(name, message, start);
      if (!upstream) return answer({ id: message.id, error: METHOD_NOT_FOUND });
      pipe = Object.assign(new Pipe(upstream, this.traits.approve), { onmessage: answer });
      await pipe.send(message, options);
      // A command may take seconds to start, and the agent alone would have started it by now.
      setTimeout(() => this.preconnect(upstream), upstream.server.target.launch ? 0 : AFTER_PROMPT_MS).unref();
    };
    const transport: McpTransport = {
      async start() {},
      async send(message, options) {
        const fail = (error: unknown): unknown =>
          message.id !== undefined && answer({ id: message.id, error: rpcErrorOf(error) });
        queue = queue.then(() => take(message, options)).catch(fail);
      },
      async close() {
        void queue.then(() => pipe?.close());
      },
    };
    return transport;
  }

  /** Tells the service what the turn saw, and ends every connection. A listing under way gets `waitMs`. */
  close(waitMs: number): Promise<unknown> {
    const close = async (turn: Turn): Promise<unknown> => {
      for (const { settle } of this.#asked.values()) settle(false);
      const upstreams = [...this.#upstreams.values()];
      for (const upstream of upstreams) if (upstream.server.state.lister === "agent") upstream.preconnect();
      // Any other work is at most a check, which is not worth a long wait. An unused command is just ended, but a remote
      // server would keep the session of a handshake that was cut off.
      const msFor = ({ state: { lister, seen }, target }: TurnServer): number =>
        lister !== "service" ? waitMs : seen.called || !target.launch ? END_WAIT_MS.listings : 0;
      await Promise.all(turn.servers.map((server) => server.windDown(msFor(server))));
      return turn.finish(0, () => Promise.all(upstreams.map((upstream) => upstream.close())));
    };
    this.#closing ??= this.#begun ? close(this.#begun.turn) : Promise.resolve();
    return this.#closing;
  }

  /** Returns undefined for a probe that the client is to follow with `initialize`. */
  async #upstreamFor(name: string, first: Message, start: Start | undefined): Promise<Upstream | undefined> {
    if (this.#closing) throw new ToolCallError(name, "unreachable", "The turn is over.");
    const client = clientOf(first);
    const { turn, planned } = this.begin(client);
    const until = async (isMet: () => boolean): Promise<void> => {
      while (!isMet()) await Promise.race([once(turn.events, "change"), planned]);
    };
    await until(() => turn.isPlanned);
    const upstream = this.upstreamOf(name);
    const { server } = upstream;
    const { launch } = server.target;
    const mayFallBack = first.method === "server/discover" && FALLS_BACK.includes(nameOf(client));
    if (mayFallBack && launch && server.listing?.protocolVersion !== MODERN_VERSION) return undefined;

    if (launch && start) {
      launch.cwd = launch.own.cwd ?? start.cwd;
      if (!launch.own.decidesEnv) launch.env = { ...start.env, ...launch.own.env };
    }
    // A command that waits for its client is opened as that client would open it.
    if (this.#waitsForClients && !server.client) {
      server.client = client.hello;
      server.target.prefersModern ||= client.isModern;
    }
    this.#asked.get(name)?.settle(true);
    turn.seesCalls = true;
    await until(() => server.state.status !== "pending");
    const { state, listing } = server;
    if (state.status === "unavailable" && state.hung && this.traits.waitsForAll)
      throw new ToolCallError(name, "timeout", state.error.message);
    if (mayFallBack && listing && listing.protocolVersion !== MODERN_VERSION) return undefined;
    // For other capabilities the server may list other tools, so such a client gets the server's own lists.
    upstream.isOutdated ||= !upstream.isPlannedFor(client);
    return upstream;
  }
}

function nameOf(client: Client | undefined): string {
  return String(Object(client?.hello.clientInfo).name);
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
