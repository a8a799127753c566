// As much of Pi as the extension talks to, so that its logic runs without Pi. test/pi runs it on the real one.
import { EventEmitter, once } from "node:events";
import { SEED_VERSION } from "../../client/pi/protocol.ts";
import { tool } from "../support/mcp-servers.ts";

const EVERY_TOOL = { allowed: null, denied: [], unanswerable: [] };

export function seededServer(name, more = {}) {
  return {
    name,
    status: "seeded",
    config: { url: `http://127.0.0.1:1/${name}`, exposure: "direct" },
    listing: { tools: [tool("alpha")], resources: [], prompts: [], capabilities: { tools: {} }, warnings: [] },
    askTools: [],
    policy: EVERY_TOOL,
    secrets: [],
    ...{ preconnect: false, hung: false, slow: false, supplies: false },
    ...more,
  };
}

/** The runner's end: `update` changes a server of the seed, and `notes` are what the extension has said. */
export function fakeLink(servers, more = {}) {
  const changes = new EventEmitter();
  const link = {
    env: {},
    notes: [],
    seed: {
      version: SEED_VERSION,
      common: { policy: EVERY_TOOL, askTools: [] },
      isPlanned: true,
      holdUntil: Date.now() + 60_000,
      rest: {},
      servers,
      ...more,
    },
    note: (note) => link.notes.push(note),
    async until(isMet) {
      while (!isMet(link.seed)) await once(changes, "seed");
    },
    update(name, news) {
      const servers = link.seed.servers.map((each) => (each.name === name ? { ...each, ...news } : each));
      link.seed = { ...link.seed, servers };
      changes.emit("seed");
    },
  };
  return link;
}

export function fakeApi(commands = []) {
  const handlers = new EventEmitter();
  const api = {
    events: new EventEmitter(),
    sent: [],
    registered: new Set(),
    on: (event, handler) => handlers.on(event, handler),
    /** Gives the handlers' results. */
    fire: (event, ...args) => Promise.all(handlers.listeners(event).map((handler) => handler(...args))),
    getCommands: () => commands.map((name) => ({ name, sourceInfo: { path: "adapter" } })),
    getAllTools: () => [],
    sendUserMessage: (text) => api.sent.push(text),
    registerMcpServer(name, config) {
      if (config.timeout === "soon") throw new Error('Invalid MCP server registered by extension "x": bad timeout');
      api.registered.add(name);
    },
    unregisterMcpServer: (name) => api.registered.delete(name),
  };
  return api;
}

/** Pi's own transport, to a legacy server whose fields can be changed. */
export function fakeServer(more = {}) {
  const server = { tools: [tool("alpha")], received: [], opened: 0, ...more };
  server.open = () => {
    const events = new EventEmitter();
    const listen = (event) => (listener) => events.on(event, listener);
    const results = {
      initialize: () => ({ protocolVersion: "2025-11-25", capabilities: { tools: {} } }),
      "tools/list": () => ({ tools: server.tools }),
      "tools/call": () => server.callResult ?? { content: [] },
    };
    server.opened++;
    return {
      ...{ onMessage: listen("message"), onError: listen("fault"), onClose: listen("close") },
      start: async () => {},
      close: async () => void events.emit("close"),
      async send({ id, method }) {
        server.received.push(method);
        if (server.status && method === "tools/call") throw Object.assign(new Error("HTTP"), { status: server.status });
        if (id !== undefined) queueMicrotask(() => events.emit("message", { id, result: results[method]() }));
      },
    };
  };
  return server;
}

/** Talks over a transport as Pi's client does: it lists again when it is told of a change. */
export function piClient(transport) {
  const answers = new EventEmitter();
  let count = 0;
  const request = async (method) => {
    const id = ++count;
    const [[{ result }]] = await Promise.all([
      once(answers, String(id)),
      transport.send({ jsonrpc: "2.0", id, method }),
    ]);
    return result;
  };
  transport.onMessage((message) =>
    message.method ? request("tools/list") : answers.emit(String(message.id), message),
  );
  return {
    request,
    async start() {
      await transport.start();
      await request("initialize");
      await transport.send({ jsonrpc: "2.0", method: "notifications/initialized" });
      return (await request("tools/list")).tools.map(({ name }) => name);
    },
  };
}
