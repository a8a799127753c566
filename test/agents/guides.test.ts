// The guides, from start to finish. They use fixed ports, which are free in this suite's own network.
import { readdirSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { expect, test } from "vitest";
import { python } from "../direct/clients.ts";
import { piHarness } from "../pi/harness.ts";
import { PI } from "../pi/install.ts";
import { tempDir } from "../support/cleanup.ts";
import { follow } from "../support/guides.ts";
import { fromConda, modernNode, ROOT } from "../support/programs.ts";
import { agentHome } from "./homes.ts";
import { CLAUDE } from "./install.ts";

const pathWith = (...folders) =>
  [dirname(modernNode()), ...folders, fromConda("jq"), "/usr/bin", "/bin"].join(delimiter);
const newUser = (...folders) => ({ cwd: tempDir(), env: { HOME: tempDir(), PATH: pathWith(...folders) } });

test("no guide is left out; that on deploying is in test/ops", () => {
  const names = ["another-agent", "bot", "deploying", "locks", "own-machine", "permissions"];
  expect(readdirSync(join(ROOT, "docs/guides")).sort()).toEqual(names.map((name) => `${name}.md`));
});

test("your own machine", async () => {
  const { cwd, env, model } = await agentHome();
  await follow("guides/own-machine.md", { cwd, env: { ...env, PATH: pathWith(dirname(CLAUDE)) } });
  expect(model.prompts.map(({ names }) => names)).toEqual(Array(2).fill(["mcp__crm__search"]));
});

test("a bot with many users and sandboxes", async () => {
  const pi = await piHarness("builtin");
  const settings = { defaultProvider: "mock", defaultModel: "m" };
  const env = {
    ...pi.env,
    PATH: pathWith(dirname(PI), fromConda("bubblewrap")),
    PI_CODING_AGENT_DIR: pi.agentDir(undefined, { "settings.json": settings }),
    PI_OFFLINE: "1",
  };
  pi.model.calls = [["bash", { command: "env" }]];
  await follow("guides/bot.md", { cwd: tempDir(), env });
  expect(pi.model.prompts.map(({ names }) => names.includes("mcp__crm__search"))).toEqual(Array(4).fill(true));
  // The admin's key is 64 hex digits.
  const [variables] = pi.model.prompts[1].results;
  expect([variables.includes("TOOL_STORE_SESSION=chat-1"), /[0-9a-f]{64}/.test(variables)]).toEqual([true, false]);
});

test.each(["guides/permissions.md", "guides/locks.md", "api.md"])("%s", (page) => follow(page, newUser()));

test("another agent or language", () => follow("guides/another-agent.md", newUser(dirname(python()))));
