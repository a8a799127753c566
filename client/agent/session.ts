import { ListingError } from "../../core/api/failure.ts";
import { META } from "../../core/api/version.ts";
import type { Connection } from "../../core/mcp/connect.ts";
import { RpcError } from "../../core/mcp/errors.ts";
import { isObject } from "../../core/text/json.ts";
import { settleWithin } from "../../core/time/settle-within.ts";
import { type Link, linkOver } from "./bridge.ts";
import { type Client, type Id, type Message, metaOf, paramHeaders, type Request, RPC } from "./messages.ts";
import { rpcErrorOf } from "./tool-call-error.ts";
import type { Upstream } from "./upstream.ts";

const LISTEN = "subscriptions/listen";
/** How long a new connection waits for the server to take up what the client had set up. */
const REPLAY_MS = 5_000;

/** A request that has no answer yet. */
interface Open {
  request: Request;
  headers?: Record<string, string>;
  /** The one that it was sent over. */
  link?: Link;
  cancel?: AbortController;
  wasResent?: boolean;
  /** The one over which the server has answered it with an error. */
  failedOn?: Link;
  /** Present where it is replayed: the client has had its answer. */
  onReplayed?(): void;
}

/**
 * One client's session with a server. It connects as that client, and again when the connection is lost. It keeps no
 * message, only which requests are open, and what the client has set up.
 */
export class Session {
  #linking: Promise<Link> | undefined;
  #link: Link | undefined;
  #replays = 0;
  readonly #open = new Map<Id | undefined, Open>();
  /** The server's own open requests. */
  readonly #questions = new Map<Id | undefined, Link>();
  /** The log level and the subscriptions to resources. */
  readonly #setUp = new Map<string, Request>();

  constructor(
    private readonly upstream: Upstream,
    readonly client: Client,
    private readonly toClient: (message: Message, request?: Request) => void,
  ) {
    upstream.sessions.add(this);
  }

