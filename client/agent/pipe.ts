import { canonicalJson, isObject, type JsonObject } from "../../core/text/json.ts";
import { isUnknownTool } from "../turn/drift.ts";
import { answerFromPlan, handshakeOf } from "./from-plan.ts";
import { type Client, clientOf, type Id, type Message, type Request } from "./messages.ts";
import { Session } from "./session.ts";
import { rpcErrorOf, ToolCallError } from "./tool-call-error.ts";
import type { Upstream } from "./upstream.ts";

/** A JSON-RPC message. It is this loose so that it fits the transport type of any MCP client. */
// biome-ignore lint/suspicious/noExplicitAny: each client library has its own, stricter type for it
export type JsonRpcMessage = any;

/** Decides whether a call to one of the `askTools` may go ahead. */
export type Approve = (server: string, tool: string, args: unknown) => boolean | Promise<boolean>;

/** An MCP transport in the shape that the official SDKs, and most other clients, take. */
export interface McpTransport {
  onmessage?: (message: JsonRpcMessage) => void;
  onerror?: (error: Error) => void;
  onclose?: () => void;
  start(): Promise<void>;
  send(message: JsonRpcMessage, options?: object): Promise<void>;
  close(): Promise<void>;
}

/**
 * Answers the handshake and the lists from the plan. From the first request that needs the server it passes messages on
 * as they are, both ways, and looks only for what the policy and drift need.
 */
export class Pipe implements McpTransport {
  onmessage?: (message: JsonRpcMessage) => void;
  onerror?: (error: Error) => void;
  onclose?: () => void;
  #session: Session | undefined;
  /** The server has been used, or has announced a change, so the plan may no longer be what it would say. */
  #isLive = false;
  #isClosed = false;
  readonly #beingApproved = new Set<Id>();
  /** The next rounds of approved calls, which the server has asked for. */
  readonly #approvedRounds = new Set<string>();

  constructor(
    private readonly upstream: Upstream,
    private readonly approve: Approve | undefined,
    /** Given for a client that makes no handshake. */
    private readonly client?: Client,
  ) {}

  async start(): Promise<void> {}

  async send(message: Message, options?: { headers?: Record<string, string> }): Promise<void> {
    const { id, method, params } = message;
    if (this.#isClosed) throw new ToolCallError(this.upstream.server.name, "unreachable", "The transport is closed.");
    if (method === "notifications/cancelled") this.#beingApproved.delete(params?.requestId as Id);
    // Some servers run any method that comes without an id, a withheld tool's call too.
    if (id === undefined && !method?.startsWith("notifications/")) return;
    if (id === undefined || method === undefined) this.#session?.pass(message);
    else
      this.#onRequest(message as Request, options?.headers).catch((error) =>
        this.#toClient({ id, error: rpcErrorOf(error) }),
      );
  }

  async close(): Promise<void> {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#beingApproved.clear();
    this.#session?.close();
    this.onclose?.();
  }

  async #onRequest(request: Request, headers: Record<string, string> | undefined): Promise<void> {
    const { id, method } = request;
    const { server } = this.upstream;
    const { listing } = server;
    const isInitialize = method === "initialize" && !clientOf(request).isModern;
    if (!this.#session || isInitialize) {
      this.#session?.close();
      this.#session = new Session(this.upstream, this.client ?? clientOf(request), (...said) =>
        this.#fromServer(...said),
      );
    }
    const session = this.#session;
    // What is set up goes to a connection that is there, or to the next one.
    const isSetUp = method === "logging/setLevel" || method === "subscriptions/listen";
    const mayBePlanned = isInitialize || !(isSetUp ? session.isConnected : this.#isLive || this.upstream.isOutdated);
    const planned = listing && mayBePlanned ? answerFromPlan(listing, request, session.client) : undefined;
    if (planned) {
      if (!planned.error) session.remember(request);
      // Through JSON, so that the client gets no `undefined`, and nothing that it could change for another.
      queueMicrotask(() => this.#toClient(JSON.parse(JSON.stringify(planned))));
    } else if (isInitialize || (method === "server/discover" && !listing)) {
      this.#toClient({
        id,
        result: server.check.screen(method, handshakeOf((await session.connect()).greeting, request)),
      });
    } else if (method !== "tools/call" || this.#isAllowed(request) || (await this.#isApproved(request))) {
      if (method === "tools/call" && !server.state.seen.called) server.take({ type: "called" });
      this.#isLive ||= !isSetUp;
      session.request(request, headers);
    }
  }

  /** Throws for a tool that is withheld, and gives false for one that needs a yes. */
  #isAllowed({ params }: Request): boolean {
    const { name, target, check } = this.upstream.server;
    const tool = params?.name;
    if (!check.mayCall(tool))
      throw new ToolCallError(name, "withheld", `The tool ${tool} is withheld by the tool policy.`);
    if (!target.server.askTools?.includes(tool)) return true;
    return isObject(params?.inputResponses) || params?.requestState !== undefined
      ? this.#approvedRounds.delete(roundOf(params, params?.requestState))
      : false;
  }

  /** Returns false for a call that was cancelled meanwhile. */
  async #isApproved({ id, params }: Request): Promise<boolean> {
    const [{ name }, tool] = [this.upstream.server, String(params?.name)];
    this.#beingApproved.add(id);
    const isApproved = await this.approve?.(name, tool, params?.arguments);
    if (!this.#beingApproved.delete(id)) return false;
    if (!isApproved) throw new ToolCallError(name, "withheld", `The call to ${tool} was not approved.`);
    return true;
  }

  /** `request` is the one that the message answers. */
  #fromServer(message: Message, request?: Request): void {
    const { server } = this.upstream;
    const { method, result, error } = message;
    if (method?.endsWith("/list_changed")) this.#isLive = true;
    if (request?.method === "tools/call") {
      const tool = String(request.params?.name);
      if (result?.resultType === "input_required" && server.target.server.askTools?.includes(tool))
        this.#approvedRounds.add(roundOf(request.params, result.requestState));
      const complaint = error ? String(error.message) : result?.isError ? JSON.stringify(result.content ?? "") : "";
      if (complaint && isUnknownTool(complaint) && server.listing?.tools.some(({ name }) => name === tool))
        server.take({ type: "checked", sign: "unknown_tool" });
    }
    // A result that answers no request cannot be checked, and a client might still take it for an answer.
    this.#toClient(result ? { ...message, result: request && server.check.screen(request.method, result) } : message);
  }

  #toClient(message: Message): void {
    if (!this.#isClosed) this.onmessage?.(this.upstream.server.asAgentReads({ jsonrpc: "2.0", ...message }));
  }
}

/** An approval covers a later round only of the same call. */
function roundOf(params: JsonObject | undefined, requestState: unknown): string {
  return canonicalJson([params?.name, params?.arguments, requestState]);
}
