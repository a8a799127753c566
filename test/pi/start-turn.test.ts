import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { freePort, gate, until } from "../support/net.ts";
import { isRunning, stdioServer } from "../support/runner.ts";
import { ADAPTER } from "./install.ts";
import { byPi, callOnceOffered, offered, setUp } from "./turns.ts";

const wasCalled = (name) => expect.stringContaining(`${name} was called`);

/** The model thinks over its first prompt until the check comes true. */
function thinkUntil({ model }, check, atPrompt = () => undefined) {
  model.onPrompt = async (response) => {
    if (model.prompts.length > 1) return;
    const noted = atPrompt();
    response.flushHeaders();
    await until(check);
    return noted;
  };
}

describe.each(["adapter", "builtin"])("under run, with %s MCP", { timeout: 120_000 }, (way) => {
  test("a cold turn starts one copy of a command, and the next offers the same tools with none", async () => {
    const [pi, TOOLS_FILE, modern] = [
      await setUp(way),
      join(tempDir(), "tools.json"),
      await mcpServer({ only2026: true }),
    ];
    const tools = [tool("ls"), tool("rm"), tool("echo"), tool("widget", { _meta: { ui: { visibility: ["app"] } } })];
    writeFileSync(TOOLS_FILE, JSON.stringify(tools));
    const files = stdioServer("plain", { TOOLS_FILE, API_TOKEN: "Canary-1234" });
    const servers = {
      modern: { url: modern.url, protocolVersion: "auto" },
      files: { ...files.entry, toolStore: { deniedTools: ["rm"] } },
    };
    const cold = await pi.viaRun(servers, [pi.nameOf("files", "ls"), pi.nameOf("modern", "alpha")], ["--verbose"]);
    expect([cold.at(-1).results, files.events("start").length]).toEqual([[wasCalled("ls"), wasCalled("alpha")], 1]);
    expect(cold.stderr).toMatch(/files: seeded with 3 tools; cold \(first_seen\), \d+ ms/);

    pi.model.onPrompt = () => files.events("start").length;
    const warm = await pi.viaRun(servers, [pi.nameOf("files", "ls")], ["--verbose"]);
    expect([warm[0].noted, warm[0].names.toSorted()]).toEqual([1, cold[0].names.toSorted()]);
    expect(offered(warm[0], "files")).not.toContain("rm");
    expect(warm.stderr).toMatch(/files: seeded with \d tools; warm/);
    expect(warm.stderr).not.toContain("has changed");
    expect(files.events("start").filter(({ pid }) => isRunning(pid))).toEqual([]);
  });

  test("a hung server holds one prompt; then it is tried beside the turn, and its tools arrive in it", async () => {
    const [pi, recovery] = [await setUp(way), gate()];
    const [good, hung] = [await legacyServer(), await legacyServer({ refuse: () => recovery.opened })];
    const servers = { good: { url: good.url }, hung: { url: hung.url } };
    const first = await pi.viaRun(servers, [pi.nameOf("good", "alpha")], ["--deadline-ms", "4000"]);
    expect([offered(first[0], "hung"), first[1].results]).toEqual([[], [wasCalled("alpha")]]);

    hung.requests.length = 0;
    let beforePrompt: unknown;
    callOnceOffered(pi, pi.nameOf("hung", "beta"), () => {
      beforePrompt = byPi(hung);
      recovery.open();
    });
    const second = await pi.viaRun(servers, [], ["--deadline-ms", "60000"]);
    expect([beforePrompt, second.at(-1).results.at(-1)]).toEqual([[], wasCalled("beta")]);
    pi.model.onPrompt = undefined;
    expect((await pi.viaRun(servers, [], ["--verbose"])).stderr).toMatch(/hung: seeded with 2 tools; warm/);
  });

  test("a first start that outlasts the deadline brings its tools in the same turn, and the next is warm", async () => {
    const [pi, WAIT_FOR] = [await setUp(way), join(tempDir(), "installed")];
    const files = stdioServer("plain", { WAIT_FOR });
    callOnceOffered(pi, pi.nameOf("files", "ls"), () => writeFileSync(WAIT_FOR, ""));
    const first = await pi.viaRun({ files: files.entry }, [], ["--deadline-ms", "3000"]);
    expect([offered(first[0], "files"), first.at(-1).results.at(-1), files.events("start").length]).toEqual([
      [],
      wasCalled("ls"),
      1,
    ]);
    pi.model.onPrompt = undefined;
    expect((await pi.viaRun({ files: files.entry }, [], ["--verbose"])).stderr).toMatch(
      /files: seeded with 2 tools; warm/,
    );
  });

  test("it connects after the prompt: to all on a first turn, then to those called before, or as told", async () => {
    const [pi, used, unused] = [await setUp(way), await legacyServer(), await legacyServer()];
    const servers = { used: { url: used.url }, unused: { url: unused.url } };
    await pi.turn(servers, { unattended: true });
    const turn = async (expected, ...flags) => {
      for (const { requests } of [used, unused]) requests.length = 0;
      thinkUntil(
        pi,
        () => expected.every((server) => byPi(server).includes("tools/list")),
        () => [...byPi(used), ...byPi(unused)],
      );
      const prompts = await pi.viaRun(servers, expected.length > 0 ? [pi.nameOf("used", "alpha")] : [], flags);
      expect([prompts[0].noted, prompts.at(-1).said]).toEqual([[], 1]);
      return [used, unused].map((server) => byPi(server).filter((method) => method === "initialize").length);
    };
    expect(await turn([used, unused])).toEqual([1, 1]);
    expect(await turn([used])).toEqual([1, 0]);
    expect(await turn([used, unused], "--preconnect")).toEqual([1, 1]);
    expect(await turn([], "--no-preconnect")).toEqual([0, 0]);
  });

  test("a call that the model makes at once is not cut by connecting ahead", async () => {
    const [pi, server] = [await setUp(way), await legacyServer()];
    await pi.turn({ crm: { url: server.url } }, { unattended: true });
    const prompts = await pi.viaRun({ crm: { url: server.url } }, [pi.nameOf("crm", "alpha")]);
    expect([prompts[1].results, byPi(server).filter((method) => method === "initialize")]).toEqual([
      [wasCalled("alpha")],
      ["initialize"],
    ]);
  });

  test.each([
    ["another list", { tools: ["alpha", "gamma"] }, "invalidated"],
    ["a 403", { refuse: ({ method }) => method === "tools/call" && 403 }, "refused"],
    ["an unknown tool", { knowsNoTool: true }, "invalidated"],
  ])("after %s, the next turn lists again", async (_, change, reason) => {
    const [pi, server] = [await setUp(way), await legacyServer()];
    const servers = { crm: { url: server.url } };
    await pi.turn(servers, { unattended: true });
    Object.assign(server, change);
    thinkUntil(pi, () => server.listings === 2);
    expect((await pi.viaRun(servers, [pi.nameOf("crm", "alpha")])).stderr).toContain("crm: its listing has changed");
    Object.assign(server, { tools: ["delta"], refuse: undefined });
    pi.model.onPrompt = undefined;
    const next = await pi.viaRun(servers, [], ["--verbose"]);
    expect([offered(next[0], "crm"), next.stderr]).toEqual([["delta"], expect.stringContaining(`cold (${reason})`)]);
  });

  test("with the service down, Pi gets every tool, under the policy", async () => {
    const [pi, server] = [await setUp(way, `http://127.0.0.1:${await freePort()}`), await legacyServer()];
    const servers = { crm: { url: server.url, toolStore: { deniedTools: ["beta"] } }, files: stdioServer().entry };
    const prompts = await pi.viaRun(servers, [pi.nameOf("files", "ls")]);
    expect([offered(prompts[0], "crm"), prompts[1].results]).toEqual([["alpha"], [wasCalled("ls")]]);
  });

  test("an optimistic turn checks a stale command over Pi's own connection", async () => {
    const [pi, TOOLS_FILE] = [
      await setUp(way, undefined, { TOOL_STORE_MAX_AGE_MS: "1" }),
      join(tempDir(), "tools.json"),
    ];
    const files = stdioServer("plain", { TOOLS_FILE });
    const turnWith = async (name, lists) => {
      writeFileSync(TOOLS_FILE, JSON.stringify([tool(name)]));
      thinkUntil(pi, () => files.events("list").length === lists);
      return offered((await pi.viaRun({ files: files.entry }, [], ["--optimistic"]))[0], "files");
    };
    expect([await turnWith("old", 1), await turnWith("new", 2), await turnWith("new", 3)]).toEqual([
      ["old"],
      ["old"],
      ["new"],
    ]);
    expect(files.events("start")).toHaveLength(3);
  });
});

