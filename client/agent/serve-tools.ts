import { randomUUID, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { sha256 } from "../../core/text/hash.ts";
import type { ToolStoreError } from "../errors.ts";
import { END_WAIT_MS } from "../turn/deadline.ts";
import { openTurn } from "../turn/opening.ts";
import { checkOptions } from "../turn/options.ts";
import { AgentTurn, type ToolsReport } from "./agent-turn.ts";
import { Endpoint, refuse } from "./endpoint.ts";
import { type OpenToolsOptions, TOOLS_OPTIONS } from "./open-tools.ts";

/** A server's entry for an agent's configuration. */
export interface ServedEntry {
  type: "http";
  url: string;
  headers: Record<string, string>;
}

export interface ServedTools {
  /** Each server that is switched on, under its own name. The headers hold the turn's secret. */
  mcpServers: Record<string, ServedEntry>;
  /** As it stands: a server that the turn still waits for is not in it yet. */
  readonly report: ToolsReport[];
  /** Calls to the store that failed. The turn went on without them. */
  readonly storeErrors: ToolStoreError[];
  /** Tells the service what the turn saw, and ends every connection. A listing under way gets the rest of the deadline. */
  close(): Promise<void>;
}

/**
 * Serves a turn's servers on one loopback port, each at its own address, to any agent that takes a URL. It resolves before
 * the plan is made, and throws as `openTools` does.
 *
 * @example
 * const { mcpServers, close } = await serveTools({ store, sessionId, scope, config });
 * for await (const message of query({ prompt, options: { mcpServers } })) console.log(message);
 * await close();
 */
export async function serveTools(options: OpenToolsOptions): Promise<ServedTools> {
  checkOptions(options, TOOLS_OPTIONS);
  const { approve, roots, clientCapabilities } = options;
  const opening = await openTurn({ ...options, unattended: !approve });
  const names = opening.config.servers
    .filter(({ plan, agentOnly }) => !plan.disabled && (!agentOnly || options.headers))
    .map(({ name }) => name);
  return serve(new AgentTurn(opening, { approve, roots, clientCapabilities, keepsDigits: true }), names);
}

export async function serve(turn: AgentTurn, names: string[]): Promise<ServedTools> {
  const authorization = `Bearer ${randomUUID()}`;
  // By number, since a name such as `..` would not survive in a path.
  const endpoints = new Map(names.map((name, i) => [`/${i}/mcp`, new Endpoint(turn, name)]));
  const take = (request: IncomingMessage, response: ServerResponse): void => {
    const { host = "", origin, authorization: given = "" } = request.headers;
    const endpoint = endpoints.get(request.url ?? "");
    if (!/^(127\.0\.0\.1|localhost):\d+$/.test(host) || (origin !== undefined && origin !== `http://${host}`))
      refuse(response, 403, "No web page is served.");
    else if (!timingSafeEqual(Buffer.from(sha256(given)), Buffer.from(sha256(authorization))))
      refuse(response, 401, "Send the turn's secret, as the server's entry has it.");
    else if (!endpoint) refuse(response, 404, "The turn has no such server.");
    else endpoint.take(request, response).catch(() => response.destroy());
  };
  // A call may take any time, and an agent may think for long between two of them.
  const listener = createServer({ requestTimeout: 0, keepAliveTimeout: 0 }, take).listen(0, "127.0.0.1");
  await once(listener, "listening");
  const origin = `http://127.0.0.1:${(listener.address() as AddressInfo).port}`;
  const entryOf = (i: number): ServedEntry => ({
    type: "http",
    url: `${origin}/${i}/mcp`,
    headers: { Authorization: authorization },
  });

  const close = async (): Promise<void> => {
    turn.opening.options.signal?.removeEventListener("abort", close);
    listener.close().closeAllConnections();
    await turn.close(Math.max(END_WAIT_MS.listings, turn.opening.deadline.leftMs()));
  };
  turn.opening.options.signal?.addEventListener("abort", close);
  return {
    mcpServers: Object.fromEntries(names.map((name, i) => [name, entryOf(i)])),
    get report() {
      return turn.report;
    },
    get storeErrors() {
      return turn.storeErrors;
    },
    close,
  };
}
