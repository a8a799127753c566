import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { LIMITS } from "../core/limits.ts";

/** Longer than a balancer's idle time-out, so that it is never we who close a connection about to be used. */
const KEEP_ALIVE_MS = 75_000;
const HEADERS_MS = 10_000;

interface Listening {
  url: string;
  /** Stops accepting, and resolves when the requests in flight are answered. */
  close(): Promise<void>;
}

export async function listen(app: RequestListener, host: string, port: number): Promise<Listening> {
  const options = { keepAliveTimeout: KEEP_ALIVE_MS, headersTimeout: HEADERS_MS, requestTimeout: LIMITS.deadlineMs };
  const server = createServer({ ...options, connectionsCheckingInterval: 1_000 }, app);
  await once(server.listen(port, host), "listening");
  return {
    url: `http://${host.includes(":") ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`,
    async close() {
      const lastResort = setTimeout(() => server.closeAllConnections(), LIMITS.deadlineMs + 1_000);
      await once(server.close(), "close");
      clearTimeout(lastResort);
    },
  };
}
