import { randomUUID } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { META, MODERN_VERSION } from "../../core/api/version.ts";
import { canonicalJson, isObject } from "../../core/text/json.ts";
import { stringifyExactly } from "../../core/text/long-numbers.ts";
import { attempt } from "../files/private-files.ts";
import { Flow } from "../files/valve.ts";
import { MOST_MESSAGE_BYTES, messagesIn } from "../turn/reach/lines.ts";
import { LEGACY_VERSIONS } from "../turn/seeded-answers.ts";
import type { AgentTurn } from "./agent-turn.ts";
import { clientOf, type Id, type Message, metaOf, paramHeaders, RPC } from "./messages.ts";
import type { McpTransport } from "./pipe.ts";

// The server's side of Streamable HTTP, in both eras. The SDK's would round long numbers, and takes 300 ms to load.

/** At one address. Past it, the oldest is closed. */
const MOST_CLIENTS = 256;
/** What a server says while the client has no stream open. */
const MOST_UNSENT = 1_000;
/** Until then a 2026 answer can still set the status. After it, a client may be waiting for the headers. */
const HEADERS_MS = 1_000;
const LISTEN = "subscriptions/listen";
/** In the 2026 era, these errors have a status of their own. */
const STATUS_OF = new Map<unknown, number>([
  [RPC.methodNotFound, 404],
  ...[RPC.headerMismatch, RPC.missingCapability, RPC.unsupportedVersion].map((code) => [code, 400] as const),
]);

export function refuse(
  response: ServerResponse,
  status: number,
  message: string,
  code = RPC.invalidRequest,
  id: Id | null = null,
  data?: unknown,
): void {
  response
    .writeHead(status, { "content-type": "application/json" })
    .end(stringifyExactly({ jsonrpc: "2.0", id, error: { code, message, data } }));
}

/** One server's address. */
export class Endpoint {
  /** By session id. A 2026 client has none, and goes by how it introduces itself. */
  readonly #clients = new Map<string, HttpClient>();
  readonly #flow: Flow;

  constructor(
    private readonly turn: AgentTurn,
    private readonly name: string,
  ) {
    this.#flow = turn.flows.get(name) ?? new Flow();
  }

  async take(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { "mcp-session-id": session, "mcp-protocol-version": version } = request.headers;
    const body = await this.#bodyOf(request);
    if (body === undefined) return refuse(response, 413, "A message is larger than 256 MiB.");
    const messages: Message[] = messagesIn(body);
    const [first] = messages;
    if (request.method === "POST" && !first)
      return refuse(response, 400, "The body is no JSON-RPC message.", RPC.parse);
    if (first && (clientOf(first).isModern || version === MODERN_VERSION))
      return this.#takeModern(first, request, response);
    if (first?.method === "initialize") {
      const id = randomUUID();
      return this.#clientAt(id).post(messages, response.setHeader("mcp-session-id", id));
    }

    const client = this.#clients.get(String(session));
    if (session === undefined)
      refuse(response, first ? 400 : 405, "Begin with initialize, and then send its Mcp-Session-Id.");
    else if (!client) refuse(response, 404, "The session is not known.");
    else if (version !== undefined && !LEGACY_VERSIONS.includes(String(version)))
      refuse(response, 400, "That protocol version is not spoken.");
    else if (first) client.post(messages, response);
    else if (request.method === "GET") client.listen(response);
    else if (request.method !== "DELETE") refuse(response, 405, "Use POST, GET or DELETE.");
    else {
      this.#end(String(session));
      response.end();
    }
  }

  #takeModern(message: Message, { headers }: IncomingMessage, response: ServerResponse): void {
    const { id, method, params } = message;
    const { [META.version]: requested, [META.capabilities]: capabilities } = metaOf(params);
    const tool =
      method === "tools/call" ? attempt(() => this.turn.upstreamOf(this.name).toolNamed(params?.name)) : undefined;
    const named = /^(tools\/call|prompts\/get|resources\/read)$/.test(method ?? "")
      ? (params?.name ?? params?.uri)
      : undefined;
    const expected = {
      "mcp-protocol-version": requested,
      "mcp-method": method,
      "mcp-name": named,
      ...paramHeaders(tool?.inputSchema, params?.arguments),
    };
    const [wrong] =
      Object.entries(expected).find(
        ([name, value]) => value !== undefined && decoded(headers[name.toLowerCase()]) !== decoded(value),
      ) ?? [];

    if (id === undefined) response.writeHead(202).end();
    else if (typeof requested !== "string" || !isObject(capabilities))
      refuse(
        response,
        400,
        "The request's _meta lacks the protocol version or the client's capabilities.",
        RPC.invalidParams,
        id,
      );
    else if (wrong) refuse(response, 400, `The header ${wrong} does not match the body.`, RPC.headerMismatch, id);
    else if (requested !== MODERN_VERSION)
      refuse(response, 400, "Unsupported protocol version", RPC.unsupportedVersion, id, {
        supported: [MODERN_VERSION],
        requested,
      });
    else if (/^(initialize|ping|logging\/setLevel|resources\/(un)?subscribe)$/.test(method ?? ""))
      refuse(response, 404, "Method not found", RPC.methodNotFound, id);
    else this.#clientAt(canonicalJson(clientOf(message))).postModern(message, response);
  }

  #clientAt(key: string): HttpClient {
    const client = this.#clients.get(key) ?? new HttpClient(this.turn.transport(this.name), this.#flow);
    if (this.#clients.set(key, client).size > MOST_CLIENTS) this.#end(this.#clients.keys().next().value as string);
    return client;
  }

  #end(key: string): void {
    this.#clients.get(key)?.close();
    this.#clients.delete(key);
  }

  async #bodyOf(request: IncomingMessage): Promise<string | undefined> {
    await this.#flow.toServer.whenRead();
    const chunks: Buffer[] = [];
    let bytes = 0;
    if (Number(request.headers["content-length"]) > MOST_MESSAGE_BYTES) return undefined;
    for await (const chunk of request) {
      bytes += chunk.length;
      if (bytes > MOST_MESSAGE_BYTES) return undefined;
      chunks.push(chunk);
    }
    return Buffer.concat(chunks).toString();
  }
}

