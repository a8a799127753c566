import type { ListName } from "../api/codes.ts";
import { failureOf } from "../api/failure.ts";
import type { Failure } from "../api/replies.ts";
import type { JsonObject } from "../text/json.ts";
import { settleWithin } from "../time/settle-within.ts";
import type { Channel } from "./channel.ts";
import { garbled, NeedsStreamError, RpcError } from "./errors.ts";
import {
  discover,
  type Greeting,
  type Introduction,
  initialize,
  modernSender,
  type Send,
  unspokenVersions,
} from "./handshake.ts";
import { advertisedLists } from "./lists.ts";
import { methodOf } from "./pages.ts";

/** Python servers of earlier revisions stop answering everyone after one request that they do not know. */
const PROBE_SAFE_FROM = "2025-06-18";
/** How long the probe may take beyond the request that it runs beside. Some legacy servers never answer it. */
const PROBE_MS = 1_000;
const SSE_GUESS_MS = 3_000;

type Wire = "post_only" | "post_and_listen" | "sse";

/** A transport that is open, before any handshake. */
interface Link {
  channel: Channel;
  /** Whether the server's notifications can arrive between requests. */
  isListening: boolean;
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
  /** The server accepted `initialize`, and was then found to speak the new era too. */
  isUpgraded?: boolean;
}

export interface ConnectOptions extends Introduction {
  /** Tried first. For a modern server, the first page of each of its lists is asked for beside the handshake. */
  era?: Era;
  /** Open a legacy server's standalone stream too. */
  listens?: boolean;
  /** What a server is told if it asks for the client's roots. */
  roots?: JsonObject[];
  /** The signal's reason, a `ListingError`, is what the connection then fails with. */
  signal: AbortSignal;
}

/**
 * Connects to one MCP server, in whichever era it speaks. As ordinary clients do, it begins with `initialize`, unless
 * the server is known to be modern. Throws `ListingError`.
 */
export async function connect(connector: Connector, options: ConnectOptions): Promise<Connection> {
  const { era } = options;
  if (era && era.name !== "legacy") {
    try {
      return await (era.name === "modern" ? modern(connector, options, era.lists) : sse(connector, options));
    } catch (error) {
      if (!suggestsAnotherEra(error)) throw error;
    }
  }
  try {
    // A client's own connection is not probed again, nor moved to another era than the client's.
    return await (era?.name === "legacy" || (era && options.client)
      ? legacy(connector, options)
      : legacyOrBetter(connector, options));
  } catch (error) {
    if (!suggestsAnotherEra(error)) throw error;
    return afterRejection(error, connector, options);
  }
}

/** A server that speaks both eras gives its caching hints only in the new one, so it is probed once that is safe. */
async function legacyOrBetter(connector: Connector, options: ConnectOptions): Promise<Connection> {
  const callOff = new AbortController();
  const signal = AbortSignal.any([options.signal, callOff.signal]);
  let probe: Promise<Connection | Failure> | undefined;
  const giveUpProbe = (): void => {
    callOff.abort(garbled("no answer to the probe"));
    void probe?.then((late) => ("close" in late ? late.close() : undefined));
  };
  const session = await legacy(connector, options, (version) => {
    if (version >= PROBE_SAFE_FROM) probe ??= modern(connector, { ...options, signal }, []).catch(failureOf);
  }).catch((error: unknown) => {
    giveUpProbe();
    throw error;
  });
  if (!probe) return session;

  const answer = await settleWithin(probe, PROBE_MS);
  if (answer && "close" in answer) {
    await session.close();
    return { ...answer, isUpgraded: true };
  }
  giveUpProbe();
  const { code = "timeout", httpStatus = 0 } = answer ?? {};
  // These failures say nothing about the era. A 500, a hang-up or silence may be how a legacy server always takes the probe.
  if (httpStatus > 501 || code === "rate_limited") return { ...session, era: undefined };
  const isUnsure = httpStatus === 500 || code === "unreachable" || code === "timeout";
  return isUnsure ? { ...session, era: { name: "legacy", unsure: true } } : session;
}