test("built-in MCP's default exposure sends the prompt while the service is still listing", async () => {
  const [pi, server] = [await setUp("builtin"), await mcpServer({ only2026: true })];
  const held = server.hold();
  pi.model.onPrompt = held.release;
  const script = ["codemode", { code: "return await tools.mcp__crm__alpha({})" }];
  const prompts = await pi.viaRun(
    { crm: { url: server.url, exposure: "codemode" } },
    [script],
    ["--deadline-ms", "60000"],
  );
  expect(prompts[1].results).toEqual([wasCalled("alpha")]);
});

test("built-in MCP gets the tools of a server that answers it, and never the service", async () => {
  const isService = ({ headers }) => headers["user-agent"]?.startsWith("mcp-tool-store");
  const [pi, server] = [
    await setUp("builtin"),
    await legacyServer({ refuse: (seen) => isService(seen) && new Promise(() => {}) }),
  ];
  const prompts = await pi.viaRun({ crm: { url: server.url } }, ["mcp__crm__alpha"], ["--deadline-ms", "60000"]);
  expect([offered(prompts[0], "crm"), prompts[1].results]).toEqual([["alpha", "beta"], [wasCalled("alpha")]]);
});

test("built-in MCP learns of a changed list through prepareTurn too", async () => {
  const [pi, server] = [await setUp("builtin"), await legacyServer()];
  await pi.turn({ crm: { url: server.url } });
  server.tools = ["alpha", "gamma"];
  pi.model.onPrompt = () => pi.model.prompts.length === 2 && until(() => server.listings === 2);
  const { turn } = await pi.turn({ crm: { url: server.url } }, { calls: ["mcp__crm__alpha", "mcp__crm__alpha"] });
  expect(await turn.finish()).toEqual(["crm"]);
});

test("an adapter that is loaded with -e is seeded too", async () => {
  const [pi, server] = [await setUp("builtin"), await legacyServer()];
  pi.model.onPrompt = () => byPi(server);
  const prompts = await pi.viaRun({ crm: { url: server.url, directTools: true } }, [], [], ["-e", ADAPTER]);
  expect([prompts[0].noted, prompts[0].names]).toEqual([[], expect.arrayContaining(["crm_alpha"])]);
});
