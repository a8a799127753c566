import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, test, vi } from "vitest";
import { atEnd, tempDir } from "../support/cleanup.ts";
import { everythingServer, legacyServer } from "../support/mcp-servers.ts";
import { freePort } from "../support/net.ts";
import { CLI, cli } from "../support/processes.ts";
import { ROOT } from "../support/programs.ts";
import { runner, stdioServer, ToolStoreClient } from "../support/runner.ts";
import { KEYS, WITH_KEYS, world } from "../support/world.ts";

const HELLO = JSON.stringify({
  jsonrpc: "2.0",
  id: 1,
  method: "initialize",
  params: { protocolVersion: "2025-11-25", capabilities: {} },
});
const httpTo = ({ url, headers }) => new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });
const namesOf = async (client) => (await client.listTools()).tools.map(({ name }) => name);

async function connected(transport, options, name = "test") {
  const client = new Client({ name, version: "1" }, options);
  atEnd(() => client.close());
  await client.connect(transport);
  return client;
}

test("only the holder of the turn's secret is served, and no web page", async () => {
  const crm = await legacyServer();
  const { serve } = runner((await world()).a.url);
  const [{ url, headers }, other] = [
    (await serve({ crm: { url: crm.url } })).mcpServers.crm,
    (await serve({ crm: { url: crm.url } })).mcpServers.crm,
  ];
  const statusOf = (given) =>
    new Promise((resolve) =>
      request(url, { method: "POST", headers: given }, (answer) => resolve(answer.resume().statusCode)).end(HELLO),
    );
  const refused = [
    {},
    other.headers,
    { ...headers, origin: "https://page.example" },
    { ...headers, origin: "null" },
    { ...headers, host: "rebound.example" },
  ];
  expect([await Promise.all(refused.map(statusOf)), crm.requests]).toEqual([[401, 401, 403, 403, 403], []]);
  expect(await statusOf(headers)).toBe(200);
});

test("a slow or dead server holds up only its own address, and works once it is up", async () => {
  const [slow, quick, port] = [await legacyServer(), await legacyServer(), await freePort()];
  const held = slow.hold();
  const { mcpServers } = await runner((await world()).a.url).serve({
    slow: { url: slow.url },
    quick: { url: quick.url },
    dead: { url: `http://127.0.0.1:${port}/mcp` },
  });
  const late = connected(httpTo(mcpServers.slow));
  await held.arrived;
  expect(await namesOf(await connected(httpTo(mcpServers.quick)))).toEqual(["alpha", "beta"]);
  await expect(connected(httpTo(mcpServers.dead))).rejects.toThrow("dead: ");
  held.release();
  await legacyServer({ port, tools: ["risen"] });
  expect([await namesOf(await late), await namesOf(await connected(httpTo(mcpServers.dead)))]).toEqual([
    ["alpha", "beta"],
    ["risen"],
  ]);
});

test("each client gets the tools that a server lists for what it declares, also when warm", async () => {
  const [all, { serve }] = [await everythingServer(), runner((await world()).a.url)];
  const clients = [{ capabilities: { roots: {}, sampling: {} } }, {}];
  const direct = await Promise.all(clients.map(async (options) => namesOf(await connected(httpTo(all), options))));
  expect(direct[0].length).toBeGreaterThan(direct[1].length);
  for (const warm of [false, true]) {
    const turn = await serve({ all: { url: all.url } }, { preconnect: false });
    for (const [i, options] of clients.entries())
      expect(await namesOf(await connected(httpTo(turn.mcpServers.all), options))).toEqual(direct[i]);
    expect(turn.report).toMatchObject([{ status: "ready", warm }]);
    await turn.close();
  }
});

test.each(["serveTools", "connect", "openTools"])(
  "through %s, a legacy command starts once for a client that probes",
  async (way) => {
    const [ours, log] = [runner((await world()).a.url), join(tempDir(), "starts")];
    const servers = {
      old: { command: process.execPath, args: [join(ROOT, "test/fixtures/legacy-stdio-server.js")], env: { LOG: log } },
    };
    const overConnect = () => {
      const stdio = new StdioClientTransport({
        command: process.execPath,
        args: [CLI, "connect", "--server", "old", ...ours.flags(servers)],
        env: ours.env,
      });
      // The SDK would probe its own stdio transport in a second process, and Claude Code and Codex do not.
      const plain = { start: () => stdio.start(), send: (message) => stdio.send(message), close: () => stdio.close() };
      stdio.onmessage = (message) => plain.onmessage(message);
      return [plain];
    };
    const ways = {
      serveTools: () => ours.serve(servers).then((turn) => [httpTo(turn.mcpServers.old), turn]),
      openTools: () => ours.open(servers).then((turn) => [turn.transport("old"), turn]),
      connect: overConnect,
    };
    // `openTools` lists before any client is known, so its cold turn has nobody to start the command for.
    if (way === "openTools") await (await ours.open(servers)).close();
    for (const name of ["test", "test", "codex-mcp-client"]) {
      writeFileSync(log, "");
      const [transport, turn] = await ways[way]();
      const client = await connected(transport, { versionNegotiation: { mode: "auto" } }, name);
      expect([(await client.callTool({ name: "ls" })).content[0].text, readFileSync(log, "utf8")]).toEqual([
        "ls was called",
        "start\n",
      ]);
      await client.close();
      await turn?.close();
    }
  },
);

