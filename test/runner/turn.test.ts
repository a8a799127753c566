import { existsSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { expect, test } from "vitest";
import { U2 } from "../support/api.ts";
import { tempDir } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { freePort, relay, serveHttp, until } from "../support/net.ts";
import { cli } from "../support/processes.ts";
import { isRunning, runner, spyOn, stdioServer } from "../support/runner.ts";
import { KEYS, WITH_KEYS, world } from "../support/world.ts";

/** Longer than the runner lets the service be silent. */
const SLOW_MS = 3000;
const toolsOf = ({ plan }) => plan.listings[plan.servers[0].digest].tools.map(({ name }) => name);

async function slowAfter(firstTurn, options) {
  const [replicas, server] = [await world(), await mcpServer(options)];
  await firstTurn(runner(replicas.a.url).prepare, server.url);
  Object.assign(server, { tools: ["new"], delayMs: SLOW_MS });
  return { ...replicas, server, prepare: runner(replicas.a.url).prepare };
}

test("refresh of a slow server gives its new tools, and not a shared listing's old ones, in one plan", async () => {
  const { prepare, server, logs } = await slowAfter((first, url) => first({ crm: { url } }, { sessionId: "other" }), {
    cacheScope: "public",
  });
  expect(toolsOf(await prepare({ crm: { url: server.url, toolStore: { refresh: true } } }))).toEqual(["new"]);
  expect(logs.filter(({ msg, sessionId }) => msg === "plan" && sessionId === "s")).toHaveLength(1);
});

test("staleIfErrorMs serves nothing stale from a server that is only slow", async () => {
  const { prepare, server } = await slowAfter((first, url) => first({ crm: { url } }), { ttlMs: 0 });
  expect(toolsOf(await prepare({ crm: { url: server.url, toolStore: { staleIfErrorMs: 60_000 } } }))).toEqual(["new"]);
});

test.each([
  ["Redis down", undefined],
  ["no scope", { scope: null }],
])("with %s, a slow server is listed once and seeded", async (_, more) => {
  const [redis, server] = [
    await relay(process.env.TEST_REDIS_URL),
    await mcpServer({
      refuse: ({ method }) => method === "tools/list" && new Promise((done) => setTimeout(done, SLOW_MS)),
    }),
  ];
  const { a } = await world("redis", { REDIS_URL: redis.url });
  if (!more) redis.cut();
  const turn = await runner(a.url).prepare({ crm: { url: server.url } }, more);
  expect([turn.report[0].status, server.listings, turn.storeErrors]).toEqual(["seeded", 1, []]);
});

test("the runner lists its own servers while the service is still listing another", async () => {
  const [{ a }, slow, files] = [await world(), await mcpServer(), stdioServer()];
  const held = slow.hold();
  const turn = runner(a.url).prepare({ slow: { url: slow.url }, files: files.entry });
  await until(async () => (await a.inspect("s")).servers.length === 1);
  held.release();
  expect((await turn).report).toMatchObject([{ status: "seeded" }, { status: "seeded" }]);
});

test("a server that the service has no room for is listed here", async () => {
  const [{ a }, blocking, server] = [
    await world("redis", { TOOL_STORE_MAX_LISTINGS: "1" }),
    await mcpServer(),
    await mcpServer(),
  ];
  const held = blocking.hold();
  const other = a.one("other", { url: blocking.url });
  await held.arrived;
  expect((await runner(a.url).prepare({ crm: { url: server.url } })).report).toMatchObject([{ status: "seeded" }]);
  held.release();
  await other;
});

test("a service that falls silent in mid-answer is given up on", async () => {
  const server = await mcpServer();
  const line = { servers: [], dropped: [], listings: {}, pending: [{ name: "crm", reason: "expired", queued: false }] };
  const url = await serveHttp((_, response) =>
    response.writeHead(200, { "content-type": "application/x-ndjson" }).write(`${JSON.stringify(line)}\n`),
  );
  expect(await runner(url).prepare({ crm: { url: server.url } })).toMatchObject({
    report: [{ status: "seeded", coldReason: "expired" }],
    storeErrors: [{ name: "ToolStoreTimeoutError" }],
  });
});

test("a hung server costs one turn, whoever speaks next, and is warm once it has answered beside a turn", async () => {
  const [{ a, idle }, server] = [await world(), await mcpServer()];
  const [{ prepare }, servers] = [runner(a.url), { crm: { url: server.url } }];
  const held = [server.hold(), server.hold()];
  await (await prepare(servers, { deadlineMs: 1000 })).finish();
  const next = await prepare(servers, { scope: U2, deadlineMs: 60_000 });
  expect(next.report).toMatchObject([
    { status: "switched_off", reason: "timeout", message: expect.stringContaining("last attempt") },
  ]);
  for (const { release } of held) release();
  await idle();
  await next.finish();
  expect((await prepare(servers, { scope: U2 })).report).toMatchObject([{ status: "seeded", warm: true }]);
});

test("a command that outlasted one turn's deadline is listed beside the next, and ended with it", async () => {
  const [{ a }, WAIT_FOR] = [await world(), join(tempDir(), "installed")];
  const [{ prepare }, files] = [runner(a.url), stdioServer("plain", { WAIT_FOR })];
  const turn = () => prepare({ files: files.entry }, { deadlineMs: 1500 });
  await (await turn()).finish();
  const second = await turn();
  await until(() => files.events("start").length === 2);
  await second.finish();
  expect([existsSync(WAIT_FOR), files.events("start").filter(({ pid }) => isRunning(pid))]).toEqual([false, []]);

  const third = await turn();
  writeFileSync(WAIT_FOR, "");
  await until(async () => (await a.inspect("s")).servers.length === 1);
  await third.finish();
  expect([third.report[0].status, (await turn()).report[0].warm]).toEqual(["switched_off", true]);
});

test("optimistic starts from a command's stale listing, and lists it beside the turn", async () => {
  const [{ a, setTime }, TOOLS_FILE] = [await world(), join(tempDir(), "tools.json")];
  const [{ prepare }, files] = [runner(a.url), stdioServer("plain", { TOOLS_FILE })];
  const turnWith = async (name) => {
    writeFileSync(TOOLS_FILE, JSON.stringify([{ name, inputSchema: { type: "object" } }]));
    const turn = await prepare({ files: files.entry }, { optimistic: true });
    await until(async () => (await a.inspect("s")).servers[0].state === "fresh");
    await turn.finish();
    return turn;
  };
  await setTime((await turnWith("old")).plan.servers[0].expiresAt);
  const stale = await turnWith("new");
  expect([toolsOf(stale), stale.report]).toMatchObject([["old"], [{ warm: true, stale: true }]]);
  expect(toolsOf(await turnWith("new"))).toEqual(["new"]);
});

test("optimistic keeps checking a server that only the runner reaches, and a refusal there drops it", async () => {
  const [{ a }, server] = [
    await world("redis", { ...WITH_KEYS, TOOL_STORE_ALLOW_HOSTS: "" }),
    await mcpServer({ ttlMs: 0 }),
  ];
  const turn = () => runner(a.url, KEYS.runner).prepare({ crm: { url: server.url } }, { optimistic: true });
  await (await turn()).finish();
  server.refuse = () => 403;
  const stale = await turn();
  expect([stale.report[0].stale, await stale.finish()]).toEqual([true, ["crm"]]);
  expect((await turn()).report).toMatchObject([{ status: "left_to_pi", reason: "forbidden", coldReason: "refused" }]);
});

test("a note that is no JSON is passed over, and one that a listing is wrong is reported", async () => {
  const [{ a }, { url }] = [await world(), await mcpServer()];
  const { prepare } = runner(a.url);
  const turn = await prepare({ crm: { url } });
  const note = { type: "checked", server: "crm", sign: "changed" };
  writeFileSync(`${turn.env.TOOL_STORE_SEED}.notes`, `not JSON\nnull\n${JSON.stringify(note)}\n`);
  expect([await turn.finish(), (await prepare({ crm: { url } })).report[0].coldReason]).toEqual([
    ["crm"],
    "invalidated",
  ]);
});

test("kept listings are found with a new token on each turn", async () => {
  const [{ a }, server, cacheDir] = [await world("redis", WITH_KEYS), await mcpServer(), tempDir()];
  const spy = await spyOn(a);
  const turn = async (ttlMs) =>
    runner(spy.url, await a.token("s", undefined, ttlMs)).prepare({ crm: { url: server.url } }, { cacheDir });
  const { plan } = await turn(60_000);
  await turn(120_000);
  expect(spy.calls[1].sent.known).toEqual([plan.servers[0].digest]);
});

test("startTurn returns while a server is being listed, and ready has the report and the plan", async () => {
  const [{ a }, server, files] = [await world(), await mcpServer(), stdioServer()];
  const held = server.hold();
  const turn = await runner(a.url).start({ crm: { url: server.url }, files: files.entry });
  await held.arrived;
  held.release();
  expect(await turn.ready).toMatchObject({
    report: [
      { status: "seeded", warm: false, coldReason: "first_seen" },
      { status: "left_to_pi", reason: "cold", coldReason: "first_seen" },
    ],
    plan: { servers: [{ status: "listed" }, { status: "relist" }] },
  });
  expect([await turn.finish(), files.events()]).toEqual([[], []]);
});

test("--verbose says whether each server was warm, why not, and how long it took", async () => {
  const [{ a }, { url }] = [await world(), await mcpServer({ ttlMs: 0 })];
  const { flags, env } = runner(a.url);
  const said = async (entry, ...more) =>
    (await cli(["run", ...flags({ crm: { url, ...entry } }), "--verbose", ...more, "--", "true"], env)).stderr;
  expect(await said({})).toMatch(/^mcp-tool-store: crm: seeded with 2 tools; cold \(first_seen\), \d+ ms\n$/);
  expect(await said({}, "--optimistic")).toMatch(/; warm but stale, \d+ ms/);
  expect(await said({ headers: { "X-Set": "b" } })).toMatch(/; cold \(server_changed: headers\), \d+ ms/);
});

test("a server that only the runner reaches, through its proxy, is seeded and then warm", async () => {
  const [{ a }, server] = [await world(), await mcpServer()];
  const proxy = createServer().on("connect", (_, client) => {
    const upstream = connect(Number(new URL(server.url).port), "127.0.0.1", () =>
      client.write("HTTP/1.1 200 OK\r\n\r\n"),
    );
    pipeline(client, upstream, client, () => {});
  });
  const env = { HTTP_PROXY: await serveHttp(() => {}, proxy) };
  const servers = { crm: { url: `http://127.0.0.1:${await freePort()}/mcp` } };
  for (const warm of [false, true]) {
    expect((await runner(a.url).prepare(servers, { env })).report).toMatchObject([
      { status: "seeded", tools: 2, warm },
    ]);
  }
});

test("two turns on one agent directory keep their files", async () => {
  const [{ a }, { url }] = [await world(), await mcpServer()];
  const { prepare } = runner(a.url);
  const turns = [
    await prepare({ crm: { url, bearerToken: "one" } }),
    await prepare({ crm: { url, bearerToken: "two" } }),
  ];
  expect(turns.map(({ env }) => existsSync(env.TOOL_STORE_SEED))).toEqual([true, true]);
});
