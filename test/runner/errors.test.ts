// Errors that say what to do.
import { lstatSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { saveEdits } from "../../client/pi/extension/save-edits.ts";
import { tempDir } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { freePort, serveHttp } from "../support/net.ts";
import { bareEnv, CLI, cli, launch } from "../support/processes.ts";
import { ROOT } from "../support/programs.ts";
import { openTools, ToolStoreClient } from "../support/runner.ts";
import { KEYS, WITH_KEYS, world } from "../support/world.ts";

/** Node, with no room for a byte in any file. A write fails as on a full disk, and the test needs no root. */
const withNoRoom = (args, options) =>
  launch("sh", ["-c", 'ulimit -f 0; exec "$@"', "sh", process.execPath, ...args], options).done;

test("a time-out names its call", async () => {
  const url = await serveHttp(() => {});
  const store = new ToolStoreClient({ url, timeoutMs: 20 });
  await expect(store.invalidate({ all: true })).rejects.toThrow(`${url} did not answer POST /v1/invalidations within`);
  await expect(store.getSession("a b")).rejects.toThrow("GET /v1/sessions/a%20b within 20 ms");
});

test("a command that needs the service says how to start one", async () => {
  const { code, stderr } = await cli(["invalidate", "--all"], {
    TOOL_STORE_URL: `http://127.0.0.1:${await freePort()}`,
  });
  expect([code, stderr]).toEqual([1, expect.stringContaining('Start one with "npx mcp-tool-store serve"')]);
});

test("session and sessionId point to each other", async () => {
  const { a } = await world("memory", WITH_KEYS);
  const [store, scope] = [new ToolStoreClient({ url: a.url, apiKey: KEYS.admin }), { speaker: "u1" }];
  await expect(openTools({ store, session: "s", config: {} })).rejects.toThrow('The nearest is "sessionId"');
  await expect(store.createToken({ sessionId: "s", scope })).rejects.toThrow(/sessionId.* takes "session"/);
  await expect(store.invalidate({ sessionId: "s" })).rejects.toThrow(/sessionId.* takes "session"/);
  await expect(store.plan("s", { session: "s", servers: [] })).rejects.toThrow("id in its path");
  await expect(store.plan({ sessionId: "s" }, { servers: [] })).rejects.toThrow("A session id must be a string");
});

test.each([true, [], { id: 1 }, "", "null", 2 ** 60])("the scope value %j is refused under its key", async (team) => {
  const { a } = await world("memory");
  const request = { scope: { speaker: "u1", team }, servers: [] };
  await expect(new ToolStoreClient({ url: a.url }).plan("s", request)).rejects.toThrow('"team"');
  expect((await a.call("POST", "/v1/sessions/s/plan", request)).body.path).toBe("scope.team");
});

test("with no room on the disk, pin and run name the file, and leave the old lock and nothing else", async () => {
  const [cwd, server, { a }] = [tempDir(), await mcpServer(), await world("memory")];
  const [agent, lock] = [tempDir(), '{"version":1,"servers":{}}'];
  writeFileSync(join(cwd, "mcp.json"), JSON.stringify({ mcpServers: { crm: { url: server.url } } }));
  writeFileSync(join(cwd, "mcp.lock.json"), lock);
  const env = bareEnv({ HOME: tempDir(), TOOL_STORE_URL: a.url, PI_CODING_AGENT_DIR: agent });
  const pinned = await withNoRoom([CLI, "pin", "--config", "mcp.json"], { cwd, env });
  expect([pinned.code, pinned.stderr]).toEqual([1, expect.stringContaining("mcp.lock.json cannot be written: file")]);
  const ran = await withNoRoom([CLI, "run", "--config", "mcp.json", "--", "true"], { cwd, env });
  expect([ran.code, ran.stderr]).toEqual([1, expect.stringMatching(`${agent}/.* cannot be written: file too large`)]);
  expect(readFileSync(join(cwd, "mcp.lock.json"), "utf8")).toBe(lock);
  expect([readdirSync(cwd).sort(), readdirSync(agent)]).toEqual([["mcp.json", "mcp.lock.json"], []]);
});

test("an edit of the user's mcp.json keeps its link and its mode, and with no room leaves it whole", async () => {
  const folder = tempDir();
  const [link, file] = [join(folder, "mcp.json"), join(folder, "dotfiles/mcp.json")];
  mkdirSync(join(folder, "dotfiles"));
  writeFileSync(file, '{"mcpServers":{"a":{}}}', { mode: 0o600 });
  symlinkSync(file, link);
  saveEdits(link, { mcpServers: { b: {} } });
  expect([lstatSync(link).isSymbolicLink(), statSync(file).mode & 0o777]).toEqual([true, 0o600]);

  const module = JSON.stringify(join(ROOT, "dist/client/pi/extension/save-edits.js"));
  const script = `(await import(${module})).saveEdits(process.argv[1], { mcpServers: { c: {} } })`;
  expect((await withNoRoom(["--input-type=module", "-e", script, link])).stderr).toContain("cannot be written");
  expect(JSON.parse(readFileSync(link, "utf8"))).toEqual({ mcpServers: { a: {}, b: {} } });
});
