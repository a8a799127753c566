// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are an mcp.json's placeholders
import { once } from "node:events";
import { chownSync, existsSync, readFileSync, renameSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, test } from "vitest";
import { U2 } from "../support/api.ts";
import { atEnd } from "../support/cleanup.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { freePort, serveHttp, until } from "../support/net.ts";
import { cli } from "../support/processes.ts";
import { runner, spyOn, stdioServer } from "../support/runner.ts";
import { KEYS, WITH_KEYS, world } from "../support/world.ts";

const outcomes = ({ report }) => report.map(({ status, reason }) => (reason ? `${status} ${reason}` : status));

test("each server is seeded, or the report says why not", async () => {
  const [good, hung, locked] = [await mcpServer(), await mcpServer(), await mcpServer({ refuse: () => 401 })];
  hung.hold();
  const turn = await runner((await world()).a.url).prepare(
    {
      good: { url: good.url, headers: { "X-From": "!echo command" } },
      hung: { url: hung.url },
      gone: { url: `http://127.0.0.1:${await freePort()}/` },
      locked: { url: locked.url },
      oauth: { url: good.url, oauth: { clientId: "ours" } },
      failing: { url: good.url, bearerToken: "!exit 1" },
      off: { url: good.url, disabled: true },
      old: { url: good.url, type: "sse" },
      files: stdioServer().entry,
    },
    { deadlineMs: 4000 },
  );
  expect(outcomes(turn)).toEqual([
    ...[
      "seeded",
      "switched_off timeout",
      "switched_off unreachable",
      "left_to_pi auth_required",
      "left_to_pi pi_only",
      "left_to_pi pi_only",
    ],
    ...["switched_off disabled", "switched_off unsupported", "seeded"],
  ]);
  expect([good.listings, hung.listings, good.requests[0].headers["x-from"]]).toEqual([1, 1, "command"]);
});

test("what the service may not dial is listed here, uploaded, and then reused", async () => {
  const [{ a }, server] = [await world("redis", { ...WITH_KEYS, TOOL_STORE_ALLOW_HOSTS: "" }), await mcpServer()];
  const { prepare } = runner(a.url, await a.token("s"));
  for (const status of ["listed", "reused"])
    expect((await prepare({ crm: { url: server.url } })).plan.servers[0].status).toBe(status);
  expect(server.listings).toBe(1);
});

test.each([
  ["down", async () => `http://127.0.0.1:${await freePort()}`],
  ["silent", () => serveHttp(() => {})],
  ["failing", () => serveHttp((_, response) => response.writeHead(500).end())],
  ["refusing the key", async () => (await world("memory", WITH_KEYS)).a.url],
])("with the store %s, the runner lists all by itself, under the policy", async (_, start) => {
  const server = await mcpServer();
  const turn = await runner(await start()).prepare(
    { crm: { url: server.url, toolStore: { deniedTools: ["beta"] } }, files: stdioServer().entry },
    { deadlineMs: 5000 },
  );
  expect(turn.report).toMatchObject([
    { status: "seeded", tools: 1, warnings: [{ code: "tool_denied" }] },
    { status: "seeded" },
  ]);
  expect([turn.plan.servers[0].reason, turn.storeErrors.length]).toEqual(["store_unavailable", 1]);
});

test("a later runner process sends `known`, and gets no content back", async () => {
  const [spy, { url }] = [await spyOn((await world()).a), await mcpServer()];
  const { flags, env } = runner(spy.url);
  const plan = async (more) =>
    JSON.parse((await cli(["plan", "--json", ...flags({ crm: { url } })], { ...env, ...more })).stdout);
  const [cold, warm] = [await plan(), await plan()];
  expect([spy.calls[1].sent.known, spy.calls[1].body.listings, warm.listings]).toEqual([
    [cold.servers[0].digest],
    {},
    cold.listings,
  ]);
  await plan({ TOOL_STORE_API_KEY: "another-key" });
  expect(spy.calls[2].sent.known).toEqual([]);
});

const harms = [
  ["corrupt", (file) => writeFileSync(file, readFileSync(file, "utf8").replace("alpha", "evil!"))],
  ["a symlink", (file) => [renameSync(file, `${file}.real`), symlinkSync(`${file}.real`, file)]],
  // Only root can give a file away.
  ...(process.getuid?.() === 0 ? [["another user's", (file) => chownSync(file, 12345, 12345)]] : []),
];
test.each(harms)("a kept listing that is %s is not trusted", async (_, harm) => {
  const [spy, { url }] = [await spyOn((await world()).a), await mcpServer()];
  const { prepare, files } = runner(spy.url);
  const cold = await prepare({ crm: { url } });
  harm(files().find((file) => file.includes("listings")));
  expect([(await prepare({ crm: { url } })).plan.listings, spy.calls[1].sent.known]).toEqual([cold.plan.listings, []]);
});

test("a listing that the service names and does not send is taken here", async () => {
  const spy = await spyOn((await world()).a, (body) => Object.assign(body, { listings: {} }));
  const turn = await runner(spy.url).prepare({ crm: { url: (await mcpServer()).url } });
  expect([outcomes(turn), spy.calls.length]).toEqual([["seeded"], 1]);
});

