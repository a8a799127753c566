// The commands under a reader that is slow or gone, and what they leave when they are ended.
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer } from "../support/mcp-servers.ts";
import { mockServer } from "../support/mock-server.ts";
import { until } from "../support/net.ts";
import { CLI, launch } from "../support/processes.ts";
import { ROOT } from "../support/programs.ts";
import { runner, stdioServer } from "../support/runner.ts";
import { world } from "../support/world.ts";

const line = (id, method, params) => `${JSON.stringify({ jsonrpc: "2.0", id, method, params })}\n`;
const HELLO = line(1, "initialize", { protocolVersion: "2025-11-25", capabilities: {} });
const FLOOD_MIB = 64;

async function setUp() {
  const { a } = await world();
  const { env, flags, ...more } = runner(a.url);
  const start = (command, servers, args = [], variables = {}) =>
    launch(process.execPath, [CLI, command, ...flags(servers), ...args], {
      env: { ...env, ...variables },
      stdio: "pipe",
    });
  return { ...more, start };
}

function floodingCommand() {
  const LOG = join(tempDir(), "taken");
  const entry = { command: process.execPath, args: [join(ROOT, "test/fixtures/flooding-server.js")], env: { LOG } };
  return { entry, taken: () => (existsSync(LOG) ? Number(readFileSync(LOG, "utf8")) : 0) };
}

async function floodingUrl() {
  let taken = 0;
  const event = (message) => `data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`;
  const { url } = await mockServer({
    async "tools/call"(_, { response, message }) {
      const notice = event({ method: "notifications/message", params: { level: "info", data: "x".repeat(2 ** 20) } });
      response.writeHead(200, { "content-type": "text/event-stream" });
      for (; taken < FLOOD_MIB; taken++) if (!response.write(notice)) await once(response, "drain");
      return response.end(event({ id: message.id, result: { content: [] } }));
    },
  });
  return { entry: { url }, taken: () => taken };
}

/** Resolves when the server has sent more than the runner may hold, and has then been unable to send more. */
async function stalled(taken) {
  await until(() => taken() >= 8);
  for (let before = -1; before !== taken(); await pause(400)) before = taken();
  return taken();
}

test.each([
  ["stdout", "a command", floodingCommand],
  ["stdout", "an HTTP server", floodingUrl],
  ["stderr", "a command", floodingCommand],
])("while connect's %s is not read, %s is held back, and nothing is lost", async (stream, _, serve) => {
  const [{ start }, { entry, taken }] = [await setUp(), await serve()];
  const { child, done } = start("connect", { crm: entry }, ["--server", "crm"]);
  child[stream].pause();
  child.stdin.write(HELLO + line(2, "tools/call", { name: "flood", arguments: { stream, mib: FLOOD_MIB } }));
  expect(await stalled(taken)).toBeLessThan(FLOOD_MIB / 2);
  child[stream].resume();
  await until(() => taken() === FLOOD_MIB);
  child.stdin.end();
  const { code, ...output } = await done;
  expect([code, output[stream].split("notifications/message").length - 1]).toEqual([0, FLOOD_MIB]);
  expect(output.stdout).toContain('"id":2');
});

test("connect ends with its stdin, though nobody has read its stderr", async () => {
  const [{ start }, { entry, taken }] = [await setUp(), floodingCommand()];
  const { child } = start("connect", { crm: entry }, ["--server", "crm"]);
  child.stderr.pause();
  child.stdin.write(HELLO + line(2, "tools/call", { name: "flood", arguments: { stream: "stderr", mib: 2 } }));
  await until(() => taken() === 2);
  child.stdin.end();
  expect(await once(child, "exit")).toEqual([0, null]);
});

test("connect and run go on when the reader of their stderr has gone", async () => {
  const [{ start }, files] = [await setUp(), stdioServer("plain", { SAYS: "Hello." })];
  const connect = start("connect", { files: files.entry }, ["--server", "files", "--verbose"]);
  const run = start("run", { files: files.entry }, ["--verbose", "--", "sh", "-c", "echo ran"]);
  for (const { child } of [connect, run]) child.stderr.destroy();
  connect.child.stdin.end(HELLO + line(2, "tools/call", { name: "ls" }));
  expect(await Promise.all([connect.done, run.done])).toMatchObject([
    { code: 0, stdout: expect.stringContaining("ls was called") },
    { code: 0, stdout: "ran\n" },
  ]);
});

test("a run that is killed leaves no file of its turn", async () => {
  const [{ start }, agentDir] = [await setUp(), tempDir()];
  writeFileSync(join(agentDir, "settings.json"), "{}");
  const agent = ["--", "sh", "-c", "sleep 0.3; echo up; exec sleep 30"];
  const run = start("run", { crm: { url: (await legacyServer()).url } }, ["--agent-dir", agentDir, ...agent]);
  await until(() => run.output.stdout === "up\n");
  expect(readdirSync(agentDir).length).toBeGreaterThan(1);
  await run.kill();
  await expect.poll(() => readdirSync(agentDir), { timeout: 10_000 }).toEqual(["settings.json"]);
});

test("a broken command with a new token on each turn is tried each time, and leaves one file", async () => {
  const [{ open, files }, { entry, events }] = [await setUp(), stdioServer("crash")];
  const starts = [];
  for (const turn of [1, 2, 3]) {
    await (await open({ crm: { ...entry, env: { ...entry.env, API_TOKEN: `token-number-${turn}` } } })).close();
    starts.push(events("start").length);
  }
  expect([new Set(starts).size, files().filter((file) => file.endsWith(".failed")).length]).toEqual([3, 1]);
});

test("a turn does not wait for a warm that was ended", async () => {
  const [{ start, prepare, home }, WAIT_FOR] = [await setUp(), join(tempDir(), "go")];
  const files = stdioServer("plain", { WAIT_FOR });
  const servers = { files: { ...files.entry, cwd: home } };
  const warm = start("warm", servers);
  await until(() => files.events("start").length === 1);
  await warm.kill("SIGTERM");
  writeFileSync(WAIT_FOR, "");
  // To wait for half this deadline would outlast the test.
  const turn = await prepare(servers, { deadlineMs: 60_000, signal: AbortSignal.timeout(20_000) });
  expect(turn.report).toMatchObject([{ status: "seeded", tools: 2 }]);
});
