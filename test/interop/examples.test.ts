// The harness and the Python client of examples/, as a user runs them.
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { python } from "../direct/clients.ts";
import { piHarness } from "../pi/harness.ts";
import { ADAPTER, PI } from "../pi/install.ts";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer } from "../support/mcp-servers.ts";
import { freePort } from "../support/net.ts";
import { bareEnv, cli, outputOf } from "../support/processes.ts";
import { fromConda, modernNode, ROOT } from "../support/programs.ts";
import { runner, stdioServer } from "../support/runner.ts";
import { KEYS, WITH_KEYS, world } from "../support/world.ts";

beforeAll(() => {
  python();
});

async function harness(way) {
  const [{ a }, pi, server, files] = [
    await world("redis", WITH_KEYS),
    await piHarness(way),
    await legacyServer(),
    stdioServer(),
  ];
  const cwd = tempDir();
  cpSync(join(ROOT, "examples/harness"), cwd, { recursive: true });
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(ROOT, join(cwd, "node_modules/mcp-tool-store"));
  const config = JSON.parse(readFileSync(join(cwd, "mcp.json"), "utf8"));
  const crm = { ...config.mcpServers.crm, url: server.url, toolStore: { deniedTools: ["beta"] } };
  config.mcpServers = { crm, files: { ...files.entry, ...pi.direct } };
  writeFileSync(join(cwd, "mcp.json"), JSON.stringify(config));
  writeFileSync(join(cwd, "package.json"), '{"type":"module"}');
  const env = {
    ...pi.env,
    SANDBOX_PATHS: [
      files.entry.args[0],
      join(ROOT, "package.json"),
      join(ROOT, "node_modules"),
      dirname(files.entry.env.LOG),
      dirname(dirname(process.execPath)),
    ].join(":"),
    PATH: [dirname(modernNode()), dirname(PI), fromConda("bubblewrap"), process.env.PATH].join(delimiter),
    PI_CODING_AGENT_DIR: pi.agentDir(undefined, {
      "settings.json": { defaultProvider: "mock", defaultModel: "m", packages: way === "adapter" ? [ADAPTER] : [] },
    }),
    ...{ PI_OFFLINE: "1", TOOL_STORE_URL: a.url, TOOL_STORE_API_KEY: KEYS.admin },
  };
  const chat = (...prompts) => outputOf(modernNode(), ["harness.js", "u1", ...prompts], { cwd, env });
  return { pi, server, files, env, chat };
}

test.each(["builtin", "adapter"])(
  "the harness with %s MCP: each turn is warm in a sandbox, the first too, and so is a second chat",
  async (way) => {
    const { pi, server, files, chat } = await harness(way);
    const turn = "done\ncrm: warm\nfiles: warm\n";
    pi.model.calls = [pi.nameOf("files", "ls"), ["bash", { command: `ls ${join(ROOT, "dist")}; env` }]];
    expect(await chat("one", "two")).toBe(turn + turn);
    const [{ names }, , { results }] = pi.model.prompts;
    expect(names.filter((name) => name.includes("crm_"))).toEqual([pi.nameOf("crm", "alpha")]);
    expect(results).toEqual([expect.stringContaining("ls was called"), expect.stringContaining("No such file")]);
    expect(results[1]).not.toContain(KEYS.admin);

    const before = server.listings;
    expect([await chat("three"), server.listings]).toEqual([turn, before]);
    expect(JSON.stringify(files.events())).not.toContain(KEYS.admin);
  },
);

test.each([
  ["is down", async () => ({ TOOL_STORE_URL: `http://127.0.0.1:${await freePort()}` })],
  ["mints no token for its key", async () => ({ TOOL_STORE_API_KEY: KEYS.runner })],
])("the harness still answers when the service %s", async (_, trouble) => {
  const { pi, env, chat } = await harness("builtin");
  Object.assign(env, await trouble());
  pi.model.calls = ["mcp__crm__alpha"];
  expect(await chat("one")).toBe("done\ncrm: cold (store_unavailable)\nfiles: cold (store_unavailable)\n");
  expect(pi.model.prompts[1].results[0]).toContain("alpha was called");
});

test("the Python client: cold, warm with a connection only for its call, after a wrong listing, and with no service", async () => {
  const [{ a }, server, files] = [await world(), await legacyServer(), stdioServer()];
  const { command, args, env } = files.entry;
  const SERVERS = JSON.stringify({
    crm: { url: server.url, deniedTools: ["beta"] },
    files: { command: "env", args: [`LOG=${env.LOG}`, command, ...args] },
  });
  const turn = (TOOL_STORE_URL = a.url) =>
    outputOf(python(), [join(ROOT, "examples/python/turn.py"), "crm", "alpha"], {
      env: bareEnv({ SERVERS, TOOL_STORE_URL }),
    });
  const said = (crm, local, result = "alpha was called") =>
    `crm (${crm}): alpha\nfiles (${local}): ls, cat\n${result}\n`;
  expect(await turn()).toBe(said("listed", "relist"));
  expect([await turn(), files.events("start").length]).toEqual([said("reused", "reused"), 1]);
  server.knowsNoTool = true;
  await turn();
  server.knowsNoTool = false;
  expect(await turn()).toBe(said("listed", "reused"));
  expect(await turn(`http://127.0.0.1:${await freePort()}`)).toBe(said("no plan", "no plan"));
});

test("the Python agent under run --as any has its policy, and is warm from its second turn", async () => {
  const [{ a }, server] = [await world(), await legacyServer()];
  const { env, flags } = runner(a.url);
  const config = flags({ crm: { url: server.url, toolStore: { deniedTools: ["beta"] } } }).slice(0, 2);
  const line = [
    "run",
    "--as",
    "any",
    "--verbose",
    ...config,
    "--",
    python(),
    join(ROOT, "examples/python/agent.py"),
    "crm",
    "alpha",
  ];
  for (const how of ["cold", "warm"])
    expect(await cli(line, env)).toMatchObject({
      code: 0,
      stdout: "alpha\nalpha was called\n",
      stderr: expect.stringContaining(`crm: served with 1 tool; ${how}`),
    });
});
