import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { LIMITS } from "../../core/api/limits.ts";

const HEADERS_MS = 10_000;
/** A connection beyond it is not refused but ignored, and its client waits a second before it tries again. */
const BACKLOG = 4_096;

interface Listening {
  url: string;
  /** Stops accepting, and resolves when the requests in flight are answered. */
  close(): Promise<void>;
}

export interface ListenSettings {
  host: string;
  port: number;
  /** Longer than a balancer's idle time-out, so that it is never we who close a connection about to be used. */
  keepAliveMs: number;
}

export async function listen(app: RequestListener, { host, port, keepAliveMs }: ListenSettings): Promise<Listening> {
  const options = { keepAliveTimeout: keepAliveMs, headersTimeout: HEADERS_MS, requestTimeout: LIMITS.deadlineMs };
  const server = createServer({ ...options, connectionsCheckingInterval: 1_000 }, app);
  await once(server.listen({ port, host, backlog: BACKLOG }), "listening");
  return {
    url: `http://${host.includes(":") ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`,
    async close() {
      const lastResort = setTimeout(() => server.closeAllConnections(), LIMITS.deadlineMs + 1_000);
      await once(server.close(), "close");
      clearTimeout(lastResort);
    },
  };
}
