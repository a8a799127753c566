// The examples for Claude's Agent SDK and for Gemini CLI, as a user runs them.
import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect, test } from "vitest";
import { legacyServer } from "../support/mcp-servers.ts";
import { CLI } from "../support/processes.ts";
import { modernNode, ROOT } from "../support/programs.ts";
import { underRun } from "./beside-alone.ts";
import { GEMINI, MODULES } from "./install.ts";

async function project() {
  const [home, crm] = [await underRun(), await legacyServer({ tools: ["search", "wipe"] })];
  cpSync(join(ROOT, "examples/agents"), home.cwd, { recursive: true });
  mkdirSync(join(home.cwd, "node_modules/.bin"), { recursive: true });
  const links = { "@anthropic-ai": join(MODULES, "@anthropic-ai"), "mcp-tool-store": ROOT, ".bin/mcp-tool-store": CLI };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(home.cwd, "node_modules", name));
  const example = (name) => JSON.parse(readFileSync(join(home.cwd, name), "utf8"));
  home.write({
    "project/mcp.json": { mcpServers: { crm: { ...example("mcp.json").mcpServers.crm, url: crm.url } } },
    "project/package.json": { type: "module" },
  });
  Object.assign(home.env, {
    CRM_TOKEN: "token-0123456789",
    PATH: [join(home.cwd, "node_modules/.bin"), home.env.PATH].join(delimiter),
  });
  const called = () =>
    crm.requests
      .filter(({ method }) => method === "tools/call")
      .map(({ body, headers }) => `${body.params.name} ${headers.authorization}`);
  return { ...home, crm, example, called };
}

test("the Agent SDK has the tools under their own names, cold and warm, and its rules hold", async () => {
  const { run, a, called } = await project();
  for (const _ of ["cold", "warm"]) {
    const [{ names }] = await run([modernNode(), "claude-agent-sdk.js"], ["mcp__crm__search", "mcp__crm__wipe"]);
    expect(names).toEqual(["mcp__crm__search", "mcp__crm__wipe"]);
  }
  expect(called()).toEqual(Array(2).fill("search Bearer token-0123456789"));
  await expect
    .poll(async () =>
      (await a.call("GET", "/v1/stats")).body.minutes.reduce((sum, { statuses }) => sum + (statuses.reused ?? 0), 0),
    )
    .toBe(1);
});

test("Gemini CLI, through connect, has the tools that it has alone, and its filter holds", async () => {
  const { run, write, example, crm, model, called } = await project();
  const quiet = {
    telemetry: { enabled: false },
    privacy: { usageStatisticsEnabled: false },
    general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
  };
  const turn = async (entry) => {
    const security = { auth: { selectedType: "gemini-api-key" }, folderTrust: { enabled: false } };
    write({
      ".gemini/settings.json": {
        ...quiet,
        security,
        mcpServers: { crm: { ...entry, trust: true, excludeTools: ["wipe"] } },
      },
    });
    crm.requests.length = 0;
    const prompts = await run([GEMINI, "-m", "m", "-p", "hi"], ["mcp_crm_search", "mcp_crm_wipe"], {
      GEMINI_API_KEY: "made-up",
      GOOGLE_GEMINI_BASE_URL: model.url,
    });
    return {
      names: prompts[0].names,
      called: called(),
      listed: crm.requests.some(({ headers }) => headers["user-agent"]?.includes("tool-store")),
    };
  };
  const alone = await turn({ httpUrl: crm.url, headers: { Authorization: "Bearer $CRM_TOKEN" } });
  expect(alone).toEqual({ names: ["mcp_crm_search"], called: ["search Bearer token-0123456789"], listed: false });
  for (const _ of ["cold", "warm"])
    expect(await turn(example("gemini-settings.json").mcpServers.crm)).toEqual({ ...alone, listed: true });
});
