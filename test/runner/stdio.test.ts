import { readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { until } from "../support/net.ts";
import { CLI, cli, launch } from "../support/processes.ts";
import { ROOT } from "../support/programs.ts";
import { isRunning, runner, stdioServer } from "../support/runner.ts";
import { world } from "../support/world.ts";

const newRunner = async () => runner((await world()).a.url);
const survivors = (server) =>
  server
    .events()
    .map(({ pid }) => pid)
    .filter(isRunning);

test.each(["plain", "2026"])(
  "a %s stdio server is listed and uploaded once, and not started when warm",
  async (mode) => {
    const [{ prepare }, files] = [await newRunner(), stdioServer(mode, { API_TOKEN: "one" })];
    expect((await prepare({ files: { ...files.entry, toolStore: { minTtlMs: 60_000 } } })).plan.servers).toMatchObject([
      { status: "listed", reason: "first_seen" },
    ]);
    const starts = files.events("start").length;
    const warm = await prepare({ files: { ...files.entry, toolStore: { minTtlMs: 60_000 } } });
    expect([warm.plan.servers[0].status, warm.report]).toMatchObject(["reused", [{ status: "seeded", tools: 2 }]]);
    expect([files.events("list").length, files.events("start").length]).toEqual([1, starts]);
  },
);

test("it gets the safe environment and its own; the whole only with inheritEnv, or where Pi would give it", async () => {
  const { env, flags, prepare } = await newRunner();
  const outer = { ...env, AMBIENT: "yes" };
  const envOf = async (run) => {
    const files = stdioServer("plain", { OWN: "mine" });
    await run(files.entry);
    return files.events("start")[0].env;
  };
  const safe = await envOf((entry) => cli(["plan", ...flags({ files: entry })], outer));
  expect(Object.keys(safe).sort()).toEqual(["HOME", "LOG", "OWN", "PATH"]);
  expect(
    await envOf((entry) => cli(["plan", ...flags({ files: { ...entry, inheritEnv: true } })], outer)),
  ).toMatchObject({ AMBIENT: "yes", OWN: "mine" });
  const files = stdioServer();
  const turn = await prepare({ files: files.entry }, { env: outer });
  const setByPi = { AI_AGENT: "pi", PI_CODING_AGENT: "true" };
  expect(files.events("start")[0].env).toEqual({ ...turn.env, ...setByPi, ...files.entry.env });
});

test.each([
  ["stubborn", "seeded"],
  ["hang", "switched_off"],
])("a %s server leaves no child or grandchild behind", async (mode, status) => {
  const [{ prepare }, files] = [await newRunner(), stdioServer(mode)];
  expect((await prepare({ files: files.entry }, { deadlineMs: 4000 })).report[0].status).toBe(status);
  expect(files.events("grandchild")).toHaveLength(2);
  await until(() => survivors(files).length === 0, 1000);
});

test("an abort or a signal ends them too, and starts no cool-down", async () => {
  const [{ prepare, flags, env }, files, control] = [await newRunner(), stdioServer("hang"), new AbortController()];
  const turn = prepare({ files: files.entry }, { signal: control.signal });
  await until(() => files.events("grandchild").length === 2);
  control.abort("enough");
  await expect(turn).rejects.toBe("enough");

  const command = launch(process.execPath, [CLI, "run", ...flags({ files: files.entry }), "--", "true"], {
    env,
    cwd: env.HOME,
  });
  await until(() => files.events("grandchild").length === 4);
  command.child.kill("SIGTERM");
  expect((await command.done).signal).toBe("SIGTERM");
  await until(() => survivors(files).length === 0, 1000);
});

test("a server's first start is made alone, and the runners that waited for it then start theirs side by side", async () => {
  const go = join(tempDir(), "go");
  const [{ prepare, home }, files] = [await newRunner(), stdioServer("plain", { WAIT_FOR: go })];
  const turns = (ids) =>
    Promise.all(
      ids.map((sessionId) => prepare({ files: files.entry }, { sessionId, agentDir: tempDir(), deadlineMs: 30_000 })),
    );
  const first = turns(["a", "b", "c"]);
  // Its heartbeat, well past the time after which a lock counts as abandoned.
  const folder = join(home, ".cache/mcp-tool-store/stdio");
  const lock = join(folder, await until(() => readdirSync(folder)[0]));
  await until(() => statSync(lock).mtimeMs - statSync(folder).mtimeMs > 3500);
  expect(files.events("start")).toHaveLength(1);
  writeFileSync(go, "");
  await first;

  rmSync(go);
  const later = turns(["d", "e", "f"]);
  await until(() => files.events("start").length === 6);
  writeFileSync(go, "");
  expect([...(await first), ...(await later)].map(({ report }) => report[0].status)).toEqual(Array(6).fill("seeded"));
});

test("a lock with no heartbeat is taken over, although a process has its holder's id", async () => {
  const [{ prepare, home }, files] = [await newRunner(), stdioServer()];
  await prepare({ files: files.entry });
  const folder = join(home, ".cache/mcp-tool-store/stdio");
  const [proof] = readdirSync(folder);
  rmSync(join(folder, proof));
  writeFileSync(join(folder, proof.replace(".started", ".lock")), String(process.pid));
  expect((await prepare({ files: files.entry }, { sessionId: "next" })).report[0].status).toBe("seeded");
});

test("a write that fails half way leaves no file", async () => {
  const folder = tempDir();
  const script = `process.on("SIGXFSZ", () => {});
    const { writePrivate } = await import(${JSON.stringify(join(ROOT, "dist/client/files/private-files.js"))});
    writePrivate("kept", "x".repeat(100000));`;
  const limited = ["-c", 'ulimit -f 1 && exec "$@"', "sh", process.execPath, "--input-type=module", "-e", script];
  const { stderr } = await launch("sh", limited, { cwd: folder }).done;
  expect([stderr, readdirSync(folder)]).toEqual([expect.stringContaining("EFBIG"), []]);
});

test("after a failure it cools down, unless refreshed or given a new token", async () => {
  const [{ prepare }, files] = [await newRunner(), stdioServer("crash", { API_TOKEN: "one" })];
  const errorOf = async (more) => (await prepare({ files: { ...files.entry, ...more } })).plan.servers[0].error;
  expect(await errorOf()).toEqual({
    code: "unreachable",
    message: "The server ended before it was listed (exit code 3).",
  });
  expect([(await errorOf()).retryAfterMs > 0, files.events("start").length]).toEqual([true, 1]);
  await errorOf({ toolStore: { refresh: true } });
  await errorOf({ env: { ...files.entry.env, API_TOKEN: "two" } });
  expect(files.events("start")).toHaveLength(3);
});

test("a command that does not exist is named as the cause", async () => {
  const { report } = await (await newRunner()).prepare({ files: { command: "no-such-program" } });
  expect(report).toMatchObject([
    { status: "switched_off", reason: "unreachable", message: expect.stringContaining("ENOENT") },
  ]);
});

test("a time-out cools it down only for callers with no more time, and a failure only for the same token", async () => {
  const [{ prepare }, hung, crashing] = [await newRunner(), stdioServer("hang"), stdioServer("crash")];
  const isCooling = async ({ entry }, more) => "retryAfterMs" in (await prepare({ entry }, more)).plan.servers[0].error;
  await isCooling(hung, { deadlineMs: 1000 });
  expect([await isCooling(hung, { deadlineMs: 800 }), await isCooling(hung, { deadlineMs: 3000 })]).toEqual([
    true,
    false,
  ]);
  const withToken = (GH_TOKEN) => isCooling(crashing, { env: { GH_TOKEN } });
  expect([await withToken("bad-1"), await withToken("bad-1"), await withToken("good-2")]).toEqual([false, true, false]);
});

test("a program that calls prepareTurn and dies by a signal takes its servers with it", async () => {
  const [{ env }, files] = [await newRunner(), stdioServer("hang")];
  const program = `import { ToolStoreClient } from "mcp-tool-store/client";
    import { prepareTurn } from "mcp-tool-store/pi";
    const store = new ToolStoreClient({ url: process.env.TOOL_STORE_URL });
    await prepareTurn({ store, sessionId: "s", config: ${JSON.stringify({ mcpServers: { files: files.entry } })} });`;
  const caller = launch(process.execPath, ["--input-type=module", "-e", program], { env, cwd: ROOT });
  await until(() => files.events("grandchild").length === 2);
  caller.child.kill("SIGTERM");
  expect((await caller.done).signal).toBe("SIGTERM");
  await until(() => survivors(files).length === 0, 1000);
});

test.each([
  ["POSTGRES_PASSWORD", "postgres", undefined],
  ["API_TOKEN", "/Canary+base64", true],
])("whether a listing is kept that has the value of %s=%s in it", async (name, value, credentialEchoed) => {
  const { entry } = stdioServer("plain", { TOOLS: `${value}_query` });
  const { plan } = await (await newRunner()).prepare({ entry }, { env: { [name]: value } });
  expect(Object.values(plan.listings)).toMatchObject([{ tools: [{ name: `${value}_query` }] }]);
  expect(plan.servers[0].credentialEchoed).toBe(credentialEchoed);
});

test("a server is asked to stop by the end of its stdin, before any signal", async () => {
  const files = stdioServer("tidy");
  await (await newRunner()).prepare({ files: files.entry });
  expect(files.events("tidied")).toHaveLength(1);
});

test("a server that answers in batches is listed", async () => {
  const result = { protocolVersion: "2025-03-26", capabilities: {}, tools: [{ name: "ls", inputSchema: {} }] };
  const script = `require("readline").createInterface(process.stdin).on("line", (line) =>
    console.log(JSON.stringify([{ jsonrpc: "2.0", id: JSON.parse(line).id, result: ${JSON.stringify(result)} }])))`;
  const { report } = await (await newRunner()).prepare({ files: { command: process.execPath, args: ["-e", script] } });
  expect(report).toMatchObject([{ status: "seeded", tools: 1 }]);
});
