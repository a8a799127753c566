import { chmodSync, mkdirSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PLAIN } from "../../client/config/dialect.ts";
import { readConfig } from "../../client/config/read-config.ts";
import { targetOf } from "../../client/turn/reach/targets.ts";
import { afterCheck, needsCheck, unkeyedOf } from "../../service/rules/unkeyed.ts";
import { tempDir } from "../support/cleanup.ts";

const TOKENS = ["ghp_16C7e42F292c6912E771", "ghp_0c838347Ae178B4a99Zx", "ghp_77aaB2c6912E771Qq0c8"];

async function launchOf(entry, cwd, env = {}) {
  const context = { env: { PATH: join(cwd, "bin"), ...env }, cwd, dialect: PLAIN };
  const { servers } = await readConfig({ mcpServers: { s: { command: "serve", ...entry } } }, context);
  return targetOf(servers[0], context).launch;
}

/** What the second launch costs a listing that was made with the first. */
function costOf(before, after) {
  if (before.url !== after.url) return "relist";
  return needsCheck({ unkeyed: unkeyedOf(before) }, unkeyedOf(after)) ? "check" : "nothing";
}

test.each([
  ["the command", {}, { command: "other" }, "relist"],
  ["an argument", { args: ["a"] }, { args: ["b"] }, "relist"],
  ["the folder", {}, { cwd: "sub" }, "relist"],
  ["a setting named like a key", { env: { JIRA_PROJECT_KEY: "ENG" } }, { env: { JIRA_PROJECT_KEY: "OPS" } }, "relist"],
  ["a token that appears", {}, { env: { GITHUB_PAT: TOKENS[0] } }, "relist"],
  ["a token that was empty", { env: { GITHUB_PAT: "" } }, { env: { GITHUB_PAT: TOKENS[0] } }, "relist"],
  ["a token", { env: { GITHUB_PAT: TOKENS[0] } }, { env: { GITHUB_PAT: TOKENS[1] } }, "check"],
  ["a token in an argument", { args: ["--token", TOKENS[0]] }, { args: ["--token", TOKENS[1]] }, "check"],
  ["a URL's password", { env: { DB: "pg://u:a1b2c3d4e5@h/x" } }, { env: { DB: "pg://u:f6g7h8i9j0@h/x" } }, "check"],
  [
    "the rest of that URL",
    { env: { DB: "pg://u:a1b2c3d4e5@h/x" } },
    { env: { DB: "pg://u:a1b2c3d4e5@h/y" } },
    "relist",
  ],
  ...[
    [["TURN"], "TURN", "check"],
    [[], "GITHUB_PAT", "relist"],
  ].map(([volatileEnv, name, cost]) => [
    `${name}, with volatileEnv [${volatileEnv}]`,
    ...TOKENS.slice(1).map((value) => ({ env: { [name]: value }, toolStore: { volatileEnv } })),
    cost,
  ]),
])("a change of %s", async (_, before, after, cost) => {
  const cwd = tempDir();
  expect(costOf(await launchOf(before, cwd), await launchOf(after, cwd))).toBe(cost);
});

test.each([
  ["bin/serve", [], "relist"],
  ["server.py", ["server.py"], "relist"],
  ["server.js", ["-c", "exec node server.js --quiet"], "relist"],
  ["there/server.py", ["--directory", "there", "run", "server.py"], "relist"],
  ["data.db", ["--db=data.db"], "check"],
  ["other.js", ["server.js"], "nothing"],
])("an edit of %s, for the arguments %j", async (file, args, cost) => {
  const cwd = tempDir();
  for (const folder of ["bin", "there"]) mkdirSync(join(cwd, folder));
  const launchWith = (text, time) => {
    writeFileSync(join(cwd, file), text);
    chmodSync(join(cwd, file), 0o755);
    utimesSync(join(cwd, file), time, time);
    return launchOf({ args }, cwd);
  };
  const first = await launchWith("one", 1000);
  // A fresh checkout has another time, and an edit may have the same time and size.
  expect([costOf(first, await launchWith("one", 2000)), costOf(first, await launchWith("two", 1000))]).toEqual([
    "nothing",
    cost,
  ]);
});

test.each([
  ["AWS_PROFILE", ["dev", "prod", "test"], true, [true, true]],
  ["GITHUB_PAT", TOKENS, true, [true, false]],
  ["TMPDIR", ["/tmp/a", "/tmp/b", "/tmp/c"], true, [true, false]],
  ["TOOL_STORE_URL", ["a", "b", "c"], true, [false, false]],
  ["AWS_PROFILE", ["dev", "prod", "test"], false, [false, false]],
])("an inherited %s goes through %j, with inheritEnv %s", async (name, values, inheritEnv, expected) => {
  const cwd = tempDir();
  const launches = await Promise.all(values.map((value) => launchOf({ inheritEnv }, cwd, { [name]: value })));
  const [first, second, third] = launches.map(unkeyedOf);
  expect(new Set(launches.map(({ url }) => url)).size).toBe(1);
  expect([needsCheck({ unkeyed: first }, second), needsCheck(afterCheck({ unkeyed: first }, second), third)]).toEqual(
    expected,
  );
});

test("a command that inherits nothing gets the variables that the MCP SDK would give it", async () => {
  const { DEFAULT_INHERITED_ENV_VARS: names } = await import("@modelcontextprotocol/client/stdio");
  const given = Object.fromEntries([...names, "OTHER"].map((name) => [name, "x"]));
  expect(Object.keys((await launchOf({}, tempDir(), given)).env).sort()).toEqual(names.toSorted());
});
