import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { U1 } from "../support/api.ts";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { freePort, until } from "../support/net.ts";
import { CLI, cli, launch } from "../support/processes.ts";
import { runner, stdioServer, warmTurn } from "../support/runner.ts";
import { KEYS, twoReplicas, WITH_KEYS, world } from "../support/world.ts";

const ANYWHERE = { toolStore: { volatileCwd: true } };
const sent = (server, method) => server.requests.filter((each) => each.method === method);

test("after warm, a first turn in another sandbox is warm, and warm has left the agent directory alone", async () => {
  const [{ a }, server, files] = [await world("redis", WITH_KEYS), await mcpServer(), stdioServer()];
  const servers = { crm: { url: server.url }, files: { ...files.entry, ...ANYWHERE } };
  const [first, second] = [runner(a.url, await a.token("s")), runner(a.url, await a.token("s"))];
  const agentDir = tempDir();
  const warmed = await cli(
    ["warm", ...first.flags(servers), "--agent-dir", agentDir, "--", "pi", "-p", "hi"],
    first.env,
  );
  expect([warmed, readdirSync(agentDir)]).toMatchObject([{ code: 0, stdout: "", stderr: "" }, []]);
  expect((await second.prepare(servers, { unattended: true })).report).toMatchObject([{ warm: true }, { warm: true }]);
  expect([server.listings, files.events("start").length]).toEqual([1, 1]);
});

test.each(["plain", "2026"])("a turn that begins while warm runs joins it, also for a %s command", async (mode) => {
  const [{ a, b }, server, WAIT_FOR] = [await twoReplicas(), await mcpServer(), join(tempDir(), "up")];
  const [files, held] = [stdioServer(mode, { WAIT_FOR }), server.hold()];
  const servers = { crm: { url: server.url }, files: { ...files.entry, ...ANYWHERE } };
  const warming = warmTurn(runner(a.url).optionsOf(servers, { deadlineMs: 40_000 }));
  await Promise.all([held.arrived, until(() => files.events("start").length === 1)]);
  const turn = runner(b.url).prepare(servers, { deadlineMs: 40_000 });
  await until(() => b.recordReads.count > 0);
  held.release();
  writeFileSync(WAIT_FOR, "");
  const cold = { status: "seeded", warm: false, coldReason: "first_seen" };
  expect([(await warming).report, (await turn).report]).toMatchObject([
    [cold, cold],
    [cold, cold],
  ]);
  expect([server.listings, files.events("list").length]).toEqual([1, 1]);
});

test("where warm has died, the turn keeps half its deadline for its own listing", async () => {
  const [{ a }, WAIT_FOR] = [await world(), join(tempDir(), "up")];
  const [files, first] = [stdioServer("plain", { WAIT_FOR }), runner(a.url)];
  const servers = { files: { ...files.entry, ...ANYWHERE } };
  const warming = launch(process.execPath, [CLI, "warm", ...first.flags(servers)], { env: first.env });
  await until(() => files.events("start").length === 1);
  await warming.kill("SIGTERM");
  writeFileSync(WAIT_FOR, "");
  expect((await runner(a.url).prepare(servers, { deadlineMs: 8000 })).report).toMatchObject([{ status: "seeded" }]);
});

test("a turn that has given up on warm and starts the command itself still takes warm's listing", async () => {
  const [{ a }, early] = [await world(), join(tempDir(), "up")];
  // Only the first start can ever end.
  const [files, config] = [
    stdioServer("plain", { WAIT_FOR: `\${GATE}` }),
    { ...ANYWHERE.toolStore, volatileEnv: ["WAIT_FOR"] },
  ];
  const servers = { files: { ...files.entry, toolStore: config } };
  const warming = warmTurn(runner(a.url).optionsOf(servers, { deadlineMs: 40_000, env: { GATE: early } }));
  await until(() => files.events("start").length === 1);
  const turn = runner(a.url).prepare(servers, { deadlineMs: 8000, env: { GATE: `${early}.never` } });
  await until(() => files.events("start").length === 2);
  writeFileSync(early, "");
  const [prepared] = await Promise.all([turn, warming]);
  expect([prepared.report, files.events("list").length]).toMatchObject([[{ status: "seeded" }], 1]);
  await prepared.finish();
});

