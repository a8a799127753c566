// MCP servers built on the official SDKs, on loopback, behind a front that counts, delays and refuses requests.
import { randomUUID } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import { getRequestListener } from "@hono/node-server";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import {
  CallToolRequestSchema,
  ListRootsResultSchema,
  ListToolsRequestSchema,
} from "@modelcontextprotocol/sdk/types.js";
import { createMcpHandler, Server } from "@modelcontextprotocol/server";
import { atEnd } from "./cleanup.ts";
import { gate, serveHttp, textOf } from "./net.ts";

export function tool(name, more = {}) {
  return { name, description: `Does ${name}.`, inputSchema: { type: "object", properties: {} }, ...more };
}

/** Its fields can be changed while it runs. `tools` is names, definitions, or a function of the request's headers. */
function stateOf(options) {
  const holds = [];
  const state = {
    tools: ["alpha", "beta"],
    delayMs: 0,
    requests: [],
    /** How often its tools were listed. */
    listings: 0,
    callTool: ({ params: { name } }) =>
      state.knowsNoTool
        ? { isError: true, content: [{ type: "text", text: `Tool ${name} not found` }] }
        : { content: [{ type: "text", text: `${name} was called` }] },
    ...options,
    /** Keeps the next `tools/list` from answering, after it has looked at its tools. */
    hold() {
      const [arrival, release] = [gate(), gate()];
      holds.push({ arrival, release });
      atEnd(release.open);
      return { arrived: arrival.opened, release: release.open };
    },
    async listTools(headers) {
      state.listings++;
      const tools = typeof state.tools === "function" ? state.tools(headers) : state.tools;
      const result = { tools: tools.map((each) => (typeof each === "string" ? tool(each) : each)) };
      const held = holds.shift();
      held?.arrival.open();
      await held?.release.opened;
      return result;
    },
  };
  return state;
}

async function behindFront(state, path, serve) {
  const front = async (request, response) => {
    const text = await textOf(request).catch(() => "");
    const body = text ? JSON.parse(text) : undefined;
    const seen = { method: body?.method ?? request.method, headers: request.headers, url: request.url, body };
    state.requests.push(seen);
    if (state.delayMs) await pause(state.delayMs);
    const refusal = await state.refuse?.(seen);
    if (refusal) response.writeHead(refusal.status ?? refusal, refusal.headers).end(refusal.body);
    else await serve(request, response, body);
  };
  return Object.assign(state, { url: (await serveHttp(front, undefined, state.port)) + path });
}

/** On `@modelcontextprotocol/server`: both eras, or with `only2026` the new one alone. */
export function mcpServer(options = {}) {
  const state = stateOf({ ttlMs: 600_000, cacheScope: "private", ...options });
  const build = ({ requestInfo }) => {
    const lists = ["resources", "prompts"].filter((name) => state[name]);
    const capabilities = Object.fromEntries(["tools", ...lists].map((name) => [name, {}]));
    const server = new Server({ name: "modern", version: "1.0.0" }, { capabilities, instructions: state.instructions });
    const hints = { ttlMs: state.ttlMs, cacheScope: state.cacheScope };
    server.setRequestHandler("tools/list", async () => ({
      ...(await state.listTools(Object.fromEntries(requestInfo.headers))),
      ...hints,
    }));
    server.setRequestHandler("tools/call", (...given) => state.callTool(...given));
    for (const name of lists) server.setRequestHandler(`${name}/list`, () => ({ [name]: state[name], ...hints }));
    return server;
  };
  const handler = createMcpHandler(build, { legacy: state.only2026 ? "reject" : "stateless" });
  return behindFront(state, "/mcp", (request, response, parsedBody) =>
    getRequestListener((web) => handler.fetch(web, { parsedBody }), { overrideGlobalObjects: false })(
      request,
      response,
    ),
  );
}

/** On `@modelcontextprotocol/sdk`, with sessions. */
export function legacyServer(options = {}) {
  const state = stateOf(options);
  return hostLegacy(state, () => {
    const server = new McpServer(
      { name: "legacy", version: "1.0.0" },
      { capabilities: { tools: {} }, instructions: state.instructions },
    );
    server.server.setRequestHandler(ListToolsRequestSchema, async (_, { requestInfo, sendRequest }) => {
      if (!state.toolsFromRoots || !server.server.getClientCapabilities().roots)
        return state.listTools(requestInfo?.headers);
      const { roots } = await sendRequest({ method: "roots/list" }, ListRootsResultSchema);
      return { tools: roots.map(({ name }) => tool(`in_${name}`)) };
    });
    server.server.setRequestHandler(CallToolRequestSchema, (...given) => state.callTool(...given));
    return { server };
  });
}

/** The reference server. Its own launcher would bind every interface. */
export async function everythingServer(options = {}) {
  const { createServer } = await import("@modelcontextprotocol/server-everything/dist/server/index.js");
  return hostLegacy(stateOf(options), createServer);
}

function hostLegacy(state, build) {
  const sessions = new Map();
  state.sessions = sessions;
  const connect = async (transport) => {
    const { server, cleanup } = build();
    transport.onclose = () => {
      sessions.delete(transport.sessionId);
      cleanup?.(transport.sessionId);
    };
    await server.connect(transport);
    return transport;
  };
  atEnd(() => Promise.all([...sessions.values()].map((transport) => transport.close())));

  if (state.sse) {
    return behindFront(state, "/sse", async (request, response, body) => {
      if (request.method === "GET") {
        const transport = new SSEServerTransport("/messages", response);
        sessions.set(transport.sessionId, transport);
        return connect(transport);
      }
      const session = sessions.get(new URL(request.url, state.url).searchParams.get("sessionId"));
      return session ? session.handlePostMessage(request, response, body) : response.writeHead(404).end();
    });
  }
  return behindFront(state, "/mcp", async (request, response, body) => {
    const id = request.headers["mcp-session-id"];
    if (id && !sessions.has(id)) return response.writeHead(404).end();
    const onsessioninitialized = (newId) => sessions.set(newId, transport);
    const transport =
      sessions.get(id) ??
      (await connect(new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized })));
    await transport.handleRequest(request, response, body);
  });
}
