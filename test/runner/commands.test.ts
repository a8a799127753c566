import { join } from "node:path";
import { expect, test } from "vitest";
import { withOurArguments } from "../../client/cli/pi-flags.ts";
import { processIds, readProcessFile } from "../../client/files/processes.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { CLI, cli, launch } from "../support/processes.ts";
import { runner } from "../support/runner.ts";
import { KEYS, WITH_KEYS, world } from "../support/world.ts";

async function setUp(name = "crm") {
  const [{ a }, server] = [await world("redis", WITH_KEYS), await mcpServer()];
  const { flags, env, home } = runner(a.url, KEYS.admin);
  return { env, home, flags, server, turn: flags({ [name]: { url: server.url } }) };
}

test("plan, invalidate, inspect and token tell one story", async () => {
  const { env, turn, server } = await setUp();
  const out = async (...args) => (await cli(args, env)).stdout;
  expect(await out("plan", ...turn)).toBe("SERVER  STATUS  WHY         TOOLS  NOTES\ncrm     listed  first_seen  2\n");
  expect(await out("plan", ...turn)).toMatch(/crm +reused +from session +2/);
  server.tools = ["alpha"];
  for (const target of [
    ["--session", "s", "--server", "crm"],
    ["--scope", "speaker=u1"],
    ["--url", server.url],
    ["--all"],
  ]) {
    await out("invalidate", ...target);
    expect(await out("inspect", "--session", "s")).toMatch(/crm +invalidated/);
    expect(await out("plan", ...turn)).toMatch(/crm +listed +invalidated +1.*Dropped: crm \(invalidated\)/s);
  }
  expect(JSON.parse(await out("inspect", "s", "--json")).drops).toHaveLength(4);
  const TOOL_STORE_API_KEY = (await out("token", "--session", "s", "--scope", "speaker=u1")).trim();
  expect((await cli(["plan", ...turn], { ...env, TOOL_STORE_API_KEY })).stdout).toContain("reused");
  expect(await cli(["plan", ...turn, "--session", "t"], { ...env, TOOL_STORE_API_KEY })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("403 forbidden"),
  });
});

test("a name cannot drive the terminal", async () => {
  const { env, turn } = await setUp("a\u001b[2J\u009b\nb\u202e");
  for (const args of [
    ["plan", ...turn],
    ["inspect", "s"],
    ["run", ...turn, "--", "true"],
  ]) {
    const { stdout, stderr } = await cli(args, env);
    expect(stdout + stderr).toContain("a\\u001b[2J\\u009b\\u000ab\\u202e");
  }
});

test("run adds Pi's arguments before the command's own --, and prints nothing of its own on stdout", async () => {
  const { env, turn, home } = await setUp();
  const script = ["sh", "-c", 'echo "$PI_CODING_AGENT_DIR" "$@"; exit 7', "sh", "-p", "--", "hi"];
  const { code, stdout } = await cli(
    ["run", ...turn, "--verbose", "--agent-dir", join(home, "agent"), "--", ...script],
    env,
  );
  expect([code, stdout.replace(/turn\.[^/]+/, "turn")]).toEqual([
    7,
    `${home}/agent -p -e ${home}/agent/tool-store-turn/entry.mjs -- hi\n`,
  ]);
  expect(await cli(["run", ...turn, "--", "no-such-program"], env)).toMatchObject({ code: 127, stdout: "" });
});

test.each([
  ["handles", "trap 'exit 42' TERM;", { code: 42 }],
  ["dies by", "", { signal: "SIGTERM" }],
])("run passes on a signal that the command %s", async (_, trap, end) => {
  const { env, turn } = await setUp();
  const command = launch(
    process.execPath,
    [CLI, "run", ...turn, "--", "sh", "-c", `${trap} echo up; while :; do sleep 0.05; done`],
    { env },
  );
  await until(() => command.output.stdout);
  command.child.kill("SIGTERM");
  expect(await command.done).toMatchObject(end);
});

test.runIf(process.platform === "linux")("the command ends with a run that gets SIGKILL", async () => {
  const { env, turn } = await setUp();
  const script = "trap 'echo ended; exit' TERM; echo up; for i in $(seq 200); do sleep 0.05; done";
  const command = launch(process.execPath, [CLI, "run", ...turn, "--", "sh", "-c", script], { env });
  const isWatcher = (pid) =>
    readProcessFile(pid, "cmdline").includes("read line") &&
    readProcessFile(pid, "stat").includes(`) S ${command.child.pid} `);
  await until(() => command.output.stdout && processIds().some(isWatcher));
  command.child.kill("SIGKILL");
  expect(await command.done).toMatchObject({ signal: "SIGKILL", stdout: "up\nended\n" });
});

test("a warm run loads neither zod nor the MCP SDK", async () => {
  const { env, flags } = await setUp();
  const turn = flags({ crm: { url: (await mcpServer()).url, toolStore: { listBy: "runner" } } });
  const loaded = async () => {
    const { stderr } = await cli(["run", ...turn, "--", "true"], { ...env, NODE_DEBUG: "module,esm" });
    return ["zod", "@modelcontextprotocol/client"].filter((name) => stderr.includes(`node_modules/${name}/`));
  };
  expect([await loaded(), await loaded()]).toEqual([["zod", "@modelcontextprotocol/client"], []]);
});

