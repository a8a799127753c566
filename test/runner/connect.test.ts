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
    start: (name) => launch(process.execPath, [...common, name], { env, stdio: "pipe" }),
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
  const running = (await agent({ files: files.entry })).start("files");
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
