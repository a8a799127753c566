import { mkdirSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { findAdapter } from "../../client/pi/find/find-adapter.ts";
import { tempDir } from "../support/cleanup.ts";

const IN_PROJECT = "project/.pi/npm/node_modules/pi-mcp-adapter";
const FROM_NPM = "agent/npm/node_modules/pi-mcp-adapter";
const FROM_GIT = "agent/git/git.example/team/adapter";
const packages = (source) => () => ({ "agent/settings.json": { packages: [source] } });

test.each([
  ["installed by Pi", FROM_NPM, packages("npm:pi-mcp-adapter@2"), true],
  ["removed from the settings", FROM_NPM, () => ({}), false],
  ["with none of its extensions", FROM_NPM, packages({ source: "npm:pi-mcp-adapter", extensions: [] }), false],
  ["switched off by pi config", FROM_NPM, packages({ source: "npm:pi-mcp-adapter", extensions: ["-index.ts"] }), false],
  ["with only its skills off", FROM_NPM, packages({ source: "npm:pi-mcp-adapter", skills: [] }), true],
  ["among the extensions", "agent/extensions/pi-mcp-adapter", () => ({}), true],
  [
    "among the extensions, and excluded",
    "agent/extensions/pi-mcp-adapter",
    () => ({ "agent/settings.json": { extensions: ["-extensions/pi-mcp-adapter/index.ts"] } }),
    false,
  ],
  ["named with ~", "adapter", packages("~/adapter"), true],
  ["from git", FROM_GIT, packages("git:git.example/team/adapter@v2"), true],
  ["from a git URL", FROM_GIT, packages({ source: "https://git.example/team/adapter.git" }), true],
  ["from git over SSH", FROM_GIT, packages("git:git@git.example:team/adapter"), true],
  ["in a project that is not trusted", IN_PROJECT, () => ({}), false],
  ["in a project under a trusted folder", IN_PROJECT, (home) => ({ "agent/trust.json": { [home]: true } }), true],
  [
    "in a project, where all are trusted",
    IN_PROJECT,
    () => ({ "agent/settings.json": { defaultProjectTrust: "always" } }),
    true,
  ],
  [
    "in a distrusted project under a trusted folder",
    IN_PROJECT,
    (home) => ({ "agent/trust.json": { [home]: true, [join(home, "project")]: false } }),
    false,
  ],
])("an adapter %s", (_, folder, files, counts) => {
  const home = realpathSync(tempDir());
  for (const [file, json] of Object.entries({
    [`${folder}/package.json`]: { name: "pi-mcp-adapter" },
    "project/.pi/settings.json": { packages: ["npm:pi-mcp-adapter"] },
    ...files(home),
  })) {
    mkdirSync(dirname(join(home, file)), { recursive: true });
    writeFileSync(join(home, file), JSON.stringify(json));
  }
  const found = findAdapter({ home, agentDir: join(home, "agent"), cwd: join(home, "project") });
  expect(found).toBe(counts ? join(home, folder) : undefined);
});
