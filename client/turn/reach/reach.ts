import { setMaxListeners } from "node:events";
import { LIST_NAMES } from "../../../core/api/codes.ts";
import { failureOf, ListingError } from "../../../core/api/failure.ts";
import type { PlanRequest } from "../../../core/api/requests.ts";
import { withTraceparent } from "../../../core/api/traceparent.ts";
import { type Connection, type Connector, connect, type Era } from "../../../core/mcp/connect.ts";
import type { Dialer } from "../../../core/mcp/dialer.ts";
import type { Introduction } from "../../../core/mcp/handshake.ts";
import type { Endpoint } from "../../../core/mcp/http-link.ts";
import { listServer, listSteadily } from "../../../core/mcp/list-server.ts";
import type { Found } from "../../../core/mcp/lists.ts";
import { withTimeLimit } from "../../../core/time/time-limit.ts";
import type { Flow } from "../../files/valve.ts";
import { enterGate } from "./start-gate.ts";
import { stdioConnector } from "./stdio-connector.ts";
import type { Target } from "./targets.ts";

// The one way in which the runner reaches a server. A warm turn does not import it.

export interface ReachOptions extends Introduction {
  roots?: PlanRequest["roots"];
  /** How the service last spoke to the server, which saves a listing the probe. */
  knownEra?: Era["name"];
  env: NodeJS.ProcessEnv;
  /** A command's stderr is passed on to ours. */
  showsStderr: boolean;
  /** For a connection that carries calls. */
  flow?: Flow;
  cacheDir: string | undefined;
  timeoutMs: number;
  /** Calls it off, which is no failure of the server's. */
  signal: AbortSignal;
}

/** `isPartial`: the resources could not be listed. The tools are of use without them, but are not to be stored. */
export type Shown = Found & { isPartial?: boolean };

/** Lists a server at its `connectUrl`, or else where it is called, and disconnects. */
export function list(target: Target, options: ReachOptions): Promise<Shown> {
  const { server } = target;
  return throughGate(target, options, "listed", async (signal) => {
    const { connector } = await connectorFor(target, server.connectUrl ?? server.url, options, signal);
    return listServer(connector, {
      ...options,
      lists: server.lists,
      era: eraOf(target, options),
      signal,
    });
  });
}

/** Lists a server over a connection that stays open for calls, so that a command starts only once. */
export function listAndStay(target: Target, options: ReachOptions): Promise<Shown & { connection: Connection }> {
  return throughGate(target, options, "listed", async (signal) => {
    // A listing over HTTP is made in the server's newest era, as the service makes it, and so not as the client.
    const client = target.launch && options.client;
    const connection = await open(target, { ...options, client, signal }, eraOf(target, options));
    try {
      return { ...(await listOver(connection, target)), connection };
    } catch (error) {
      await connection.close();
      throw error;
    }
  });
}

/** Connects for calls, in this era if the server speaks it. */
export function connectTo(target: Target, options: ReachOptions, era: Era): Promise<Connection> {
  return throughGate(target, options, "reached", (signal) => open(target, { ...options, signal }, era));
}

export function listOver(connection: Connection, { server }: Target): Promise<Shown> {
  return listSteadily(connection, server.lists ?? LIST_NAMES).catch(async (error: unknown) => {
    if (failureOf(error).code !== "incomplete") throw error;
    const { listing, hints } = await listSteadily(connection, ["tools"]);
    return { listing: { ...listing, resources: undefined, prompts: undefined }, hints, isPartial: true };
  });
}

async function open(target: Target, options: ReachOptions, era: Era | undefined): Promise<Connection> {
  const { connector, dialer } = await connectorFor(target, target.server.url, options);
  try {
    const connection = await connect(connector, { ...options, era, listens: true });
    let closing: Promise<void> | undefined;
    // Only once, or a second caller would end the sockets under the first one's goodbye.
    const close = (): Promise<void> =>
      (closing ??= Promise.resolve()
        .then(connection.close)
        .finally(() => dialer?.close()));
    return { ...connection, close };
  } catch (error) {
    await dialer?.close();
    throw error;
  }
}

/** Every start has a time limit, and a command's goes through the start gate. */
function throughGate<T>(
  target: Target,
  { cacheDir, timeoutMs, signal: stop }: ReachOptions,
  goal: "listed" | "reached",
  start: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const advice = target.launch ? " If its command downloads it, install it first or allow longer." : "";
  const message = `The server was not ${goal} by the deadline.${advice}`;
  const stopError = new ListingError("unreachable", "The turn is over.");
  return withTimeLimit({ ms: timeoutMs, message, stop, stopError }, async (signal) => {
    const leave = await enterGate(target, cacheDir, { signal, endsAt: Date.now() + timeoutMs });
    try {
      const result = await start(signal);
      leave("started");
      return result;
    } catch (error) {
      leave(error instanceof ListingError && !stop.aborted ? error.failure : "called_off");
      throw error;
    }
  });
}

/** With `ends`, its connections are for one listing, and the signal ends their sockets. */
async function connectorFor(
  { server, launch, credentials }: Target,
  url: string,
  { env, traceparent, showsStderr, flow }: ReachOptions,
  ends?: AbortSignal,
): Promise<{ connector: Connector; dialer?: Dialer }> {
  if (launch) return { connector: stdioConnector(launch, { lasts: !ends, showsStderr, flow }) };
  // These modules load undici and the MCP SDK, which a command does not need.
  const { Dialer } = await import("../../../core/mcp/dialer.ts");
  const { httpConnector } = await import("../../../core/mcp/http-connector.ts");
  if (ends) setMaxListeners(0, ends);
  try {
    const dialer = new Dialer({ rules: undefined, env, signal: ends });
    const headers = withTraceparent(server.headers ?? {}, traceparent);
    const authorize: Endpoint["authorize"] =
      credentials &&
      ((send, mayRenew) => credentials.authorize((latest) => send(withTraceparent(latest, traceparent)), mayRenew));
    const endpoint = { url, headers, authorize, lasts: !ends, whenRead: flow?.toClient.whenRead };
    return { connector: httpConnector(dialer, endpoint), dialer };
  } catch {
    throw new ListingError("egress_denied", "HTTP_PROXY or HTTPS_PROXY is not a proxy that the runner can use.");
  }
}

/** A command that accepts `initialize` is not probed, since that would take a second process. */
function eraOf({ server, launch, prefersModern }: Target, { knownEra }: ReachOptions): Era | undefined {
  if (launch) return prefersModern ? { name: "modern", lists: [] } : { name: "legacy" };
  const name = server.type === "sse" ? "sse" : knownEra;
  return name === "modern" ? { name, lists: [] } : name && { name };
}