test("run --as any names a private file in the environment and the arguments, and removes it", async () => {
  const { env, flags } = runner((await world()).a.url);
  const script =
    'echo "$1"; [ "$1" = "--file=$TOOL_STORE_MCP_CONFIG" ] && ls -l "$TOOL_STORE_MCP_CONFIG" && cat "$TOOL_STORE_MCP_CONFIG"; exit 7';
  const servers = { crm: { url: "http://127.0.0.1:1/" }, off: { url: "http://127.0.0.1:1/", disabled: true } };
  const { code, stdout } = await cli(
    ["run", "--as", "any", ...flags(servers), "--", "sh", "-c", script, "sh", "--file={mcp-config}"],
    env,
  );
  const [flag, listed, json] = stdout.split("\n");
  expect([code, listed.slice(0, 10), existsSync(flag.slice("--file=".length))]).toEqual([7, "-rw-------", false]);
  expect(JSON.parse(json)).toEqual({
    mcpServers: { crm: { type: "http", url: expect.any(String), headers: { Authorization: expect.any(String) } } },
  });
});

test("run says that it cannot seed another agent, and what to use", async () => {
  const { env, flags } = runner((await world()).a.url);
  const advice = expect.stringContaining('cannot be seeded by itself. Use "run --as any"');
  expect(await cli(["run", ...flags({}), "--", "gemini", "-p", "hi"], env)).toMatchObject({ code: 2, stderr: advice });
  expect(await cli(["run", ...flags({}), "--", "echo", "hi"], env)).toMatchObject({ code: 0, stderr: advice });
});

test("connect without --server prints the entries to use in its place", async () => {
  const { env, flags } = runner("http://127.0.0.1:1");
  const own = flags({ crm: { url: "http://127.0.0.1:1/" }, files: { command: "files" } });
  const { code, stdout, stderr } = await cli(["connect", ...own], env);
  const entryOf = (name) => ({ command: "mcp-tool-store", args: ["connect", "--server", name, ...own] });
  expect([code, stdout, JSON.parse(stderr.slice(stderr.indexOf("\n")))]).toEqual([
    2,
    "",
    { mcpServers: { crm: entryOf("crm"), files: entryOf("files") } },
  ]);
});

test("connect gives a command the environment that the agent has given it", async () => {
  const [{ env, flags }, files] = [runner((await world()).a.url), stdioServer()];
  await cli(
    ["connect", "--server", "files", ...flags({ files: files.entry })],
    { ...env, API_TOKEN: "passed-on" },
    { input: HELLO },
  );
  expect(files.events("start")[0].env.API_TOKEN).toBe("passed-on");
});

test("in Claude Code's own file, the project's entry replaces the user's", async () => {
  const [production, staging, { open, home }] = [
    await legacyServer({ tools: ["real"] }),
    await legacyServer({ tools: ["trial"] }),
    runner((await world()).a.url),
  ];
  for (const folder of [".git", "src"]) mkdirSync(join(home, folder));
  const config = {
    mcpServers: { crm: { url: production.url } },
    projects: { [home]: { mcpServers: { crm: { url: staging.url } } } },
  };
  const toolsIn = async (cwd) => (await open({}, { config, cwd })).tools.map(({ name }) => name);
  expect([await toolsIn(home), await toolsIn(join(home, "src")), await toolsIn(tempDir())]).toEqual([
    ["trial"],
    ["trial"],
    ["real"],
  ]);
});

test("a client with no options reads the two variables, and sends that key to no other service", async () => {
  const { a } = await world("memory", WITH_KEYS);
  vi.stubEnv("TOOL_STORE_URL", a.url).stubEnv("TOOL_STORE_API_KEY", KEYS.admin);
  atEnd(() => vi.unstubAllEnvs());
  await expect(new ToolStoreClient().getStats()).resolves.toHaveProperty("servers");
  await expect(new ToolStoreClient({ url: a.url }).getStats()).rejects.toMatchObject({ status: 401 });
});
