import {
  type FetchLike,
  SSEClientTransport,
  SseError,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { Channel } from "./channel.ts";
import type { Connector } from "./connect.ts";
import type { Dialer } from "./dialer.ts";
import { garbled } from "./errors.ts";
import { type Endpoint, HttpLink } from "./http-link.ts";

/** A server may end an answer's stream early, for the client to resume it. */
const RESUMING = {
  initialReconnectionDelay: 50,
  maxReconnectionDelay: 500,
  reconnectionDelayGrowFactor: 2,
  maxRetries: 2,
};

export function httpConnector(dialer: Dialer, endpoint: Endpoint): Connector {
  return {
    hasSse: true,
    open(wire, signal) {
      const link = new HttpLink(dialer, endpoint, wire);
      // undici's types and Node's own name the same classes.
      const options = { fetch: link.fetch.bind(link) as unknown as FetchLike, redirectPolicy: "follow" } as const;
      const transport =
        wire === "sse"
          ? new SSEClientTransport(link.url, options)
          : new StreamableHTTPClientTransport(link.url, { ...options, reconnectionOptions: RESUMING });
      const channel = new Channel(transport, signal);
      link.onFailure = (error) => channel.fail(error);
      transport.onerror = (error) => {
        if (error instanceof SseError) channel.fail(garbled("its event stream ended early, or is none"));
      };
      return {
        channel,
        async close() {
          await channel.close();
          // Not awaited: the goodbye must not hold up the plan.
          void link.end();
        },
      };
    },
  };
}