/** Tries the other two ways. If they fail as vaguely, the first error is the one that tells most. */
async function afterRejection(rejection: unknown, connector: Connector, options: ConnectOptions): Promise<Connection> {
  const isSpoken = rejection instanceof RpcError || failureOf(rejection).httpStatus === 400;
  const ways = [
    ...(isSpoken ? [() => modern(connector, options, [])] : []),
    ...(connector.hasSse ? [() => sse(connector, options, SSE_GUESS_MS)] : []),
  ];
  for (const way of ways) {
    try {
      return await way();
    } catch (error) {
      const unspoken = unspokenVersions(error) ?? unspokenVersions(rejection);
      if (unspoken || !suggestsAnotherEra(error)) throw unspoken ?? error;
    }
  }
  throw rejection;
}

function modern(connector: Connector, options: ConnectOptions, expected: ListName[]): Promise<Connection> {
  return over(connector, "post_only", options, async (channel) => {
    await channel.start();
    const send = modernSender(channel, options);
    const greeting = discover(send);
    const pipelined = withPipelined(send, expected);
    // A command that does not know the request is greeted in the old way on the same process, since a start may be slow.
    if (
      !connector.hasSse &&
      (await greeting.then(
        () => false,
        (error) => error instanceof RpcError && !unspokenVersions(error),
      ))
    ) {
      channel.isModern = false;
      return openSession(channel, options, "legacy");
    }
    return {
      greeting: await greeting,
      send: pipelined,
      era: { name: "modern", lists: advertisedLists(await greeting) },
    };
  });
}

/** Asks for each list's first page now, and answers the first request for it with that. */
function withPipelined(send: Send, lists: ListName[]): Send {
  const methods = [...lists, ...(lists.includes("resources") ? (["resourceTemplates"] as const) : [])].map(methodOf);
  const early = new Map(methods.map((method) => [method, send(method)]));
  for (const answer of early.values()) answer.catch(() => {});
  return (method, ...rest) => {
    const answer = early.get(method) ?? send(method, ...rest);
    early.delete(method);
    return answer;
  };
}

/** `onAccepted` is told the revision as soon as the server has named it, ahead of the handshake's second request. */
async function legacy(
  connector: Connector,
  options: ConnectOptions,
  onAccepted?: (version: string) => void,
): Promise<Connection> {
  // A server that was told of roots may ask for them, on the standalone stream, before it answers.
  const listens = options.listens || Boolean(options.clientCapabilities.roots);
  try {
    return await over(connector, listens ? "post_and_listen" : "post_only", options, async (channel) => {
      await channel.start();
      return openSession(channel, options, "legacy", onAccepted);
    });
  } catch (error) {
    if (listens || !(error instanceof NeedsStreamError)) throw error;
    return legacy(connector, { ...options, listens: true }, onAccepted);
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

async function openSession(
  channel: Channel,
  options: ConnectOptions,
  name: "legacy" | "sse",
  onAccepted?: (version: string) => void,
): Promise<Greeted> {
  const greeting = await initialize(channel, options);
  onAccepted?.(greeting.protocolVersion);
  await channel.notify("notifications/initialized");
  return { greeting, send: (...request) => channel.request(...request), era: { name } };
}

/** Opens a link for a handshake, and closes it again if that fails. */
async function over(
  connector: Connector,
  wire: Wire,
  { signal, roots = [] }: ConnectOptions,
  handshake: (channel: Channel) => Promise<Greeted>,
): Promise<Connection> {
  signal.throwIfAborted();
  const link = connector.open(wire, signal);
  link.channel.roots = roots;
  try {
    return { ...link, ...(await handshake(link.channel)) };
  } catch (error) {
    await link.close();
    throw error;
  }
}

function suggestsAnotherEra(error: unknown): boolean {
  const { code, httpStatus = 0 } = failureOf(error);
  return code === "protocol_error" || (code === "http_error" && httpStatus <= 501);
}
