// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are an mcp.json's placeholders
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { U2 } from "../support/api.ts";
import { everythingServer, legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { freePort } from "../support/net.ts";
import { stdioServer } from "../support/runner.ts";
import { PI_COMMAND } from "./harness.ts";
import { offered, setUp } from "./turns.ts";

describe.each(["adapter", "builtin"])("with %s MCP", { timeout: 120_000 }, (way) => {
  test("a warm turn sends no MCP request before the prompt, offers what Pi alone does, and its tools work", async () => {
    const pi = await setUp(way);
    const appOnly = tool("widget", { _meta: { ui: { visibility: ["app"] } } });
    const [old, modern, all, files] = [
      await legacyServer(),
      await mcpServer({ only2026: true, tools: ["alpha", appOnly] }),
      await everythingServer(),
      stdioServer(),
    ];
    const headers = { Authorization: "Bearer ${TOKEN}" };
    const servers = {
      old: { url: old.url, headers },
      modern: { url: modern.url, headers },
      all: { url: all.url },
      files: { ...files.entry, env: { ...files.entry.env, API_TOKEN: "${TOKEN}" } },
    };

    const forPiAlone = pi.direct({ ...servers, modern: { ...servers.modern, protocolVersion: "auto" } });
    const [alone] = await pi.run(PI_COMMAND, {
      ...pi.env,
      TOKEN: "token-zero",
      PI_CODING_AGENT_DIR: pi.agentDir(forPiAlone),
    });
    // The second of these checks that the tools do not depend on the token.
    for (const TOKEN of ["token-one", "token-other"]) await pi.turn(servers, { env: { TOKEN } });

    const activity = () => old.requests.length + modern.requests.length + all.requests.length + files.events().length;
    const before = activity();
    pi.model.onPrompt = activity;
    const calls = [pi.nameOf("old", "alpha"), pi.nameOf("modern", "alpha"), pi.nameOf("files", "ls")];
    const warm = await pi.turn(servers, { env: { TOKEN: "token-two" }, calls });
    expect(warm.turn.report.map(({ status }) => status)).toEqual(Array(4).fill("seeded"));
    expect(warm[0].noted).toBe(before);
    const byName = ({ tools }) => Object.fromEntries(tools.map((each) => [each.function.name, each]));
    expect(alone.names).toEqual(expect.arrayContaining([...calls, pi.nameOf("all", "echo")]));
    expect(byName(warm[0])).toEqual(byName(alone));
    expect(warm.at(-1).results).toEqual(
      ["alpha", "alpha", "ls"].map((name) => expect.stringContaining(`${name} was called`)),
    );
    expect(
      [old, modern].map(
        ({ requests }) => requests.findLast(({ method }) => method === "tools/call").headers.authorization,
      ),
    ).toEqual(Array(2).fill("Bearer token-two"));
    expect(await warm.turn.finish()).toEqual([]);

    const declared = old.requests
      .filter(({ method }) => method === "initialize")
      .map(({ body }) => body.params.capabilities);
    expect(declared).toEqual(Array(4).fill(declared[0]));
  });

  test("after the speaker changes in one agent directory, none of the last one's tools is offered", async () => {
    const pi = await setUp(way);
    const server = await legacyServer({ tools: ["payroll"] });
    const [agentDir, servers] = [pi.agentDir(), { crm: { url: server.url } }];
    expect(offered((await pi.turn(servers, { agentDir, calls: [pi.nameOf("crm", "payroll")] }))[0], "crm")).toEqual([
      "payroll",
    ]);
    server.tools = ["lunch"];
    const next = await pi.turn(servers, { agentDir, scope: U2 });
    expect([offered(next[0], "crm"), JSON.stringify(next).includes("payroll")]).toEqual([["lunch"], false]);
    server.refuse = () => 403;
    expect(JSON.stringify(await pi.turn(servers, { agentDir }))).not.toMatch(/lunch|payroll/);
  });

  test("the policy holds before and after Pi connects, also for a server that is left to Pi", async () => {
    const pi = await setUp(way);
    const tools = ["read", "write", "drop"];
    const [some, none, deny] = [
      await legacyServer({ tools }),
      await mcpServer({ tools, resources: [{ name: "doc", uri: "x://doc" }] }),
      await legacyServer({ tools }),
    ];
    const unlisted = await mcpServer({
      tools,
      only2026: true,
      refuse: ({ headers }) => headers["user-agent"]?.startsWith("mcp-tool-store") && 401,
    });
    const servers = {
      some: { url: some.url, toolStore: { allowedTools: ["read", "some_write"] } },
      none: { url: none.url, toolStore: { allowedTools: [] } },
      deny: { url: deny.url, toolStore: { deniedTools: ["drop"], askTools: ["write"] } },
      left: { url: unlisted.url, protocolVersion: "auto", toolStore: { allowedTools: ["read"] } },
    };
    const calls = [
      pi.nameOf("some", "read"),
      pi.nameOf("deny", "read"),
      pi.nameOf("some", "write"),
      pi.nameOf("deny", "drop"),
    ];
    const prompts = await pi.turn(servers, { calls, unattended: true });
    expect(prompts).toHaveLength(5);
    for (const prompt of prompts) {
      expect(["some", "none", "deny", "left"].map((name) => offered(prompt, name))).toEqual([
        ["read"],
        [],
        ["read"],
        ["read"],
      ]);
      expect(prompt.names).not.toContain("read_mcp_resource");
    }
    const called = [some, deny].flatMap(({ requests }) =>
      requests.filter(({ method }) => method === "tools/call").map(({ body }) => body.params.name),
    );
    // The adapter lists whenever it connects.
    const listings = way === "adapter" ? 2 : 1;
    expect([called, some.listings, await prompts.turn.finish()]).toEqual([["read", "read"], listings, []]);
    expect(prompts.turn.report[2].warnings).toEqual([
      { code: "ask_unattended", tool: "write" },
      { code: "tool_denied", tool: "drop" },
    ]);
  });

  test("a tool that needs approval is offered, and not called without one", async () => {
    const [pi, server] = [await setUp(way), await legacyServer()];
    const servers = { crm: { url: server.url, toolStore: { askTools: ["alpha"] } } };
    const prompts = await pi.turn(servers, { calls: [pi.nameOf("crm", "alpha")] });
    expect([offered(prompts[0], "crm"), prompts[1].results]).toEqual([
      ["alpha", "beta"],
      [expect.stringMatching(/approval/i)],
    ]);
    expect(server.requests.map(({ method }) => method)).not.toContain("tools/call");
    expect(offered((await pi.viaRun(servers))[0], "crm")).toEqual(["beta"]);
  });

  test.each([
    ["a hung server", true, false],
    ["the service down", false, true],
    ["both", true, true],
  ])("with %s, the turn is ready by its deadline and the healthy servers' tools work", async (_, isHung, isDown) => {
    const pi = await setUp(way, isDown ? `http://127.0.0.1:${await freePort()}` : undefined);
    const [good, hung] = [await legacyServer(), await legacyServer({ refuse: () => new Promise(() => {}) })];
    const servers = { good: { url: good.url }, files: stdioServer().entry, ...(isHung && { hung: { url: hung.url } }) };
    const calls = [pi.nameOf("good", "alpha"), pi.nameOf("files", "ls")];
    const prompts = await pi.turn(servers, { calls, deadlineMs: 3000, signal: AbortSignal.timeout(3000) });
    expect(prompts.at(-1).results).toEqual([
      expect.stringContaining("alpha was called"),
      expect.stringContaining("ls was called"),
    ]);
    expect(hung.requests.filter(({ headers }) => !headers["user-agent"]?.startsWith("mcp-tool-store"))).toEqual([]);
  });

  test("secrets written out in mcp.json reach the server, and no file that outlasts the turn", async () => {
    const [pi, server, files] = [
      await setUp(way),
      await legacyServer(),
      // To built-in MCP, a bare `$in` is a variable.
      stdioServer("plain", { API_TOKEN: way === "builtin" ? "Canary-$$in-env" : "Canary-$in-env" }),
    ];
    const agentDir = pi.agentDir();
    const servers = {
      crm: { type: "streamableHttp", url: `${server.url}?token=Canary-in-url`, bearerToken: "Canary-literal" },
      files: files.entry,
    };
    const { turn } = await pi.turn(servers, { agentDir, calls: [pi.nameOf("crm", "alpha"), pi.nameOf("files", "ls")] });
    expect(server.requests.find(({ method }) => method === "tools/call")).toMatchObject({
      url: "/mcp?token=Canary-in-url",
      headers: { authorization: "Bearer Canary-literal" },
    });
    const [ours, pis] = files.events("start");
    expect([pis.env.API_TOKEN, pis.cwd, pis.args]).toEqual(["Canary-$in-env", ours.cwd, ours.args]);
    expect(pis.env).toMatchObject(ours.env);
    expect(JSON.stringify(pis.env)).not.toMatch(/Canary-(literal|in-url)/);
    await turn.finish();
    const left = readdirSync(agentDir, { recursive: true, withFileTypes: true }).filter((each) => each.isFile());
    expect(left.map((each) => readFileSync(join(each.parentPath, each.name), "utf8")).join()).not.toContain("Canary");
  });
});

test("finish invalidates a server that the adapter found changed, and not one that only shuffled", {
  timeout: 120_000,
}, async () => {
  const [pi, changing, shuffling] = [await setUp("adapter"), await legacyServer(), await legacyServer()];
  const servers = { changing: { url: changing.url }, shuffling: { url: shuffling.url } };
  await pi.turn(servers);
  changing.tools = ["alpha", "gamma"];
  shuffling.tools = ["beta", "alpha"];
  const { turn } = await pi.turn(servers, { calls: ["changing_alpha", "shuffling_alpha"] });
  expect(await turn.finish()).toEqual(["changing"]);
  const states = Object.fromEntries((await pi.a.inspect("s")).servers.map(({ name, state }) => [name, state]));
  expect([states, shuffling.listings]).toEqual([{ changing: "invalidated", shuffling: "fresh" }, 2]);
  expect(offered((await pi.turn(servers))[0], "changing")).toEqual(["alpha", "gamma"]);
});

test("an eager server is reported as one that Pi will connect to", async () => {
  const [pi, { url }] = [await setUp("adapter"), await legacyServer()];
  expect((await pi.turn({ crm: { url, lifecycle: "eager" } })).turn.report).toMatchObject([
    { status: "left_to_pi", reason: "lifecycle" },
  ]);
});

test("built-in MCP recovers from a failed first connection and from a lost session", async () => {
  const [pi, server] = [await setUp("builtin"), await legacyServer()];
  const harms = [
    () => Object.assign(server, { refuse: () => 500 }),
    () => Object.assign(server, { refuse: undefined }),
    () => Promise.all([...server.sessions.values()].map((session) => session.close())),
  ];
  pi.model.onPrompt = () => harms.shift()?.();
  const prompts = await pi.turn({ crm: { url: server.url } }, { calls: Array(3).fill("mcp__crm__alpha") });
  expect(prompts.at(-1).results.map((result) => result.includes("alpha was called"))).toEqual([false, true, true]);
});

test("a built-in turn ends before its prompt if an adapter would offer the user's own file with no policy", async () => {
  const [withAdapter, without, { url }] = [await setUp("adapter"), await setUp("builtin"), await legacyServer()];
  const servers = { crm: { url, exposure: "direct", toolStore: { deniedTools: ["beta"] } } };
  const turnOn = (pi) => pi.turn(servers, { builtin: true, agentDir: pi.agentDir(pi.direct(servers)) });
  await expect(turnOn(withAdapter)).rejects.toThrow("Name the adapter with --adapter");
  expect([withAdapter.model.prompts, offered((await turnOn(without))[0], "crm")]).toEqual([[], ["alpha"]]);
});

test("with --builtin, run seeds built-in MCP where --no-extensions keeps the adapter out", async () => {
  const [pi, { url }] = [await setUp("adapter"), await legacyServer()];
  const [{ names }] = await pi.viaRun({ crm: { url, exposure: "direct" } }, [], ["--builtin"], ["--no-extensions"]);
  expect(names).toContain("mcp__crm__alpha");
});