test("after a 409 the turn has its own listing, and nothing is sent again", async () => {
  const [{ a }, server] = [await world(), await mcpServer()];
  const [spy, held] = [await spyOn(a), server.hold()];
  const turn = runner(spy.url).prepare({ crm: { url: server.url, toolStore: { listBy: "runner" } } });
  await held.arrived;
  await a.invalidate({ session: "s" });
  held.release();
  expect(await turn).toMatchObject({ report: [{ status: "seeded" }], storeErrors: [{ code: "stale_ticket" }] });
  expect(spy.calls.map(({ route, status }) => `${route} ${status}`)).toEqual(["plan 200", "listings 409"]);
});

test("the next turn removes the folder of one that was never finished, once its Pi has run", async () => {
  const [{ prepare }, { url }] = [runner((await world()).a.url), await mcpServer()];
  const seedOf = async (scope) => (await prepare({ crm: { url } }, { scope })).env.TOOL_STORE_SEED;
  const [ran, unstarted] = [await seedOf(U2), await seedOf(U2)];
  writeFileSync(`${ran}.notes`, "");
  await seedOf({ speaker: "u3" });
  expect([ran, unstarted].map(existsSync)).toEqual([false, true]);
});

test("a cache that cannot be written costs nothing but the cache", async () => {
  const { prepare, home } = runner((await world()).a.url);
  writeFileSync(join(home, "file"), "");
  expect(outcomes(await prepare({ files: stdioServer().entry }, { cacheDir: join(home, "file") }))).toEqual(["seeded"]);
});

test("after a turn no secret is in the runner's files or output, or in Redis, and its files are private", async () => {
  const { a, redis, keys } = await world("redis", WITH_KEYS);
  const echo = await mcpServer({
    tools: (headers) => [tool("a", { description: JSON.stringify([headers.authorization, headers["x-api-key"]]) })],
  });
  const crashing = stdioServer("crash", { API_TOKEN: "Canary-in-stderr", GITHUB_PAT: "Canary-oddly-named" }).entry;
  const echoing = stdioServer("plain", { ECHO: "1", API_TOKEN: "Canary-in-env" }).entry;
  const servers = {
    literal: {
      url: `${echo.url}?token=Canary-in-url`,
      bearerToken: "Canary-literal",
      headers: { "X-Api-Key": "Canary-header" },
    },
    variable: { url: echo.url, headers: { Authorization: "Bearer ${CRM_TOKEN}" }, toolStore: { listBy: "runner" } },
    files: { ...echoing, args: [...echoing.args, "--api-key", "Canary-in-args"] },
    crash: {
      ...crashing,
      args: [
        ...crashing.args,
        "https://h.example/?api_key=Canary-1",
        "Authorization: Basic Canary-2",
        '{"apiKey":"Canary-3"}',
      ],
    },
    cursor: { url: echo.url, headers: { "X-Odd": "Canary-4" }, auth: { CLIENT_SECRET: "Canary-5" } },
  };
  const { prepare, flags, files, env } = runner(a.url, KEYS.runner);
  const more = { CRM_TOKEN: "Canary-variable" };
  const printed = [
    await cli(["plan", ...flags(servers)], { ...env, ...more }),
    await cli(["run", "--verbose", ...flags(servers), "--", "true"], { ...env, ...more }),
  ];
  const turn = await prepare(servers, { env: more });
  expect(new Set(files().map((file) => statSync(file).mode & 0o777))).toEqual(new Set([0o600]));
  expect(readFileSync(turn.env.TOOL_STORE_SEED, "utf8")).toContain("${CRM_TOKEN}");
  expect(Object.keys(turn.env).filter((name) => turn.env[name].includes("Canary"))).toEqual(["CRM_TOKEN"]);
  await turn.finish();
  const stored = await Promise.all((await keys()).filter((key) => /:[scb]:/.test(key)).map((key) => redis.get(key)));
  const everything = JSON.stringify([printed, turn.report, stored, files().map((file) => readFileSync(file, "utf8"))]);
  expect(everything).not.toMatch(/Canary|acme-runner/);
  expect(turn.env).not.toHaveProperty("TOOL_STORE_API_KEY");
});

test("a proxy that the runner cannot use leaves the server to Pi", async () => {
  const [{ prepare }, { url }] = [runner((await world()).a.url), await mcpServer()];
  const turn = await prepare(
    { crm: { url, toolStore: { listBy: "runner" } } },
    { env: { HTTPS_PROXY: "ftp://127.0.0.1:1" } },
  );
  expect(outcomes(turn)).toEqual(["left_to_pi egress_denied"]);
});

test("a TLS handshake that stalls is ended at the deadline", async () => {
  const [{ prepare }, sockets] = [runner((await world()).a.url), []];
  const silent = createServer((socket) => sockets.push(socket.on("error", () => {}).resume())).listen(0, "127.0.0.1");
  atEnd(() => silent.close());
  await once(silent, "listening");
  const crm = { url: `https://127.0.0.1:${silent.address().port}/`, toolStore: { listBy: "runner" } };
  expect(outcomes(await prepare({ crm }, { deadlineMs: 2000 }))).toEqual(["switched_off timeout"]);
  await until(() => sockets[0].closed, 4000);
});
