import { setTimeout as pause } from "node:timers/promises";
import {
  type FetchLike,
  SSEClientTransport,
  SseError,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { ListingError } from "../api/failure.ts";
import { settleWithin } from "../time/settle-within.ts";
import { Channel } from "./channel.ts";
import type { Connector } from "./connect.ts";
import type { Dialer } from "./dialer.ts";
import { garbled, NeedsStreamError } from "./errors.ts";
import { type Endpoint, HttpLink } from "./http-link.ts";

const GOODBYE_MS = 500;
/** How long a result may take to come on the standalone stream, once its request's own has ended. */
const OTHER_STREAM_MS = 10_000;

/** A server may end an answer's stream early, for the client to resume it. */
const RESUMING = {
  initialReconnectionDelay: 50,
  maxReconnectionDelay: 500,
  reconnectionDelayGrowFactor: 2,
  maxRetries: 2,
};

export function httpConnector(dialer: Dialer, endpoint: Endpoint): Connector {
  // Some balancers keep a client on one server by a cookie. They last as long as this connector, and are never stored.
  const cookies = new Map<string, string>();
  return {
    hasSse: true,
    open(wire, signal) {
      const link = new HttpLink(dialer, endpoint, wire, cookies);
      // undici's types and Node's own name the same classes.
      const options = { fetch: link.fetch.bind(link) as unknown as FetchLike, redirectPolicy: "follow" } as const;
      const transport =
        wire === "sse"
          ? new SSEClientTransport(link.url, options)
          : new StreamableHTTPClientTransport(link.url, {
              ...options,
              reconnectionOptions: endpoint.lasts ? undefined : RESUMING,
            });
      const channel = new Channel(transport, signal, endpoint.lasts);
      link.onFailure = (error) => channel.fail(error);
      let hasJustBroken = false;
      channel.onStreamEnd = async () => {
        if (hasJustBroken && endpoint.lasts)
          return new ListingError("unreachable", "The connection was cut before the result.");
        if (wire === "post_only") return new NeedsStreamError();
        if (await link.isListening) await pause(OTHER_STREAM_MS, undefined, { ref: false });
        return garbled("its stream ended before the result");
      };
      transport.onerror = (error) => {
        // The SDK tells of a broken stream here, and then at once that the stream has ended.
        hasJustBroken = true;
        queueMicrotask(() => {
          hasJustBroken = false;
        });
        if (error instanceof SseError) channel.fail(garbled("its event stream ended early, or is none"));
      };
      return {
        channel,
        isListening: wire !== "post_only",
        async close() {
          await channel.close();
          const goodbye = link.end();
          // Ending the MCP session must not hold up a plan. After a turn it gets a moment, since the process may end next.
          if (endpoint.lasts) await settleWithin(goodbye, GOODBYE_MS);
        },
      };
    },
  };
}
