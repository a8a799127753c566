// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are placeholders that nothing has filled in
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openTools } from "../../client/agent/index.ts";
import { readEnvFile } from "../../client/config/env-file.ts";
import { readLock } from "../../client/config/lock-file.ts";
import { ToolStoreClient } from "../../client/index.ts";
import { embedTurn, prepareTurn, startTurn, warmTurn } from "../../client/pi/index.ts";
import { surroundingsOf } from "../../client/turn/opening.ts";
import { tempDir } from "../support/cleanup.ts";

// Each is refused before anything is asked of this address.
const store = new ToolStoreClient({ url: "http://127.0.0.1:9" });
const TURN = { store, sessionId: "s", config: {} };

test.each(Object.entries({ openTools, startTurn, prepareTurn, warmTurn, embedTurn }))(
  "%s refuses an option or a scope that it would have to ignore",
  async (_, open) => {
    const refusals = [
      [{ lockFile: "mcp.lock.json" }, 'lockFile: This option is not known here. The nearest is "lock".'],
      [{ optimistic: "true" }, "optimistic: This option must be a boolean."],
      [{ scope: { speaker: undefined, team: "T" } }, 'has no value for "speaker"'],
      [{ scope: { speaker: "${USER_ID}" } }, 'has a placeholder for "speaker"'],
      [{ scope: { speaker: `${undefined}` } }, 'has a placeholder for "speaker"'],
      [{ scope: new Map([["speaker", "u1"]]) }, "must be an object"],
    ];
    for (const [options, message] of refusals) await expect(open({ ...TURN, ...options })).rejects.toThrow(message);
  },
);

test("the typed client refuses the same", async () => {
  expect(() => new ToolStoreClient({ url: "http://127.0.0.1:9", key: "k" })).toThrow('The nearest is "apiKey"');
  await expect(store.plan("s", { scope: { speaker: undefined }, servers: [] })).rejects.toThrow("has no value");
  await expect(store.plan("s", { servers: [] }, { timeout: 5 })).rejects.toThrow('The nearest is "timeoutMs"');
});

test.each([
  [{ minTtlMs: 5 }, 'crm.minTtlMs: belongs under "toolStore"'],
  [{ toolStore: { minTtl: 5 } }, 'The nearest is "minTtlMs"'],
  [{ headers: { "X-Row": 2 ** 60 } }, "must be a string, in quotes"],
])("an entry with %j is switched off", async (more, message) => {
  const { config } = await surroundingsOf({ config: { mcpServers: { crm: { url: "https://h/", ...more } } } });
  expect(config.servers[0].invalid.message).toContain(message);
});

const WINDOWS_1252 = Buffer.from([...Buffer.from("Bob"), 0x92, 0x73, 0x20, 0x80]);

test.each([
  ["YAML", "mcpServers:\n  crm:\n    url: https://h/\n", "is YAML, which is not read"],
  ["Markdown", "```json\n{}\n```\n", "is Markdown, which is not read"],
  ["Windows-1252", Buffer.concat([Buffer.from('{"a": "'), WINDOWS_1252, Buffer.from('"}')]), "encoding"],
  ["UTF-16 with no mark", Buffer.from("{}", "utf16le"), "encoding"],
  ["an unclosed string of escapes", `{"a": "${'\\"'.repeat(80_000)}`, "line 1, column 7"],
])("a file in %s is refused with its cause", async (_, config, message) => {
  await expect(surroundingsOf({ config })).rejects.toThrow(message);
});

test("a lock with one string of 20 MB is refused with its place", async () => {
  const lock = JSON.stringify({ version: 1, servers: { crm: { tools: [], instructions: "a".repeat(2e7) } } });
  await expect(readLock(lock)).rejects.toThrow("servers.crm: is larger than a listing can be");
});

function envOf(content) {
  const file = join(tempDir(), ".env");
  writeFileSync(file, content);
  return readEnvFile(file);
}

test.each([
  ["a line of spaces", "A=1\n   \nB=Bob’s €\n"],
  ["CR line ends", "A=1\rB=Bob’s €\r"],
  ["a mark and CRLF", "\ufeffA=1\r\nB=Bob’s €\r\n"],
  ["UTF-16", Buffer.from("\ufeffA=1\r\nB=Bob’s €", "utf16le")],
  ["export, quotes and comments", '# note\n  export A = 1 # one\n\t# more\nB="Bob’s €"'],
])("an envFile with %s gives the clean file's result", (_, content) => {
  expect(envOf(content)).toEqual({ A: "1", B: "Bob’s €" });
});

test.each([
  [Buffer.concat([Buffer.from("B="), WINDOWS_1252]), "encoding"],
  ["A=1\nB: 2\nC=3", "line 2 is not NAME=value"],
  ['A="unclosed\nB=2', "line 1 is not NAME=value"],
])("an envFile that cannot be read says why: %#", (content, message) => {
  expect(() => envOf(content)).toThrow(message);
});
