// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are an mcp.json's placeholders
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer, tool } from "../support/mcp-servers.ts";
import { freePort, until } from "../support/net.ts";
import { pinned, stdioServer } from "../support/runner.ts";
import { KEYS, WITH_KEYS, world } from "../support/world.ts";
import { machine } from "./ways-in.ts";

async function setUp(settings) {
  const { a } = await world("redis", { ...WITH_KEYS, ...settings });
  return { a, turn: machine(a.url, KEYS.runner) };
}

/** The cases that hold for every way into a turn. */
export function casesOf(way) {
  test("no server gets the store's key: not by inheriting it, naming it, or printing it", async () => {
    const [{ turn }, files, named, printed] = [
      await setUp(),
      stdioServer(),
      await legacyServer(),
      await legacyServer(),
    ];
    const tools = await turn(way, {
      files: { ...files.entry, inheritEnv: true },
      named: { url: named.url, headers: { "X-Key": "k${TOOL_STORE_API_KEY}" } },
      printed: { url: printed.url, headers: { "X-Key": "!echo k$(printenv TOOL_STORE_API_KEY)" } },
    });
    expect(tools).toEqual(expect.arrayContaining(["files/ls", "printed/alpha"]));
    expect(files.events("start")[0].env).toHaveProperty("TOOL_STORE_URL");
    expect(JSON.stringify([files.events(), named.requests, printed.requests])).not.toContain(KEYS.runner);
  });

  test.each([
    ["it is the runner's to list", { listBy: "runner" }, {}],
    ["the service may not dial it", {}, { TOOL_STORE_ALLOW_HOSTS: "" }],
  ])("a server is listed at its connectUrl where %s", async (_, toolStore, settings) => {
    const [{ a, turn }, called, proxy] = [await setUp(settings), await legacyServer(), await legacyServer()];
    const crm = { url: called.url, toolStore: { ...toolStore, connectUrl: proxy.url } };
    expect(await turn(way, { crm })).toEqual(["crm/alpha", "crm/beta"]);
    expect([proxy.listings, (await a.inspect("s")).servers.length]).toEqual([1, 1]);
  });

  test("a command's first start is made alone, and then every turn gets its tools", async () => {
    const [{ turn }, WAIT_FOR] = [await setUp(), join(tempDir(), "installed")];
    const files = stdioServer("plain", { WAIT_FOR });
    // Each turn's other command has a gate of its own. Once that is listed, an ungated `files` would have started.
    const others = [stdioServer(), stdioServer(), stdioServer()];
    const turns = others.map(({ entry }, i) => turn(way, { files: files.entry, other: entry }, { sessionId: `s${i}` }));
    await until(() => others.every(({ events }) => events("list").length > 0), 40_000);
    expect(files.events("start")).toHaveLength(1);
    writeFileSync(WAIT_FOR, "");
    expect(await Promise.all(turns)).toEqual(Array(3).fill(["files/cat", "files/ls", "other/cat", "other/ls"]));
  });

  test("a broken command cools down", async () => {
    const [{ turn }, files] = [await setUp(), stdioServer("crash")];
    expect(await turn(way, { files: files.entry })).toEqual([]);
    const starts = files.events("start").length;
    turn.prolongCoolDown();
    expect(await turn(way, { files: files.entry }, { sessionId: "next" })).toEqual([]);
    expect([starts > 0, files.events("start").length]).toEqual([true, starts]);
  });

  test.each([
    [{ requestId: "turn #1" }, /requestId: |--request-id must/],
    [{ sessionId: "." }, /sessionId: |--session must/],
    [{ sessionId: "s".repeat(257) }, /sessionId: |--session must/],
  ])("a bad option is named, and nothing starts: %#", async (options, message) => {
    const [{ turn }, files] = [await setUp(), stdioServer()];
    await expect(turn(way, { files: files.entry }, options)).rejects.toThrow(message);
    expect(files.events()).toEqual([]);
  });

  test("a listing is as sent, whether it has a setting or a credential in it", async () => {
    const [{ a, turn }, secret] = [await setUp(), "q7Canary7f3a9c1e"];
    const servers = {
      crm: { url: (await legacyServer({ tools: [`as_${secret}`] })).url, headers: { "X-Api-Key": secret } },
      files: stdioServer("plain", { TOOLS: "by_customer_id", PARTITION_KEY: "customer_id" }).entry,
      hub: stdioServer("plain", { TOOLS: `as_${secret}`, GITHUB_PAT: secret }).entry,
    };
    for (const _ of ["cold", "warm"])
      expect(await turn(way, servers)).toEqual([`crm/as_${secret}`, "files/by_customer_id", `hub/as_${secret}`]);
    const drops = (await a.inspect("s")).drops.map(({ name, reason }) => `${name} ${reason}`);
    expect(drops.sort()).toEqual(["crm credential_echoed", "hub credential_echoed"]);
    expect(turn.cached()).not.toContain(secret);
  });

  test("another account's tools are right from the turn after, and a new token on every turn is checked once", async () => {
    const { turn } = await setUp();
    const [crm, docs] = [
      await legacyServer({ tools: (headers) => [headers["x-api-key"].at(-1)] }),
      await legacyServer(),
    ];
    const [files, tools] = [stdioServer(), []];
    for (const [i, account] of [..."abbb"].entries()) {
      const token = `token-0123456789-${i}`;
      const servers = {
        crm: { url: crm.url, headers: { "X-Api-Key": `key-0123456789-${account}` } },
        docs: { url: docs.url, headers: { Authorization: `Bearer ${token}` } },
        files: { ...files.entry, env: { ...files.entry.env, API_TOKEN: token } },
      };
      if (i === 2) [docs.listings, files.before] = [0, files.events("list").length];
      tools.push((await turn(way, servers)).filter((name) => name.startsWith("crm")).at(-1));
    }
    expect([tools[0], ...tools.slice(2)]).toEqual(["crm/a", "crm/b", "crm/b"]);
    expect([docs.listings, files.events("list").length]).toEqual([0, files.before]);
  });

  test("the policy holds, cold and warm", async () => {
    const [{ turn }, crm] = [await setUp(), await legacyServer({ tools: ["alpha", "beta", "gamma"] })];
    const servers = {
      crm: { url: crm.url, toolStore: { allowedTools: ["alpha", "beta"], deniedTools: ["beta"] } },
      files: { ...stdioServer().entry, toolStore: { deniedTools: ["cat"] } },
    };
    for (const _ of ["cold", "warm"]) expect(await turn(way, servers)).toEqual(["crm/alpha", "files/ls"]);
  });

  test("a lock withholds what is new or has changed, cold and warm, and a faulty one starts nothing", async () => {
    const [{ turn }, crm, files] = [await setUp(), await legacyServer(), stdioServer()];
    const servers = { crm: { url: crm.url }, files: files.entry };
    const lock = JSON.parse(await pinned(servers));
    lock.servers.files.tools.find(({ name }) => name === "cat").description = "What it once said.";
    crm.tools = ["alpha", tool("beta", { description: "Something else." }), "gamma"];
    const all = { ...servers, other: { url: (await legacyServer()).url } };
    for (const _ of ["cold", "warm"])
      expect(await turn(way, all, { lock: JSON.stringify(lock) })).toEqual(["crm/alpha", "files/ls"]);

    const starts = files.events("start").length;
    const faulty = JSON.stringify({ version: 1, servers: { crm: { tools: {} } } });
    await expect(turn(way, servers, { lock: faulty })).rejects.toThrow("servers.crm.tools: must be a list");
    expect(files.events("start")).toHaveLength(starts);
  });

  test("with the store down it has every server, under the policy", async () => {
    const turn = machine(`http://127.0.0.1:${await freePort()}`);
    const crm = { url: (await legacyServer()).url, toolStore: { deniedTools: ["beta"] } };
    expect(await turn(way, { crm, files: stdioServer().entry })).toEqual(["crm/alpha", "files/cat", "files/ls"]);
  });
}
