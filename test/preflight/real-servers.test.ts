import { setTimeout as pause } from "node:timers/promises";
import { Client, SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { expect, test } from "vitest";
import { api, bearer } from "../support/api.ts";
import { everythingServer, legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { serviceProcess } from "../support/processes.ts";
import { redisEnv, twoReplicas, world } from "../support/world.ts";

const methods = (server) => server.requests.splice(0).map(({ method }) => method);

async function byOfficialClient({ url, sse }) {
  const client = new Client({ name: "test", version: "1" }, sse ? {} : { versionNegotiation: { mode: "auto" } });
  const transport = new (sse ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(url));
  await client.connect(transport);
  const [{ tools }, { resources }, { prompts }] = await Promise.all([
    client.listTools(),
    client.listResources(),
    client.listPrompts(),
  ]);
  await transport.terminateSession?.();
  await client.close();
  return { tools, resources, prompts, ...(client.getInstructions() && { instructions: client.getInstructions() }) };
}

test.each([
  ["server-everything over HTTP", () => everythingServer(), 13, "2025-11-25"],
  ["server-everything over SSE", () => everythingServer({ sse: true }), 13, "2025-11-25"],
  ["a server on /sdk", () => legacyServer(), 2, "2025-11-25"],
  [
    "a dual-era server",
    () => mcpServer({ resources: [{ name: "r", uri: "x://r" }], prompts: [{ name: "p" }] }),
    2,
    "2026-07-28",
  ],
  ["a 2026-only server", () => mcpServer({ only2026: true, instructions: "Be kind." }), 2, "2026-07-28"],
])(
  "%s: right when cold; not asked when warm, with a new token, or after a kill",
  async (_, start, count, protocolVersion) => {
    const server = await start();
    const expected = await byOfficialClient(server);
    const env = redisEnv();
    const first = await serviceProcess(env);
    const plan = (service, token) => api(service.url).one("s", { url: server.url, headers: bearer(token) });

    const cold = await plan(first, "token-one");
    expect(cold).toMatchObject({
      status: "listed",
      reason: "first_seen",
      listing: { ...expected, protocolVersion, warnings: [] },
    });
    expect(cold.tools).toHaveLength(count);
    await until(() => !server.sessions?.size);
    methods(server);

    const warm = {
      status: "reused",
      source: "session",
      digest: cold.digest,
      listing: cold.listing,
      expiresAt: cold.expiresAt,
    };
    expect(await plan(first, "token-one")).toMatchObject(warm);
    expect(await plan(first, "token-two")).toMatchObject(warm);
    await first.kill();
    expect(await plan(await serviceProcess(env), "token-three")).toMatchObject(warm);
    expect(methods(server)).toEqual([]);
  },
);

test("the declared capabilities reach the server", async () => {
  const [{ a }, { url }] = [await world(), await everythingServer()];
  const count = async (clientCapabilities) => (await a.one("s", { url }, { clientCapabilities })).tools.length;
  expect([
    await count({}),
    await count({ roots: {} }),
    await count({ roots: {}, sampling: {}, elicitation: {} }),
  ]).toEqual([13, 14, 16]);
});

test("the era is remembered on every replica, and a legacy session is ended", async () => {
  const [{ a, b }, server] = [await twoReplicas(), await legacyServer()];
  const session = ["initialize", "notifications/initialized", "tools/list", "DELETE"];
  await a.one("s", { url: server.url });
  await until(() => server.sessions.size === 0);
  const first = methods(server);
  expect([first[0], first.toSorted()]).toEqual(["initialize", ["server/discover", ...session].sort()]);
  await b.one("other", { url: server.url });
  await until(() => server.sessions.size === 0);
  expect(methods(server)).toEqual(session);
});

test("a known 2026 server is listed in one round trip", async () => {
  const [{ a }, server] = [await world(), await mcpServer({ resources: [], prompts: [] })];
  await a.one("s", { url: server.url });
  methods(server);
  // Nothing is answered until all five requests have come.
  server.refuse = () => until(() => server.requests.length === 5).then(() => undefined);
  expect(await a.one("s", { url: server.url, refresh: true })).toMatchObject({ status: "listed" });
});

test("a server that has changed its era is probed again", async () => {
  const [{ a }, server] = [await world(), await mcpServer()];
  const versionWithout = async (method) => {
    server.refuse = (request) => request.method === method && 400;
    return (await a.one("s", { url: server.url, refresh: true })).listing.protocolVersion;
  };
  expect([
    await versionWithout("server/discover"),
    await versionWithout("initialize"),
    await versionWithout("server/discover"),
  ]).toEqual(["2025-11-25", "2026-07-28", "2025-11-25"]);
});

test.each([429, 503])("no era is learnt from a probe answered with %i", async (status) => {
  const [{ a }, server] = [
    await world(),
    await mcpServer({ refuse: ({ method }) => method === "server/discover" && status }),
  ];
  await a.one("s", { url: server.url });
  server.refuse = undefined;
  expect(await a.one("s", { url: server.url, refresh: true })).toMatchObject({ ttlMs: 600_000 });
});

test("a 2026-only server that is slow to answer the probe is still listed", async () => {
  const server = await mcpServer({ only2026: true });
  server.refuse = async ({ method }) => void (method === "server/discover" && (await pause(1500)));
  expect(await (await world()).a.one("s", { url: server.url })).toMatchObject({ tools: ["alpha", "beta"] });
});