test("on a terminal, progress shows the servers that are waited for", async () => {
  const { env, turn, server } = await setUp();
  const held = server.hold();
  const line = [process.execPath, CLI, "plan", ...turn];
  // `script` gives a command a terminal. BSD's and util-linux's take it differently.
  const args =
    process.platform === "linux"
      ? ["-qc", line.map((word) => `'${word}'`).join(" "), "/dev/null"]
      : ["-q", "/dev/null", ...line];
  const command = launch("script", args, { env });
  await until(() => command.output.stdout.includes("listing crm"));
  held.release();
  expect((await command.done).stdout).toContain("\r\u001b[KSERVER");
});

test.each(["serve", "plan", "run", "warm", "connect", "inspect", "invalidate", "token"])(
  "%s --help has an example",
  async (name) => {
    expect(await cli([name, "--help"])).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(`Examples?:\\n.*mcp-tool-store ${name}`),
    });
  },
);

test.each([
  [2, "is not a command", () => ["plans"]],
  [2, "--config is required", () => ["plan"]],
  [2, "Unknown option '--sesion'", (turn) => ["plan", ...turn, "--sesion", "s"]],
  [2, "The flag is --session", (turn) => ["plan", ...turn, "--sessionId", "s"]],
  [2, "--scope must be key=value", (turn) => ["plan", ...turn, "--scope", "space"]],
  [2, '--scope has no value for "space"', (turn) => ["plan", ...turn, "--scope", "space="]],
  [2, 'a placeholder for "team"', (turn) => ["plan", ...turn, "--scope", "team=null"]],
  [2, '--scope has the key "a" twice', (turn) => ["plan", ...turn, "--scope", "a=1", "--scope", "a=2"]],
  [2, "--deadline-ms must be", (turn) => ["plan", ...turn, "--deadline-ms", "5s"]],
  [2, 'after "--"', (turn) => ["run", ...turn]],
  [2, "exactly one of", () => ["invalidate", "--all", "--session", "s"]],
  [2, "exactly one pair", () => ["invalidate", "--scope", "a=1", "--scope", "b=2"]],
  [1, "is not the folder of a pi-mcp-adapter", (turn) => ["run", ...turn, "--adapter", "/", "--", "true"]],
  [1, "missing.json cannot be read: no such file", (turn) => ["plan", ...turn, "--config", "missing.json"]],
  [
    1,
    'a.lock cannot be read: no such file or directory (ENOENT). Make the lock with "mcp-tool-store pin"',
    (turn) => ["run", ...turn, "--lock", "a.lock", "--", "true"],
  ],
  [1, "mcp.json: line 1, column 2", (_, flags) => ["run", ...flags("{oops}"), "--", "true"]],
  [1, "404 session_not_found", () => ["inspect", "nobody"]],
])("exit code %i and one line: %s", async (code, message, argsOf) => {
  const { env, turn, flags } = await setUp();
  const result = await cli(argsOf(turn, flags), env);
  expect(result).toMatchObject({ code, stdout: "", stderr: expect.stringMatching(/^mcp-tool-store: .+\n$/) });
  expect(result.stderr).toContain(message);
});

test("plan prints the other servers beside a bad entry, names its place, and exits 1; run goes on", async () => {
  const { env, flags, server } = await setUp();
  const turn = flags({ github: { disabled: false }, crm: { url: server.url } });
  const complaint = expect.stringMatching(
    /^mcp-tool-store: github.* switched off.*mcpServers\.github: needs "url" or "command"\n$/,
  );
  expect(await cli(["plan", ...turn], env)).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/crm +listed/),
    stderr: complaint,
  });
  expect(await cli(["run", ...turn, "--", "true"], env)).toMatchObject({ code: 0, stderr: complaint });
});

test("our extension loads ahead of the adapter, and our configuration wins over the command's own", () => {
  const flags = withOurArguments(
    ["-e", "adapter", "--mcp-config", "theirs"],
    ["--mcp-config", "ours", "-e", "ext"],
    true,
  );
  expect(flags.join(" ")).toBe("--mcp-config ours -e ext -e adapter");
});

test("plan, openTools and connect all hold a restriction, and say why a server is off", async () => {
  const [{ a }, { url }] = [await world(), await mcpServer()];
  const { open, flags, env } = runner(a.url);
  const servers = { crm: { httpUrl: url, includeTools: ["alpha"] }, wild: { url, excludeTools: ["b*"] } };
  const why = "wild.excludeTools: has a wildcard, and a tool policy takes exact names. Use toolStore.deniedTools";
  const turn = await open(servers);
  expect([turn.tools.length, turn.report[1]]).toMatchObject([1, { status: "switched_off", message: why }]);
  await expect(turn.call("crm", "beta")).rejects.toMatchObject({ code: "withheld" });
  expect(await cli(["plan", ...flags(servers)], env)).toMatchObject({
    stdout: expect.stringMatching(/crm +reused +from session +1/),
    stderr: expect.stringContaining(why),
  });
  const call = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "beta" } });
  const { stdout } = await cli(["connect", ...flags(servers), "--server", "crm"], env, { input: call });
  expect(stdout).toContain("withheld");
});
