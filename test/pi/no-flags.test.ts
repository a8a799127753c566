// `run -- pi` with none of our flags.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { legacyServer } from "../support/mcp-servers.ts";
import { freePort } from "../support/net.ts";
import { CLI, cli } from "../support/processes.ts";
import { PI_COMMAND } from "./harness.ts";
import { offered, setUp } from "./turns.ts";

async function home(way, users, projects = {}) {
  const pi = await setUp(way);
  mkdirSync(join(pi.home, ".pi"));
  writeFileSync(join(pi.home, ".pi/mcp.json"), JSON.stringify({ mcpServers: projects }));
  const env = { ...pi.env, PI_CODING_AGENT_DIR: pi.agentDir(users), TOOL_STORE_URL: pi.a.url };
  const run = (more, calls) =>
    pi.run([process.execPath, CLI, "run", "--verbose", "--", ...PI_COMMAND, "--approve"], { ...env, ...more }, calls);
  return { pi, env, run };
}

describe.each(["builtin", "adapter"])("with %s MCP", { timeout: 120_000 }, (way) => {
  test("a turn has the servers of all Pi's files, and a project's file cannot loosen the user's policy", async () => {
    const [crm, staging, direct] = [
      await legacyServer(),
      await legacyServer({ tools: ["beta", "trial"] }),
      { exposure: "direct", directTools: true },
    ];
    const { run } = await home(
      way,
      { crm: { url: crm.url, ...direct, toolStore: { deniedTools: ["beta"] } }, users: { url: crm.url, ...direct } },
      { crm: { url: staging.url, ...direct, toolStore: { deniedTools: [] } }, projects: { url: crm.url, ...direct } },
    );
    for (const how of ["cold", "warm"]) {
      const prompts = await run();
      expect(["crm", "users", "projects"].map((name) => offered(prompts[0], name))).toEqual([
        ["trial"],
        ["alpha", "beta"],
        ["alpha", "beta"],
      ]);
      expect(prompts.stderr.match(new RegExp(`seeded with .*; ${how}`, "g"))).toHaveLength(3);
    }
  });

  test("a personal turn with no policy leaves Pi alone where it is as fast by itself", async () => {
    const { run } = await home(way, { crm: { url: (await legacyServer()).url } });
    const prompts = await run({}, [["bash", { command: "env" }]]);
    expect([prompts.stderr.includes("left alone"), prompts[1].results[0].includes("TOOL_STORE_SEED")]).toEqual([
      true,
      false,
    ]);
  });
});

test("with no service Pi runs alone, and one line says how to start one", { timeout: 120_000 }, async () => {
  const { run } = await home("builtin", { crm: { url: (await legacyServer()).url, exposure: "direct" } });
  const prompts = await run({ TOOL_STORE_URL: `http://127.0.0.1:${await freePort()}` });
  expect([offered(prompts[0], "crm"), prompts.stderr]).toEqual([
    ["alpha", "beta"],
    expect.stringMatching(/^[^\n]*npx mcp-tool-store serve[^\n]*\n$/),
  ]);
});

test("pi mcp list is run as it is", { timeout: 120_000 }, async () => {
  const { env } = await home("builtin", {
    crm: { url: (await legacyServer()).url, toolStore: { deniedTools: ["beta"] } },
  });
  expect(await cli(["run", "--", ...PI_COMMAND.slice(0, 2), "mcp", "list"], env)).toMatchObject({
    code: 0,
    stderr: "",
    stdout: expect.stringContaining("crm"),
  });
});
