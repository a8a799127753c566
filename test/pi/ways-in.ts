// The ways into a turn, behind one signature: each runs a whole turn, and gives the tools that its agent got.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { agentHome, COMMANDS } from "../agents/homes.ts";
import { toolsAt } from "../fixtures/any-agent.js";
import { tempDir } from "../support/cleanup.ts";
import { textOf } from "../support/net.ts";
import { CLI, outputOf } from "../support/processes.ts";
import { modernNode, ROOT } from "../support/programs.ts";
import { openTools, prepareTurn, runner, serveTools, startTurn } from "../support/runner.ts";
import { PI_COMMAND, piHarness } from "./harness.ts";
import { ADAPTER, PI_PACKAGE } from "./install.ts";

const DEADLINE_MS = 45_000;

/** A machine with one cache folder, on which any number of turns can run at once. */
export function machine(storeUrl, apiKey) {
  const { env, home, flags, optionsOf, files } = runner(storeUrl, apiKey);
  const cacheDir = join(home, "cache");
  const outer = { ...env, TOOL_STORE_CACHE_DIR: cacheDir };
  const flagsOf = (servers, { sessionId = "s", requestId, lock }) => [
    ...flags(servers),
    ...["--session", sessionId, "--deadline-ms", String(DEADLINE_MS)],
    ...(requestId ? ["--request-id", requestId] : []),
    ...(lock === undefined ? [] : ["--lock", fileWith(lock)]),
  ];
  const withPi = (way, start) => async (given, more) => {
    const pi = await piHarness(way);
    const servers = Object.fromEntries(
      Object.entries(given).map(([name, entry]) => [name, { ...pi.direct, ...entry }]),
    );
    const agentDir = pi.agentDir(undefined, { "settings.json": settingsOf(way) });
    const own = { ...pi.env, ...outer, PI_CODING_AGENT_DIR: agentDir, PI_OFFLINE: "1" };
    const options = optionsOf(servers, { deadlineMs: DEADLINE_MS, ...more, env: own });
    const [{ names }] = await start((line, env = own) => pi.run(line, env, [], home), options, flagsOf(servers, more));
    return Object.keys(servers).flatMap((server) => {
      const prefix = pi.nameOf(server, "");
      return names.filter((name) => name.startsWith(prefix)).map((name) => `${server}/${name.slice(prefix.length)}`);
    });
  };
  const launched = (open) => async (run, options) => {
    const turn = await open(options);
    return run([...PI_COMMAND, ...turn.args], turn.env).finally(turn.finish);
  };
  const viaRun = (run, _, own) => run([process.execPath, CLI, "run", ...own, "--", ...PI_COMMAND]);

  // Claude Code hands a command its whole environment, so turns that follow each other keep theirs.
  const idleHomes = [];
  const withHost = (agent) => async (servers, more) => {
    const own = idleHomes.pop() ?? (await agentHome());
    const line = [process.execPath, CLI, "run", ...flagsOf(servers, more), "--", ...COMMANDS[agent]];
    const { PATH: _, HOME: __, ...ours } = outer;
    const [{ names }] = await own.run(["sh", "-c", `cd ${home} && exec "$@"`, "sh", ...line], [], ours);
    idleHomes.push(own);
    return names.map((name) => name.replace(/^mcp__(.+?)__/, "$1/"));
  };

  const ways = {
    run: withPi("builtin", viaRun),
    "run, with the adapter": withPi("adapter", viaRun),
    startTurn: withPi("builtin", launched(startTurn)),
    prepareTurn: withPi("builtin", launched(prepareTurn)),
    embedTurn: withPi("builtin", (run, { store: _, ...options }) => {
      const args = [join(PI_PACKAGE, "dist/index.js"), JSON.stringify({ ...options, cacheDir })];
      return run([modernNode(), join(ROOT, "test/fixtures/embedded-turn.js"), ...args]);
    }),
    async openTools(servers, more) {
      const turn = await openTools(optionsOf(servers, { deadlineMs: DEADLINE_MS, ...more, env: outer }));
      await turn.close();
      return turn.tools.map(({ server, name }) => `${server}/${name}`);
    },
    async serveTools(servers, more) {
      const { mcpServers, close } = await serveTools(
        optionsOf(servers, { deadlineMs: DEADLINE_MS, ...more, env: outer }),
      );
      return toolsAt(mcpServers).finally(close);
    },
    async "run --as any"(servers, more) {
      const command = [process.execPath, join(ROOT, "test/fixtures/any-agent.js"), "{mcp-config}"];
      return JSON.parse(
        await outputOf(process.execPath, [CLI, "run", "--as", "any", ...flagsOf(servers, more), "--", ...command], {
          env: outer,
          cwd: home,
        }),
      );
    },
    claude: withHost("claude"),
    codex: withHost("codex"),
    async connect(servers, more) {
      const toolsOf = async (server) => {
        const args = [CLI, "connect", ...flagsOf(servers, more), "--server", server];
        const transport = new StdioClientTransport({
          command: process.execPath,
          args,
          env: outer,
          cwd: home,
          stderr: "pipe",
        });
        const [client, said] = [new Client({ name: "test", version: "1" }), textOf(transport.stderr)];
        const listed = await client.connect(transport).then(
          () => client.listTools(),
          () => ({ tools: [] }),
        );
        await client.close();
        if (/must be/.test(await said)) throw new Error(await said);
        return listed.tools.map(({ name }) => `${server}/${name}`);
      };
      return (await Promise.all(Object.keys(servers).map(toolsOf))).flat();
    },
    async plan(servers, more) {
      const args = [CLI, "plan", "--json", ...flagsOf(servers, more)];
      const printed = await outputOf(process.execPath, args, { env: outer, cwd: home }).catch((error) => {
        // It exits 1 for an entry that is switched off, and prints the rest.
        if (!error.message.includes("is switched off")) throw error;
        return /^\{.*^\}/ms.exec(error.message)[0];
      });
      const plan = JSON.parse(printed);
      return plan.servers.flatMap(
        ({ name, digest }) => plan.listings[digest]?.tools.map((t) => `${name}/${t.name}`) ?? [],
      );
    },
  };
  return Object.assign(async (way, servers, more = {}) => (await ways[way](servers, more)).sort(), {
    cached: () =>
      files()
        .map((file) => readFileSync(file, "utf8"))
        .join(),
    /** The first one lasts 2 s, which a slow start of the next turn would outlast. */
    prolongCoolDown() {
      const folder = join(cacheDir, "stdio");
      const file = join(
        folder,
        readdirSync(folder).find((name) => name.endsWith(".failed")),
      );
      writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, "utf8")), until: Date.now() + 50_000 }));
    },
  });
}

export const WAYS_IN = [
  "run",
  "run, with the adapter",
  "startTurn",
  "prepareTurn",
  "embedTurn",
  "openTools",
  "serveTools",
  "run --as any",
  "connect",
  "plan",
];

function fileWith(text) {
  const file = join(tempDir(), "mcp.lock.json");
  writeFileSync(file, text);
  return file;
}

function settingsOf(way) {
  return { defaultProvider: "mock", defaultModel: "m", ...(way === "adapter" && { packages: [ADAPTER] }) };
}
