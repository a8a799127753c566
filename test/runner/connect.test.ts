import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, test } from "vitest";
import { atEnd } from "../support/cleanup.ts";
import { legacyServer } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { CLI, launch } from "../support/processes.ts";
import { isRunning, runner, stdioServer } from "../support/runner.ts";
import { world } from "../support/world.ts";

const line = (id, method, params) => `${JSON.stringify({ jsonrpc: "2.0", id, method, params })}\n`;
const HELLO = line(1, "initialize", { protocolVersion: "2025-11-25", capabilities: {} });

async function agent(mcpServers) {
  const { a } = await world();
  const { env, flags } = runner(a.url);
  const common = [CLI, "connect", ...flags(mcpServers), "--server"];
  return {
    a,
    start: (name, ...more) => launch(process.execPath, [...common, name, ...more], { env, stdio: "pipe" }),
    async connect(name, options) {
      const client = new Client({ name: "test", version: "1" }, options);
      atEnd(() => client.close());
      await client.connect(new StdioClientTransport({ command: process.execPath, args: [...common, name], env }));
      return client;
    },
  };
}

test.each(["legacy", "auto"])("a turn's several connects keep each other's listings, for a %s client", async (mode) => {
  const [crm, docs, files] = [await legacyServer(), await legacyServer({ tools: ["find"] }), stdioServer()];
  const { connect } = await agent({
    crm: { url: crm.url },
    docs: { url: docs.url },
    files: { ...files.entry, toolStore: { minTtlMs: 60_000 } },
  });
  const turn = () =>
    Promise.all(
      ["crm", "docs", "files"].map(async (name) => {
        const client = await connect(name, { versionNegotiation: { mode } });
        const { tools } = await client.listTools();
        await client.close();
        return tools.map((tool) => tool.name);
      }),
    );
  const reached = () => [crm.requests.length, docs.requests.length, files.events().length];
  const cold = await turn();
  expect(cold).toEqual([["alpha", "beta"], ["find"], ["ls", "cat"]]);
  await until(() => crm.sessions.size + docs.sessions.size === 0);
  const before = reached();
  expect([await turn(), reached()]).toEqual([cold, before]);
});

test.each([
  ["its stdin ends", ({ child }) => child.stdin.end()],
  ["it gets SIGTERM", ({ child }) => child.kill("SIGTERM")],
])("no process is left once %s", async (_, end) => {
  const files = stdioServer("stubborn");
  const running = (await agent({ files: files.entry })).start("files");
  running.child.stdin.write(HELLO + line(2, "tools/call", { name: "ls" }));
  await until(() => running.output.stdout.includes("ls was called"));
  end(running);
  await running.done;
  const pids = files.events().map(({ pid }) => pid);
  expect([new Set(pids).size, pids.filter(isRunning)]).toEqual([3, []]);
});

test("a stdin that ends while the server is still starting ends that server", async () => {
  const files = stdioServer("hang");
  const running = (await agent({ files: files.entry })).start("files", "--deadline-ms", "1000");
  running.child.stdin.write(HELLO);
  await until(() => files.events("grandchild").length === 2);
  running.child.stdin.end();
  expect((await running.done).code).toBe(0);
  expect(files.events().filter(({ pid }) => isRunning(pid))).toEqual([]);
});

test("a name that the file lacks is told to the client and on stderr", async () => {
  const running = (await agent({ crm: { url: "http://127.0.0.1:1/mcp" } })).start("crn");
  running.child.stdin.write(HELLO);
  const { code, stdout, stderr } = await running.done;
  const message = "crn: The configuration has no such server.";
  expect([code, JSON.parse(stdout).error.message, stderr]).toEqual([1, message, expect.stringContaining(message)]);
});

test("a name that the file lacks is an error with nothing on stdin too", async () => {
  const running = (await agent({ crm: { url: "http://127.0.0.1:1/mcp" } })).start("crn");
  running.child.stdin.end();
  expect(await running.done).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("crn: The configuration has no"),
  });
});

test("requests from a shell pipe are answered, also on a last line with no line break, and other lines are named", async () => {
  const running = (await agent({ files: stdioServer().entry })).start("files");
  running.child.stdin.end(`\uFEFF${HELLO}not JSON\n${line(2, "tools/call", { name: "ls" }).trim()}`);
  const { code, stdout, stderr } = await running.done;
  const answers = stdout.trim().split("\n").map(JSON.parse);
  expect([code, answers]).toMatchObject([0, [{ id: 1 }, { id: 2, result: { content: [{ text: "ls was called" }] } }]]);
  expect(stderr).toMatch(/^mcp-tool-store: A line on stdin is not a JSON-RPC message.*\n$/);
});

test("a message whose method is no text is passed over", async () => {
  const running = (await agent({ files: stdioServer().entry })).start("files");
  running.child.stdin.end(HELLO + line(2, 5) + line(3, "ping"));
  const { code, stdout } = await running.done;
  expect([code, stdout.trim().split("\n").map(JSON.parse)]).toMatchObject([0, [{ id: 1 }, { id: 3 }]]);
});

test("a request that is still open some time after the end of stdin gets an error", async () => {
  const server = await legacyServer({ callTool: () => new Promise(() => {}) });
  const running = (await agent({ crm: { url: server.url } })).start("crm", "--deadline-ms", "2000");
  running.child.stdin.end(HELLO + line(2, "tools/call", { name: "alpha" }));
  expect(JSON.parse((await running.done).stdout.split("\n")[1]).error.message).toContain("end of stdin");
});

test("a command's stderr is passed on, less its secrets", async () => {
  const files = stdioServer("plain", {
    SAYS: "Open https://crm.example/in as Cana|ry-1234, Canary-5678",
    API_TOKEN: "Canary-1234",
    PAT: "!echo Canary-5678",
  });
  const running = (await agent({ files: files.entry })).start("files");
  running.child.stdin.end(HELLO);
  expect((await running.done).stderr).toBe("Open https://crm.example/in as [redacted], [redacted]\n");
});

test("it ends when its stdout is closed, and dies by the signal that it gets", async () => {
  const { start } = await agent({ files: stdioServer().entry });
  const [deaf, signalled] = [start("files"), start("files")];
  deaf.child.stdout.destroy();
  for (const { child } of [deaf, signalled]) child.stdin.write(HELLO);
  await until(() => signalled.output.stdout);
  signalled.child.kill("SIGINT");
  expect([await deaf.done, await signalled.done]).toMatchObject([{ code: 0, stderr: "" }, { signal: "SIGINT" }]);
});

test("a command that cannot start is named to the client and on stderr", async () => {
  const running = (await agent({ files: { command: "no-such-program" } })).start("files");
  running.child.stdin.end(HELLO);
  const { stdout, stderr } = await running.done;
  for (const text of [JSON.parse(stdout).error.message, stderr]) expect(text).toMatch(/files: .*ENOENT/);
});