  /** Callers that need a connection at the same time share one. */
  async connect(): Promise<Connection> {
    return (await this.#linked()).connection;
  }

  request(request: Request, headers?: Record<string, string>): void {
    if (this.#open.has(request.id)) throw new RpcError({ code: RPC.invalidRequest, message: "That id is in use." });
    const open = { request, headers };
    this.#open.set(request.id, open);
    void this.#send(open, this.#link);
  }

  /** Takes note of what a request has set up, so that each new connection gets it too. */
  remember(request: Request): void {
    const { id, method, params } = request;
    if (method === "resources/unsubscribe") this.#setUp.delete(`resources/subscribe ${params?.uri}`);
    if (method === "resources/subscribe" || method === "logging/setLevel")
      this.#setUp.set(`${method} ${params?.uri}`, request);
    else if (method === LISTEN) this.#open.set(id, { request, onReplayed: () => {} });
  }

  /** Whether a connection is there or on its way, which then has to hear of what the client sets up. */
  get isConnected(): boolean {
    return this.#linking !== undefined;
  }

  /** Passes on a notification, or the answer to a request of the server's. */
  pass(message: Message): void {
    const { id, method, params } = message;
    const send = (link: Link | undefined): unknown => link?.send(message).catch(() => {});
    if (method === undefined) {
      send(this.#questions.get(id));
      this.#questions.delete(id);
    } else if (method === "notifications/cancelled") {
      const open = this.#open.get(params?.requestId as Id);
      if (open?.cancel) open.cancel.abort(params?.reason);
      else send(open?.link);
      if (open) this.#end(open);
    } else if (method !== "notifications/initialized") {
      // A server that is connected later asks for the roots afresh.
      if (this.isConnected || method !== "notifications/roots/list_changed") this.#linked().then(send, () => {});
    }
  }

  /** A listing that only this connection can make may finish first, unless a call of the client's has to be cut off. */
  close(): void {
    const { server, sessions } = this.upstream;
    const isQuiet = [...this.#open.values()].every(({ request }) => request.method === LISTEN);
    const listed = isQuiet && server.state.lister === "agent" ? server.idle() : undefined;
    this.#open.clear();
    sessions.delete(this);
    Promise.all([this.#linking, listed])
      .then(([link]) => link?.connection.close())
      .catch(() => {});
  }

  #linked(): Promise<Link> {
    this.#linking ??= this.#newLink().catch((error: unknown) => {
      this.#linking = undefined;
      throw this.upstream.explain(error);
    });
    return this.#linking;
  }

  async #newLink(): Promise<Link> {
    const { connection, check } = await this.upstream.connectAs(this.client);
    const link = linkOver(connection, this.client, (message) => this.#receive(link, check, message));
    connection.channel.onFailure = (error) => this.#onLost(link, error);
    const again = [...this.#setUp.values()].map(
      (request): Open => ({ request: { ...request, id: `tool-store-${this.#replays++}` } }),
    );
    const listens = [...this.#open.values()].filter(
      ({ request, onReplayed }) => onReplayed && request.method === LISTEN,
    );
    const replayed = [...again, ...listens].map(
      (open) =>
        new Promise<void>((onReplayed) => {
          this.#open.set(open.request.id, Object.assign(open, { onReplayed }));
          void this.#send(open, link);
        }),
    );
    check(false, (list) => this.#notify({ method: `notifications/${list}/list_changed` }));
    if (replayed.length > 0) await settleWithin(Promise.all(replayed), REPLAY_MS);
    if (connection.channel.hasFailed)
      throw new ListingError("unreachable", "The connection was lost as it was opened.");
    this.#link = link;
    return link;
  }

  async #send(open: Open, known?: Link): Promise<void> {
    const { request } = open;
    try {
      const link = known ?? (await this.#linked());
      if (this.#open.get(request.id) !== open) return;
      const { channel } = link.connection;
      open.link = link;
      if (request.method === "tools/call" && this.upstream.server.check.isLocked) {
        await this.upstream.admit(link.connection, request.params?.name);
        if (open.link !== link) return;
      }
      open.cancel = link.cancelsBySignal ? new AbortController() : undefined;
      // A stream also ends after its answer.
      const isUnanswered = (): boolean => open.link === link && open.failedOn !== link;
      const onRequestStreamEnd = async (): Promise<void> => {
        const error = isUnanswered() && (await channel.onStreamEnd());
        if (isUnanswered()) await this.#onFailure(open, error);
      };
      const headers = channel.cancelsByStream ? (open.headers ?? this.#headersOf(request)) : undefined;
      await link.send(request, { headers, requestSignal: open.cancel?.signal, onRequestStreamEnd });
    } catch (error) {
      await this.#onFailure(open, error);
    }
  }

  #receive(link: Link, check: (isAnnounced: boolean) => void, message: Message): void {
    const { id, method, params } = message;
    if (method === undefined) {
      const open = this.#open.get(id) ?? this.#open.get(Number(id));
      if (open?.link !== link) return;
      if (message.error) void this.#onFailure(Object.assign(open, { failedOn: link }), new RpcError(message.error));
      else this.#answer(open, { ...message, id: open.request.id });
    } else if (id !== undefined) {
      this.#questions.set(id, link);
      this.toClient(message);
    } else if (method === "notifications/subscriptions/acknowledged") {
      const open = this.#open.get(metaOf(params)[META.subscription] as Id);
      if (open?.onReplayed) open.onReplayed();
      else this.toClient(message);
      if (open) open.onReplayed = () => {};
    } else {
      if (method === "notifications/cancelled") this.#questions.delete(params?.requestId as Id);
      if (method.endsWith("/list_changed")) check(true);
      this.#notify(message);
    }
  }

  /** A modern client hears of changes only on the streams that it has asked for. */
  #notify(message: Message): void {
    const { method = "", params } = message;
    const [, list, news] = /^notifications\/(\w+)\/(list_changed|updated)$/.exec(method) ?? [];
    if (!this.client.isModern || !list || META.subscription in metaOf(params)) {
      this.toClient(message);
      return;
    }
    for (const { request } of this.#open.values()) {
      const asked =
        request.method === LISTEN && isObject(request.params?.notifications) ? request.params.notifications : {};
      const isAsked =
        news === "updated" ? [asked.resourceSubscriptions].flat().includes(params?.uri) : asked[`${list}ListChanged`];
      if (isAsked) this.toClient({ method, params: { ...params, _meta: { [META.subscription]: request.id } } });
    }
  }

  /** A request is sent again only once, and only where the server has certainly not run it. */
  async #onFailure(open: Open, error: unknown): Promise<void> {
    const { link, request } = open;
    if (this.#open.get(request.id) !== open) return;
    if (link && !open.wasResent && !open.onReplayed) {
      // Only over 2026 HTTP is that code the protocol's.
      const hasHeaders = link.connection.channel.cancelsByStream && request.method === "tools/call";
      const isMismatch = hasHeaders && error instanceof RpcError && error.rpcCode === RPC.headerMismatch;
      const isForgotten =
        !isMismatch && mayBeForgotten(link.connection, error) && (await isConfirmed(link.connection, error));
      if (isForgotten) this.#retire(link);
      if (
        (isForgotten && !mayHaveEndedMidway(error)) ||
        (isMismatch && (await this.upstream.relist(link.connection)))
      ) {
        Object.assign(open, { link: undefined, headers: undefined, wasResent: true });
        this.#closeIfIdle(link);
        return this.#send(open);
      }
    }
    const known = error instanceof RpcError ? error : this.upstream.explain(error);
    if (this.#open.get(request.id) === open) this.#answer(open, { id: request.id, error: rpcErrorOf(known) });
  }

  #answer(open: Open, message: Message): void {
    this.#end(open);
    open.onReplayed?.();
    if (open.onReplayed && open.request.method !== LISTEN) return;
    if (message.result && open.request.method !== LISTEN) this.remember(open.request);
    this.toClient(message, open.request);
  }

  #end(open: Open): void {
    const { link } = open;
    this.#open.delete(open.request.id);
    open.link = undefined;
    if (link) this.#closeIfIdle(link);
  }

  /** What was sent over it may have run, and fails. A stream of notifications goes on over the next connection. */
  #onLost(link: Link, error: unknown): void {
    this.#retire(link);
    for (const open of [...this.#open.values()].filter((each) => each.link === link)) {
      if (open.onReplayed && open.request.method === LISTEN) open.link = undefined;
      else this.#answer(open, { id: open.request.id, error: rpcErrorOf(this.upstream.explain(error)) });
    }
    for (const [requestId, asker] of this.#questions) {
      if (asker === link) this.#receive(link, () => {}, { method: "notifications/cancelled", params: { requestId } });
    }
    this.#closeIfIdle(link);
  }

  #retire(link: Link): void {
    link.isRetired = true;
    if (this.#link === link) this.#link = this.#linking = undefined;
  }

  /**
   * The race: five calls meet a forgotten session, and the first to hear of it opens another. To close the old one at
   * once would cut the other four off before they learn that they did not run.
   */
  #closeIfIdle(link: Link): void {
    if (link.isRetired && ![...this.#open.values()].some((open) => open.link === link)) void link.connection.close();
  }

  #headersOf({ method, params }: Request): Record<string, string> | undefined {
    const tool = method === "tools/call" ? this.upstream.toolNamed(params?.name) : undefined;
    return tool && paramHeaders(tool.inputSchema, params?.arguments);
  }
}

/** The specification's word for a forgotten session is 404. Servers also use 400, 410, or an error that speaks of it. */
function mayBeForgotten({ channel, era }: Connection, error: unknown): error is ListingError {
  if (!(error instanceof ListingError) || !(channel.hasSession || era?.name === "sse")) return false;
  if (error.failure.httpStatus !== undefined) return [400, 404, 410].includes(error.failure.httpStatus);
  return error instanceof RpcError && /session|not initiali[sz]ed/i.test(String(error.sent.message));
}

/** A session that is "not found" has turned the request away. One that has "expired" may have done so while it ran. */
function mayHaveEndedMidway(error: unknown): boolean {
  if (!(error instanceof RpcError) || error.failure.httpStatus !== undefined) return false;
  return !/not (found|initiali[sz]ed)|unknown|invalid|no valid|missing|required/i.test(String(error.sent.message));
}

/** A tool could fail in those other ways too, after it has run. But then a ping would not fail in the very same way. */
async function isConfirmed({ send }: Connection, error: ListingError): Promise<boolean> {
  if (error.failure.httpStatus === 404 && !(error instanceof RpcError)) return true;
  const textOf = (each: unknown): string => (each instanceof RpcError ? `${each} ${each.sent.message}` : String(each));
  return (
    (await settleWithin(
      send("ping").then(() => "", textOf),
      REPLAY_MS,
    )) === textOf(error)
  );
}