/** A request that has no answer yet. */
interface Open {
  request: Message;
  response: ServerResponse;
}

/** One client's transport, and the responses over which its messages can go. */
class HttpClient {
  readonly #open = new Map<unknown, Open>();
  #standing: ServerResponse | undefined;
  readonly #unsent: Message[] = [];
  #lastId = 0;

  constructor(
    private readonly transport: McpTransport,
    private readonly flow: Flow,
  ) {
    transport.onmessage = (message) => this.#toClient(message);
  }

  post(messages: Message[], response: ServerResponse): void {
    const requests = messages.filter(({ id, method }) => id !== undefined && method !== undefined);
    for (const request of requests) this.#await(request.id, { request, response });
    if (requests.length === 0) response.writeHead(202).end();
    else this.#flushTo(response);
    for (const message of messages) {
      // A cancelled request gets no answer.
      if (message.method === "notifications/cancelled")
        this.#streamOf(this.#open.get(message.params?.requestId)?.response)?.end();
      void this.transport.send(message);
    }
  }

  /** Gives the request an id of ours, since two like clients may choose the same. A client cancels it by hanging up. */
  postModern(request: Message, response: ServerResponse): void {
    const id = ++this.#lastId;
    // In this era every message introduces its sender.
    const _meta = Object.fromEntries(
      [META.version, META.capabilities, META.clientInfo].map((key) => [key, metaOf(request.params)[key]]),
    );
    const cancel = (): unknown =>
      this.transport.send({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: id, _meta } });
    response.on("close", () => this.#open.has(id) && cancel());
    this.#await(id, { request, response });
    const timer = setTimeout(() => this.#streamOf(response), HEADERS_MS);
    response.on("close", () => clearTimeout(timer));
    void this.transport.send({ ...request, id });
  }

  listen(response: ServerResponse): void {
    this.#standing?.end();
    this.#standing = response;
    this.#flushTo(response);
  }

  close(): void {
    for (const { response } of this.#open.values()) this.#streamOf(response)?.end();
    this.#standing?.end();
    void this.transport.close();
  }

  #await(id: unknown, open: Open): void {
    this.#open.set(id, open);
    open.response.on("close", () => {
      if (this.#open.get(id) === open) this.#open.delete(id);
    });
  }

  #toClient(given: Message): void {
    const isAnswer = given.method === undefined;
    const subscription = this.#open.get(metaOf(given.params ?? given.result)[META.subscription]);
    const open = isAnswer ? this.#open.get(given.id) : (subscription ?? this.#carrierOf(given));
    const message = subscription ? withSubscription(given, subscription.request.id) : given;
    if (!isAnswer) {
      const response = open?.response ?? (this.#standing?.destroyed ? undefined : this.#standing);
      if (response) this.#write(response, message);
      else if (this.#unsent.length < MOST_UNSENT) this.#unsent.push(message);
      return;
    }
    if (!open) return;
    this.#open.delete(given.id);
    const { response, request } = open;
    const isLast = ![...this.#open.values()].some((other) => other.response === response);
    const answer = { ...message, id: request.id };
    if (isLast && !response.headersSent) {
      response.writeHead(STATUS_OF.get(answer.error?.code) ?? 200, {
        "content-type": "application/json",
      });
      this.flow.toClient.write(response, stringifyExactly(answer));
    } else this.#write(response, answer);
    if (isLast) response.end();
  }

  /** What a server says during a request goes ahead of that request's answer. Only progress names its request. */
  #carrierOf({ params }: Message): Open | undefined {
    const open = [...this.#open.values()].filter(
      ({ request }) => request.method !== LISTEN && request.method !== "initialize",
    );
    return (
      open.find(
        ({ request }) =>
          params?.progressToken !== undefined && metaOf(request.params).progressToken === params.progressToken,
      ) ?? open.at(-1)
    );
  }

  #flushTo(response: ServerResponse): void {
    this.#streamOf(response);
    for (const message of this.#unsent.splice(0)) this.#write(response, message);
  }

  #write(response: ServerResponse, message: Message): void {
    if (this.#streamOf(response))
      this.flow.toClient.write(response, `event: message\ndata: ${stringifyExactly(message)}\n\n`);
  }

  #streamOf(response: ServerResponse | undefined): ServerResponse | undefined {
    if (!response || response.writableEnded) return undefined;
    if (!response.headersSent)
      response.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-cache" }).flushHeaders();
    return response;
  }
}

function withSubscription(message: Message, id: Id | undefined): Message {
  const part = message.params ? "params" : "result";
  return { ...message, [part]: { ...message[part], _meta: { ...metaOf(message[part]), [META.subscription]: id } } };
}

/** A header's value, which may come in base64. One that is not valid base64 equals nothing. */
function decoded(value: unknown): unknown {
  const [, encoded] = /^=\?base64\?(.*)\?=$/.exec(String(value)) ?? [];
  if (encoded === undefined) return value;
  const bytes = Buffer.from(encoded, "base64");
  return bytes.toString("base64") === encoded ? bytes.toString() : Symbol();
}
