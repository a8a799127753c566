import { failureOf } from "../core/failure.ts";
import { type Connection, type ConnectOptions, type Connector, connect, type Era } from "./connect.ts";
import { NeedsStreamError } from "./errors.ts";
import { type Found, readLists } from "./lists.ts";

export interface Preflighted extends Found {
  era: Era | undefined;
}

/** Connects to one MCP server, lists it, and disconnects. It throws `ListingError`. */
export async function listServer(connector: Connector, options: ConnectOptions): Promise<Preflighted> {
  const connection = await connect(connector, options);
  const { era } = connection;
  try {
    return { ...(await listAndClose(connection)), era };
  } catch (error) {
    const listens = error instanceof NeedsStreamError;
    // A 404 after the handshake means that the server lost the session, and the client is to open another.
    if (era?.name === "modern" || era?.name === "sse" || !(listens || failureOf(error).httpStatus === 404)) throw error;
    return { ...(await listAndClose(await connect(connector, { ...options, era: { name: "legacy" }, listens }))), era };
  }
}

function listAndClose(connection: Connection): Promise<Found> {
  return readLists(connection.send, connection.greeting).finally(connection.close);
}
