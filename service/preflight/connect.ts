import { failureOf } from "../core/failure.ts";
import type { JsonObject } from "../core/json.ts";
import { settleWithin } from "../timing/settle-within.ts";
import type { Channel } from "./channel.ts";
import { garbled, NeedsStreamError } from "./errors.ts";
import { discover, type Greeting, initialize, modernSender, type Send } from "./handshake.ts";
import { advertisedLists } from "./lists.ts";
import type { ListName } from "./pages.ts";

/** Some legacy servers never answer a method that they do not know. */
const PROBE_MS = 1_500;
const SSE_GUESS_MS = 3_000;

type Wire = "post_only" | "post_and_listen" | "sse";

/** A transport that is open, before any handshake. */
interface Link {
  channel: Channel;
  close(): Promise<void>;
}

/** A way to reach one server, as often as needed. */
export interface Connector {
  hasSse: boolean;
  open(wire: Wire, signal: AbortSignal): Link;
}

/** How a server was last spoken to. Knowing it saves the probe, and for a modern server a round trip more. */
export type Era = ({ name: "modern"; lists: ListName[] } | { name: "legacy" | "sse" }) & {
  /** The probe was not refused but failed, as it may on a modern server that is having a bad moment. */
  unsure?: boolean;
};

/** A server that has completed its handshake. Whoever gets it must close it. */
export interface Connection extends Link {
  greeting: Greeting;
  send: Send;
  /** Absent where a passing fault may have hidden the server's real era. */
  era: Era | undefined;
}

export interface ConnectOptions {
  clientCapabilities: JsonObject;
  /** Tried first. The first page of each of its lists is asked for beside the handshake. */
  era?: Era;
  /** Open a legacy server's standalone stream too. */
  listens?: boolean;
  /** Its reason, a `ListingError`, is what the connection then fails with. */
  signal: AbortSignal;
}

/** Connects to one MCP server, in whichever era it speaks. It throws `ListingError`. */
export async function connect(connector: Connector, options: ConnectOptions): Promise<Connection> {
  const { era } = options;
  if (!era) return negotiate(connector, options);
  try {
    if (era.name === "modern") return await modern(connector, options, era.lists);
    return await (era.name === "sse" ? sse(connector, options) : legacy(connector, options));
  } catch (error) {
    if (!suggestsAnotherEra(error)) throw error;
    return negotiate(connector, options);
  }
}

async function negotiate(connector: Connector, options: ConnectOptions): Promise<Connection> {
  const callOff = new AbortController();
  const probe = modern(connector, { ...options, signal: AbortSignal.any([options.signal, callOff.signal]) }, []);
  try {
    const answered = await settleWithin(probe, PROBE_MS);
    if (answered) return answered;
  } catch (error) {
    const { code, httpStatus = 0 } = failureOf(error);
    // A gateway may forbid, or hang up on, a method that it does not know, and yet let `initialize` through.
    if (["auth_required", "rate_limited", "egress_denied", "timeout"].includes(code)) throw error;
    const connection = await legacyOrSse(connector, options);
    if (httpStatus > 501) return { ...connection, era: undefined };
    return httpStatus === 500 || code === "unreachable" ? unsure(connection) : connection;
  }

  // The probe is unanswered: the server is legacy and silent, or modern and slow. The first to answer wins.
  const fallback = legacyOrSse(connector, options).then(unsure);
  const winner = await Promise.any([probe, fallback]).catch(() => fallback);
  if (winner.era?.name !== "modern") callOff.abort(garbled("no answer to the probe"));
  for (const attempt of [probe, fallback])
    attempt.then((other) => (other === winner ? undefined : other.close())).catch(() => {});
  return winner;
}

function modern(connector: Connector, options: ConnectOptions, expected: ListName[]): Promise<Connection> {
  return over(connector, "post_only", options, async (channel) => {
    await channel.start();
    const send = modernSender(channel, options.clientCapabilities);
    const greeting = discover(send);
    const pipelined = withPipelined(send, expected);
    return {
      greeting: await greeting,
      send: pipelined,
      era: { name: "modern", lists: advertisedLists(await greeting) },
    };
  });
}

/** Asks for each list's first page now, and answers the first request for it with that. */
function withPipelined(send: Send, lists: ListName[]): Send {
  const early = new Map(lists.map((name) => [`${name}/list`, send(`${name}/list`)]));
  for (const answer of early.values()) answer.catch(() => {});
  return (method, params) => {
    const answer = early.get(method) ?? send(method, params);
    early.delete(method);
    return answer;
  };
}

async function legacyOrSse(connector: Connector, options: ConnectOptions): Promise<Connection> {
  try {
    return await legacy(connector, options);
  } catch (error) {
    if (!connector.hasSse || !suggestsAnotherEra(error)) throw error;
    return sse(connector, options, SSE_GUESS_MS).catch((sseError: unknown) => {
      throw suggestsAnotherEra(sseError) ? error : sseError;
    });
  }
}

async function legacy(connector: Connector, options: ConnectOptions): Promise<Connection> {
  // A server that was told of roots may ask for them, on the standalone stream, before it answers.
  const listens = options.listens || Boolean(options.clientCapabilities.roots);
  try {
    return await over(connector, listens ? "post_and_listen" : "post_only", options, async (channel) => {
      await channel.start();
      return openSession(channel, options, "legacy");
    });
  } catch (error) {
    if (listens || !(error instanceof NeedsStreamError)) throw error;
    return legacy(connector, { ...options, listens: true });
  }
}

function sse(connector: Connector, options: ConnectOptions, waitMs?: number): Promise<Connection> {
  return over(connector, "sse", options, async (channel) => {
    // A Streamable HTTP server may hold the GET open too, and never name an endpoint.
    const started = channel.start().then(() => true);
    if (!(await (waitMs ? settleWithin(started, waitMs) : started))) throw garbled("no SSE endpoint");
    return openSession(channel, options, "sse");
  });
}

type Greeted = Omit<Connection, keyof Link>;

async function openSession(channel: Channel, options: ConnectOptions, name: "legacy" | "sse"): Promise<Greeted> {
  const greeting = await initialize(channel, options.clientCapabilities);
  return { greeting, send: (method, params) => channel.request(method, params), era: { name } };
}

/** Opens a link for a handshake, and closes it again if that fails. */
async function over(
  connector: Connector,
  wire: Wire,
  { signal }: ConnectOptions,
  handshake: (channel: Channel) => Promise<Greeted>,
): Promise<Connection> {
  signal.throwIfAborted();
  const link = connector.open(wire, signal);
  try {
    return { ...link, ...(await handshake(link.channel)) };
  } catch (error) {
    await link.close();
    throw error;
  }
}

function unsure(connection: Connection): Connection {
  return { ...connection, era: connection.era && { ...connection.era, unsure: true } };
}

function suggestsAnotherEra(error: unknown): boolean {
  const { code, httpStatus = 0 } = failureOf(error);
  return code === "protocol_error" || (code === "http_error" && httpStatus <= 501);
}
