import { randomUUID } from "node:crypto";
import { META } from "../../core/api/version.ts";
import type { Connection } from "../../core/mcp/connect.ts";
import { RpcError } from "../../core/mcp/errors.ts";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { hasModernOutput } from "../turn/policy-check.ts";
import {
  asModern,
  type Client,
  type Id,
  METHOD_NOT_FOUND,
  type Message,
  metaOf,
  type Request,
  RPC,
} from "./messages.ts";

// The rare path: a client and a server with no era in common. A legacy server sends the client requests of its own. A
// modern one answers `input_required`, and is asked again.

const MOST_ROUNDS = 16;

interface SendOptions {
  headers?: Record<string, string>;
  requestSignal?: AbortSignal;
  onRequestStreamEnd?(): void;
}

/** A connection that takes and gives messages in the client's era. */
export interface Link {
  connection: Connection;
  /** A request is cancelled through its `requestSignal`, and not by a message. */
  cancelsBySignal: boolean;
  /** A retired link takes no new request. */
  isRetired?: boolean;
  send(message: Message, options?: SendOptions): Promise<void>;
}

type ToClient = (message: Message) => void;

/** Where both speak one era, nothing is translated. */
export function linkOver(connection: Connection, client: Client, toClient: ToClient): Link {
  const { channel } = connection;
  if (channel.isModern !== client.isModern) {
    const send = (client.isModern ? toLegacyServer : toModernServer)(connection, toClient);
    return { connection, cancelsBySignal: true, send };
  }
  channel.listener = toClient as typeof channel.listener;
  return {
    connection,
    cancelsBySignal: channel.cancelsByStream,
    send: (message, options) => channel.pass(message, options),
  };
}

/** Puts a modern server's questions to `ask`, until there is a result. */
export async function withInput(
  send: (more: JsonObject) => Promise<JsonObject>,
  ask: (question: Message) => Promise<unknown>,
): Promise<JsonObject> {
  let result = await send({});
  for (let round = 0; result.resultType === "input_required"; round++) {
    if (round === MOST_ROUNDS)
      throw new RpcError({ message: `The server still asks for input after ${round} rounds.` });
    const questions = Object.entries(isObject(result.inputRequests) ? result.inputRequests : {});
    const answers = await Promise.all(questions.map(async ([key, question]) => [key, await ask(question as Message)]));
    result = await send({ inputResponses: Object.fromEntries(answers), requestState: result.requestState });
  }
  const { resultType: _, ...complete } = result;
  return complete;
}

function toModernServer({ channel, send, greeting }: Connection, toClient: ToClient): Link["send"] {
  const questions = new Map<Id | undefined, (answer: Message) => void>();
  const subscriptions = new Map<unknown, AbortController>();
  let logLevel: unknown;
  const listen = (notifications: JsonObject, signal?: AbortSignal): void =>
    void send("subscriptions/listen", { notifications }, { signal }).catch(() => {});
  const changing = Object.entries(greeting.capabilities).filter(([, each]) => isObject(each) && each.listChanged);
  if (changing.length > 0) listen(Object.fromEntries(changing.map(([list]) => [`${list}ListChanged`, true])));
  channel.listener = (message) => {
    const { method, params } = message as Message;
    if (method && !/acknowledged|cancelled/.test(method))
      toClient({ method, params: withoutMeta(params, META.subscription) });
  };

  const ask = ({ method, params }: Message, signal: AbortSignal | undefined): Promise<unknown> =>
    new Promise((resolve, reject) => {
      const id = randomUUID();
      signal?.addEventListener(
        "abort",
        () => questions.delete(id) && toClient({ method: "notifications/cancelled", params: { requestId: id } }),
      );
      questions.set(id, ({ result, error }) => (result ? resolve(result) : reject(new RpcError(error))));
      toClient({ id, method, params: params?.mode === "url" ? { elicitationId: id, ...params } : params });
    });

  const resultOf = async (
    { method, params }: Request,
    { headers, requestSignal: signal }: SendOptions,
  ): Promise<JsonObject> => {
    // The new era has none of these four.
    if (method === "logging/setLevel") logLevel = params?.level;
    if (method.endsWith("subscribe")) subscriptions.get(params?.uri)?.abort();
    if (method === "resources/subscribe") {
      const control = new AbortController();
      subscriptions.set(params?.uri, control);
      listen({ resourceSubscriptions: [params?.uri] }, control.signal);
    }
    if (/^(ping|logging\/setLevel|resources\/(un)?subscribe)$/.test(method)) return {};

    const _meta = { ...metaOf(params), [META.logLevel]: logLevel };
    const {
      ttlMs: _ttl,
      cacheScope: _scope,
      ...result
    } = await withInput(
      (more) => send(method, { ...params, ...more, _meta }, { signal, headers }),
      (question) => ask(question, signal),
    );
    // A legacy client takes only an object as a tool's output.
    const { tools, structuredContent = {} } = result;
    if (Array.isArray(tools))
      for (const tool of tools.filter(isObject).filter(hasModernOutput)) delete tool.outputSchema;
    if (!isObject(structuredContent)) result.structuredContent = { result: structuredContent };
    return withoutMeta(result, META.serverInfo) ?? {};
  };

  return async (message, options = {}) => {
    const { id, method } = message;
    if (method === undefined) {
      questions.get(id)?.(message);
      questions.delete(id);
    } else if (id !== undefined) toClient({ id, result: await resultOf(message as Request, options) });
  };
}