test("warm exits 1 with no service", async () => {
  const { url } = await mcpServer();
  const down = runner(`http://127.0.0.1:${await freePort()}`);
  expect(await cli(["warm", ...down.flags({ crm: { url } })], down.env)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("cannot be reached"),
  });
});

test("without volatileCwd, another folder is another command", async () => {
  const [{ a }, { entry }] = [await world(), stdioServer()];
  await runner(a.url).prepare({ files: entry });
  expect((await runner(a.url).prepare({ files: entry })).report).toMatchObject([{ coldReason: "server_changed" }]);
});

test("token --share scope warms the speaker's next chat", async () => {
  const [{ a }, server, files] = [await world("redis", WITH_KEYS), await legacyServer(), stdioServer()];
  const servers = { crm: { url: server.url }, files: { ...files.entry, ...ANYWHERE } };
  const chat = async (sessionId) => {
    const mint = ["token", "--session", sessionId, "--scope", `speaker=${U1.speaker}`, "--share", "scope"];
    const token = (await cli(mint, runner(a.url, KEYS.admin).env)).stdout.trim();
    const turn = await runner(a.url, token).open(servers, { sessionId, optimistic: true });
    await turn.close();
    return turn.report.map(({ warm }) => warm);
  };
  expect([await chat("one"), await chat("two")]).toEqual([
    [false, false],
    [true, true],
  ]);
});

test("openTools preconnects: to all on a first turn, also after one that only warmed, and then to those called", async () => {
  const [{ a }, used, unused] = [await world(), await legacyServer(), await legacyServer()];
  const open = (more) => runner(a.url).open({ used: { url: used.url }, unused: { url: unused.url } }, more);
  await (await open()).close();
  const turn = async (expected, more) => {
    await until(() => used.sessions.size + unused.sessions.size === 0);
    for (const { requests } of [used, unused]) requests.length = 0;
    const opened = await open(more);
    await until(() => expected.every((server) => sent(server, "tools/list").length > 0));
    await opened.call("used", "alpha");
    await opened.close();
    return [used, unused].map((server) => sent(server, "initialize").length);
  };
  expect([await turn([used, unused]), await turn([used]), await turn([used, unused], { preconnect: true })]).toEqual([
    [1, 1],
    [1, 0],
    [1, 1],
  ]);
});

test("connect says so when its token has expired in mid-turn", async () => {
  const [{ a }, { url }] = [await world("redis", WITH_KEYS), await mcpServer()];
  const token = await a.token("s", U1, 4000);
  const ours = runner(a.url, token);
  const { child, output, done } = launch(
    process.execPath,
    [CLI, "connect", "--server", "crm", ...ours.flags({ crm: { url } })],
    {
      env: ours.env,
      stdio: "pipe",
    },
  );
  const send = (id, method, params) => child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id, method, params })}\n`);
  send(1, "initialize", {
    protocolVersion: "2025-11-25",
    capabilities: {},
    clientInfo: { name: "test", version: "1" },
  });
  send(2, "tools/call", { name: "alpha", arguments: {} });
  await until(() => output.stdout.includes("alpha was called") && Date.now() > Number(token.split(".")[3]));
  child.stdin.end();
  expect(await done).toMatchObject({ code: 0, stderr: expect.stringMatching(/expired/) });
});

test("with volatileCwd, a command that asks for Pi's root is warm in another folder", async () => {
  const [{ a }, files] = [await world(), stdioServer("roots")];
  const isWarm = async (more) => (await runner(a.url).prepare({ files: { ...files.entry, ...more } })).report[0].warm;
  expect([await isWarm(ANYWHERE), await isWarm(ANYWHERE)]).toEqual([false, true]);
});
