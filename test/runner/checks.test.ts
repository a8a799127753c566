// What a server's key leaves out is checked beside the turn.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer, tool } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { ROOT } from "../support/programs.ts";
import { runner, stdioServer } from "../support/runner.ts";
import { world } from "../support/world.ts";

async function setUp() {
  const { a } = await world();
  const { open, prepare } = runner(a.url);
  /** A turn that calls nothing. It gives its tools, and why it was cold. */
  const turn = async (entry, options) => {
    const opened = await open({ crm: entry }, { preconnect: false, ...options });
    await opened.close();
    return [...opened.tools.map(({ name }) => name), opened.report[0].coldReason ?? "warm"].join(" ");
  };
  return { a, open, prepare, turn };
}

const byAccount = () => legacyServer({ tools: (headers) => [`of_${headers["x-api-key"].at(-1)}`] });
const asAccount = ({ url }, account) => ({ url, headers: { "x-api-key": `key-0123456789-${account}` } });

test("a header from the headers function that is a setting relists at once", async () => {
  const [{ turn }, { url }] = [await setUp(), await legacyServer({ tools: (headers) => [headers["x-workspace"]] })];
  const inWorkspace = (name) => turn({ url }, { headers: () => ({ "X-Workspace": name }) });
  expect([await inWorkspace("eng"), await inWorkspace("eng"), await inWorkspace("ops")]).toEqual([
    "eng first_seen",
    "eng warm",
    "ops server_changed",
  ]);
});

test("a credential that appears or goes relists at once", async () => {
  const [{ turn }, { url }] = [
    await setUp(),
    await legacyServer({ tools: (headers) => [headers.cookie ? "own" : "any"] }),
  ];
  expect([await turn({ url }), await turn({ url, headers: { Cookie: "a=1" } }), await turn({ url })]).toEqual([
    "any first_seen",
    "own server_changed",
    "any server_changed",
  ]);
});

test("an edited script relists at once", async () => {
  const [{ turn }, script, { entry }] = [await setUp(), join(tempDir(), "server.mjs"), stdioServer()];
  const withTool = (name) => {
    writeFileSync(script, `process.env.TOOLS = "${name}"; await import("${ROOT}/test/fixtures/stdio-server.js");`);
    return turn({ ...entry, args: [script] });
  };
  expect([await withTool("old"), await withTool("old"), await withTool("new")]).toEqual([
    "old first_seen",
    "old warm",
    "new server_changed",
  ]);
});

test("another account's key in the same scope is right from the turn after", async () => {
  const [{ turn }, crm] = [await setUp(), await byAccount()];
  const turns = [];
  for (const account of "aabbb") turns.push(await turn(asAccount(crm, account)));
  expect(turns).toEqual(["of_a first_seen", "of_a warm", "of_a warm", "of_b invalidated", "of_b warm"]);
});

test("so it is for a client that declares other capabilities than the turn was told", async () => {
  const [{ turn, open }, crm] = [await setUp(), await byAccount()];
  await turn(asAccount(crm, "a"));
  const second = await open({ crm: asAccount(crm, "b") }, { preconnect: false });
  await new Client({ name: "test", version: "1" }, { capabilities: { sampling: {} } }).connect(second.transport("crm"));
  await second.close();
  expect([crm.listings, await turn(asAccount(crm, "b"))]).toEqual([2, "of_b invalidated"]);
});

test("so it is for a prepared turn that is never finished", async () => {
  const [{ a, prepare }, crm] = [await setUp(), await byAccount()];
  const turn = (account) => prepare({ crm: asAccount(crm, account) }, { agentDir: tempDir() });
  await turn("a");
  await turn("b");
  await until(async () => (await a.metric('reported_signs_total{sign="changed"}')) === 1);
  expect(Object.values((await turn("b")).plan.listings)[0].tools).toMatchObject([{ name: "of_b" }]);
});

test("so it is for an inherited variable, each time that it changes", async () => {
  const [{ turn }, entry] = [await setUp(), { ...stdioServer().entry, inheritEnv: true }];
  const turns = [];
  for (const env of [{ TOOLS: "dev" }, { TOOLS: "dev", NOTE: "x" }, { TOOLS: "prod" }, { TOOLS: "prod" }])
    turns.push(await turn(entry, { env }));
  expect(turns).toEqual(["dev first_seen", "dev warm", "dev warm", "prod invalidated"]);
});

test("so it is for a gateway that lists no tool while it starts", async () => {
  const [{ turn }, crm] = [await setUp(), await legacyServer({ tools: [] })];
  await turn({ url: crm.url });
  crm.tools = [tool("up")];
  expect([await turn({ url: crm.url }), await turn({ url: crm.url })]).toEqual(["warm", "up invalidated"]);
});

test("a check that the turn is too short for makes the next turn list, and a new token then needs none", async () => {
  const [{ turn }, crm] = [await setUp(), await legacyServer()];
  await turn(asAccount(crm, "a"));
  crm.hold();
  expect([await turn(asAccount(crm, "b")), await turn(asAccount(crm, "c"))]).toEqual([
    "alpha beta warm",
    "alpha beta invalidated",
  ]);
  expect([await turn(asAccount(crm, "d")), crm.listings]).toEqual(["alpha beta warm", 3]);
});

test("a token that is new on every turn stays warm, and is checked once", async () => {
  const [{ turn }, crm, files] = [await setUp(), await legacyServer(), stdioServer()];
  const turns = new Set();
  for (const account of "abcde") {
    turns.add(await turn(asAccount(crm, account)));
    const env = { ...files.entry.env, API_TOKEN: `key-0123456789-${account}` };
    turns.add(await turn({ ...files.entry, env }, { sessionId: "command" }));
  }
  expect([...turns]).toEqual(["alpha beta first_seen", "ls cat first_seen", "alpha beta warm", "ls cat warm"]);
  expect([crm.listings, files.events("list").length]).toEqual([2, 2]);
});