/** A call to a legacy server. It stays open there while the client is asked, and asks again. */
interface Call {
  result: Promise<JsonObject>;
  cancel: AbortController;
  /** The protocol lets only some requests be answered with a question. */
  canAsk: boolean;
  /** The server's questions that the client has not been given yet. */
  questions: Request[];
  onQuestion(): void;
}

function toLegacyServer({ channel, send }: Connection, toClient: ToClient): Link["send"] {
  const calls = new Set<Call>();
  const parked = new Map<unknown, { call: Call; asked: Request[] }>();
  let logLevel: unknown;
  channel.listener = (given) => {
    const message = given as Message;
    const { id, method } = message;
    // Nothing says which call a question belongs to, so the latest carries it, unless that waits for an answer.
    const able = [...calls].filter(({ canAsk }) => canAsk);
    const call = able.findLast((each) => ![...parked.values()].some(({ call }) => call === each)) ?? able.at(-1);
    if (method === undefined || method === "notifications/cancelled") return;
    if (id === undefined) toClient(message);
    // A 2026 client can be asked only during a call, and many servers ask for the roots as they start.
    else if (method === "roots/list" && !call && channel.roots.length > 0)
      channel.reply(id, { result: { roots: channel.roots } });
    else if (method === "ping" || !call)
      channel.reply(id, method === "ping" ? { result: {} } : { error: METHOD_NOT_FOUND });
    else if (call.questions.push(message as Request) === 1) call.onQuestion();
  };

  const begin = ({ method, params }: Request): Call => {
    const [cancel, level] = [new AbortController(), metaOf(params)[META.logLevel]];
    const leveled =
      level && level !== logLevel ? send("logging/setLevel", { level }).catch(() => {}) : Promise.resolve();
    logLevel = level ?? logLevel;
    const own = withoutMeta(params, META.version, META.clientInfo, META.capabilities, META.logLevel);
    const result = leveled.then(() => send(method, own, { signal: cancel.signal })).finally(() => calls.delete(call));
    const canAsk = ["tools/call", "prompts/get", "resources/read"].includes(method);
    const call: Call = { result, cancel, canAsk, questions: [], onQuestion() {} };
    calls.add(call);
    return call;
  };

  const resume = ({ params }: Request): Call => {
    const { call, asked = [] } = parked.get(params?.requestState) ?? {};
    if (!call)
      throw new RpcError({ code: RPC.invalidParams, message: "This requestState has been used, or is of no call." });
    parked.delete(params?.requestState);
    const answers = isObject(params?.inputResponses) ? params.inputResponses : {};
    for (const [i, { id }] of asked.entries()) channel.reply(id, { result: answers[keyOf(i)] });
    return call;
  };

  const resultOf = async (request: Request, signal: AbortSignal | undefined): Promise<JsonObject> => {
    const call = request.params?.requestState === undefined ? begin(request) : resume(request);
    signal?.addEventListener("abort", () => call.cancel.abort(signal.reason));
    const result = await new Promise<JsonObject | undefined>((resolve, reject) => {
      call.onQuestion = () => resolve(undefined);
      if (call.questions.length > 0) resolve(undefined);
      call.result.then(resolve, reject);
    });
    if (result) return asModern(request.method, result);
    const [requestState, asked] = [randomUUID(), call.questions.splice(0)];
    parked.set(requestState, { call, asked });
    const inputRequests = Object.fromEntries(asked.map(({ method, params }, i) => [keyOf(i), { method, params }]));
    return { resultType: "input_required", requestState, inputRequests };
  };

  return async (message, { requestSignal } = {}) => {
    const { id, method, params } = message;
    if (method === undefined) return;
    if (id === undefined)
      return channel.notify(method, withoutMeta(params, META.version, META.clientInfo, META.capabilities));
    if (method !== "subscriptions/listen")
      return toClient({ id, result: await resultOf(message as Request, requestSignal) });
    const notifications = isObject(params?.notifications) ? params.notifications : {};
    await Promise.all(
      [notifications.resourceSubscriptions ?? []].flat().map((uri) => send("resources/subscribe", { uri })),
    );
    toClient({
      method: "notifications/subscriptions/acknowledged",
      params: { notifications, _meta: { [META.subscription]: id } },
    });
  };
}

function keyOf(index: number): string {
  return index === 0 ? "q" : `q${index}`;
}

function withoutMeta(holder: JsonObject | undefined, ...keys: string[]): JsonObject | undefined {
  if (!holder?._meta) return holder;
  const { _meta: _, ...rest } = holder;
  const kept = Object.entries(metaOf(holder)).filter(([key]) => !keys.includes(key));
  return kept.length > 0 ? { ...rest, _meta: Object.fromEntries(kept) } : rest;
}
