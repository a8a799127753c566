import { LIST_NAMES, type ListName } from "../api/codes.ts";
import { failureOf } from "../api/failure.ts";
import { isObject } from "../text/json.ts";
import { settleWithin } from "../time/settle-within.ts";
import { type Connection, type ConnectOptions, type Connector, connect, type Era } from "./connect.ts";
import { NeedsStreamError } from "./errors.ts";
import { type Found, readLists } from "./lists.ts";

/** How long a server with no tools yet gets to announce some. */
const LATE_TOOLS_MS = 1_000;
const MOST_READS = 3;

export interface Preflighted extends Found {
  era: Era | undefined;
}

interface ListOptions extends ConnectOptions {
  /** Default: all three. */
  lists?: readonly ListName[];
}

/** Connects to one MCP server, lists it, and disconnects. Throws `ListingError`. */
export async function listServer(connector: Connector, given: ListOptions): Promise<Preflighted> {
  const { era: known, lists = LIST_NAMES } = given;
  const expected =
    known?.name === "modern" ? { ...known, lists: known.lists.filter((name) => lists.includes(name)) } : known;
  const options = { ...given, era: expected };
  const connection = await connect(connector, options);
  const { era } = connection;
  try {
    return { ...(await listSteadily(connection, lists).finally(connection.close)), era };
  } catch (error) {
    const { code, httpStatus } = failureOf(error);
    const listens = error instanceof NeedsStreamError;
    // A 404 after the handshake means that the server lost the session, and the client is to open another.
    const needsAnother = era?.name !== "modern" && era?.name !== "sse" && (listens || httpStatus === 404);
    // An ordinary client would have stayed in the legacy session that this server had just accepted.
    const wasBetterBefore = connection.isUpgraded && ["protocol_error", "http_error"].includes(code);
    if (!needsAnother && !wasBetterBefore) throw error;
    const again = await connect(connector, { ...options, era: { name: "legacy" }, listens });
    return { ...(await listSteadily(again, lists).finally(again.close)), era: needsAnother ? era : undefined };
  }
}

/** Lists again where the server announces a change meanwhile, or has no tools yet and may soon. */
export async function listSteadily(connection: Connection, lists: readonly ListName[]): Promise<Found> {
  const { channel, send, greeting, era, isListening } = connection;
  const { tools } = greeting.capabilities;
  const mayAnnounce = era?.name !== "modern" && isObject(tools) && tools.listChanged === true;
  for (let reads = 1; ; reads++) {
    const before = channel.changes;
    const found = await readLists(send, greeting, lists);
    if (mayAnnounce && found.listing.tools.length === 0 && channel.changes === before) {
      if (!isListening) throw new NeedsStreamError();
      const announced = new Promise<void>((resolve) => {
        channel.onChange = resolve;
      });
      await settleWithin(announced, LATE_TOOLS_MS);
    }
    if (channel.changes === before || reads === MOST_READS) {
      channel.changesRead = before;
      // Not every client tries SSE by itself.
      if (era?.name === "sse") found.listing.transport = "sse";
      return { ...found, hints: { ...found.hints, usedRoots: channel.usedRoots || undefined } };
    }
  }
}
