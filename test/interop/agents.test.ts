// The files of examples/agents, run with the real libraries against a mock model, beside the same agents without us.
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { piHarness } from "../pi/harness.ts";
import { PI_PACKAGE } from "../pi/install.ts";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { mockModel } from "../support/mock-model.ts";
import { installApart, modulesOf } from "../support/npm-apart.ts";
import { bareEnv, CLI, outputOf } from "../support/processes.ts";
import { modernNode, ROOT } from "../support/programs.ts";
import { stdioServer } from "../support/runner.ts";
import { world } from "../support/world.ts";

const AGENTS = {
  ai: "~7.1.5",
  "@ai-sdk/mcp": "~2.0.108",
  "@ai-sdk/openai-compatible": "~3.0.103",
  "@openai/agents": "~0.20.0",
  "opencode-ai": "~1.19.5",
  zod: "^4.6.7",
};
const TOOLS = [
  tool("search", { inputSchema: { type: "object", properties: { query: { type: "string" } }, required: [] } }),
  "wipe",
];

beforeAll(() => {
  installApart("agents", AGENTS);
});

/** A user's folder: the examples, their packages, and an mcp.json. */
async function project(server, more = {}) {
  const [{ a }, model, cwd] = [await world(), await mockModel(), tempDir()];
  cpSync(join(ROOT, "examples/agents"), cwd, { recursive: true });
  const link = (target, name) => {
    mkdirSync(dirname(join(cwd, "node_modules", name)), { recursive: true });
    symlinkSync(target, join(cwd, "node_modules", name));
  };
  for (const name of ["ai", "@ai-sdk", "@openai"]) link(join(modulesOf("agents"), name), name);
  link(join(modulesOf("pi"), "@earendil-works"), "@earendil-works");
  link(join(ROOT, "node_modules/@modelcontextprotocol"), "@modelcontextprotocol");
  link(ROOT, "mcp-tool-store");
  link(CLI, ".bin/mcp-tool-store");

  const edit = (name, change) => {
    const json = JSON.parse(readFileSync(join(cwd, name), "utf8"));
    change(json);
    writeFileSync(join(cwd, name), JSON.stringify(json));
  };
  edit("mcp.json", ({ mcpServers }) => {
    Object.assign(mcpServers.crm, { url: server.url, exposure: "direct", toolStore: { deniedTools: ["wipe"] } });
    Object.assign(mcpServers, more);
  });
  const env = bareEnv({
    PATH: [join(cwd, "node_modules/.bin"), dirname(modernNode()), process.env.PATH].join(delimiter),
    HOME: tempDir(),
    TOOL_STORE_URL: a.url,
    OPENAI_BASE_URL: model.url,
    OPENAI_API_KEY: "x",
    OPENAI_AGENTS_DISABLE_TRACING: "1",
    MODEL: "m",
  });
  const run = (program, args, own) => {
    model.prompts = [];
    server.requests.length = 0;
    return outputOf(program, args, { cwd, env: { ...env, PWD: cwd, ...own } });
  };
  return { model, edit, run, node: (args, own) => run(modernNode(), args, own) };
}

const tokensOfCalls = ({ requests }) =>
  requests.filter(({ method }) => method === "tools/call").map(({ headers }) => headers.authorization);
const bar = (name, tools) => tools.filter((each) => !each.function.name.endsWith(name));

test("the official client lists from the plan, and calls with the turn's token", async () => {
  const server = await legacyServer({ tools: TOOLS });
  const { node } = await project(server);
  for (const CRM_TOKEN of ["first", "second"]) {
    expect(await node(["official-client.js"], { CRM_TOKEN })).toBe("search\nsearch was called\n");
    expect(tokensOfCalls(server)).toEqual([`Bearer ${CRM_TOKEN}`]);
  }
  expect(server.requests.filter(({ method }) => method === "initialize")).toHaveLength(1);
});

const ALONE = {
  "vercel-ai.js": (url, { command, args }) => `
    import { createMCPClient } from "@ai-sdk/mcp";
    import { Experimental_StdioMCPTransport as Stdio } from "@ai-sdk/mcp/mcp-stdio";
    import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
    import { generateText } from "ai";
    const transports = [{ type: "http", url: "${url}" }, new Stdio(${JSON.stringify({ command, args })})];
    const clients = await Promise.all(transports.map((transport) => createMCPClient({ transport })));
    const tools = Object.assign({}, ...(await Promise.all(clients.map((client) => client.tools()))));
    const model = createOpenAICompatible({ name: "provider", baseURL: process.env.OPENAI_BASE_URL })("m");
    await generateText({ model, tools, prompt: "hi" });
    await Promise.all(clients.map((client) => client.close()));`,
  "openai-agents.js": (url, { command, args }) => `
    import { Agent, MCPServerStdio, MCPServerStreamableHttp, run, setOpenAIAPI } from "@openai/agents";
    setOpenAIAPI("chat_completions");
    const mcpServers = [new MCPServerStreamableHttp({ url: "${url}" }), new MCPServerStdio(${JSON.stringify({ command, args })})];
    for (const server of mcpServers) await server.connect();
    await run(new Agent({ name: "alone", model: "m", mcpServers }), "hi");
    for (const server of mcpServers) await server.close();`,
};

test.each(Object.keys(ALONE))(
  "%s: a warm turn reaches nothing before its prompt, with the same tools",
  async (file) => {
    const [server, files] = [await mcpServer({ tools: TOOLS }), stdioServer()];
    const { model, node } = await project(server, { files: files.entry });
    await node(["--input-type=module", "-e", ALONE[file](server.url, files.entry)]);
    const alone = model.prompts[0];
    expect(alone.names).toEqual(["search", "wipe", "ls", "cat"]);

    await node([file], { CRM_TOKEN: "first" });
    expect(model.prompts[0].tools).toEqual(bar("wipe", alone.tools));

    Object.assign(model, {
      calls: ["search", "ls"],
      onPrompt: () => [server.requests.length, files.events("start").length],
    });
    expect(await node([file], { CRM_TOKEN: "second" })).toBe("done\n");
    expect(model.prompts[0]).toMatchObject({ noted: [0, 1], tools: bar("wipe", alone.tools) });
    expect(model.prompts[2].results).toEqual(
      ["search", "ls"].map((name) => expect.stringContaining(`${name} was called`)),
    );
    expect(tokensOfCalls(server)).toEqual(["Bearer second"]);
  },
);

test("OpenCode, through connect: a warm turn reaches nothing before its prompt, with the same tools", async () => {
  const server = await legacyServer({ tools: TOOLS });
  const { model, edit, run } = await project(server);
  const provider = { mock: { npm: "@ai-sdk/openai-compatible", options: { baseURL: model.url }, models: { m: {} } } };
  const turn = async (CRM_TOKEN) => {
    await run(join(modulesOf("agents"), ".bin/opencode"), ["run", "--title", "t", "--model", "mock/m", "hi"], {
      ...{ CRM_TOKEN, SESSION_ID: "s", SPEAKER: "u1" },
      // It is to reach no host but ours.
      ...Object.fromEntries(
        ["MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE"].map((name) => [
          `OPENCODE_DISABLE_${name}`,
          "1",
        ]),
      ),
      ...{ OPENCODE_PURE: "1", npm_config_offline: "true" },
    });
    return model.prompts;
  };
  const mcpTools = ({ tools }) => tools.filter((each) => each.function.name.startsWith("crm_"));
  let ours: unknown;
  edit("opencode.json", (json) => {
    ours = json.mcp;
    Object.assign(json, { provider, mcp: { crm: { type: "remote", url: server.url, oauth: false } } });
  });
  const alone = mcpTools((await turn("none"))[0]);
  expect(alone).toHaveLength(2);

  edit("opencode.json", (json) => Object.assign(json, { mcp: ours }));
  // The second of these checks that the tools do not depend on the token.
  for (const token of ["first", "other"]) expect(mcpTools((await turn(token))[0])).toEqual(bar("wipe", alone));

  Object.assign(model, { calls: ["crm_search"], onPrompt: () => server.requests.length });
  const warm = await turn("second");
  expect([warm[0].noted, mcpTools(warm[0])]).toEqual([0, bar("wipe", alone)]);
  expect(warm[1].results[0]).toContain("search was called");
  expect(tokensOfCalls(server)).toEqual(["Bearer second"]);
});

test("embedded Pi takes its headers from the application, and new ones after a 401", async () => {
  const server = await legacyServer({
    refuse: ({ method, headers }) =>
      headers.authorization !== (method === "tools/call" ? "Bearer new" : (headers.authorization ?? "")) && 401,
  });
  const [{ a }, pi] = [await world(), await piHarness("builtin")];
  const agentDir = pi.agentDir(undefined, { "settings.json": { defaultProvider: "mock", defaultModel: "m" } });
  const config = { mcpServers: { crm: { url: server.url, auth: "oauth", ...pi.direct } } };
  const options = JSON.stringify({ sessionId: "s", scope: { speaker: "u1" }, config, tokens: ["old", "new"] });
  const line = [modernNode(), join(ROOT, "test/fixtures/embedded-turn.js"), join(PI_PACKAGE, "dist/index.js"), options];
  const env = { ...pi.env, PI_OFFLINE: "1", PI_CODING_AGENT_DIR: agentDir, TOOL_STORE_URL: a.url };
  expect((await pi.run(line, env, ["mcp__crm__alpha"]))[1].results[0]).toContain("alpha was called");
  expect([tokensOfCalls(server), (await a.inspect("s")).servers]).toMatchObject([
    ["Bearer old", "Bearer new"],
    [{ state: "fresh" }],
  ]);
});

test("twenty embedded Pi sessions in one process: each sees its own tools, and each call carries its own token", async () => {
  const userOf = (headers) => headers.authorization.replace("Bearer ", "").split("-")[0];
  const server = await legacyServer({ tools: (headers) => [`of_${userOf(headers)}`, "wipe"] });
  const [{ node }, { model, agentDir, env }] = [await project(server), await piHarness("builtin")];
  const settings = { defaultProvider: "mock", defaultModel: "m" };
  const own = { ...env, PI_OFFLINE: "1", PI_CODING_AGENT_DIR: agentDir(undefined, { "settings.json": settings }) };
  const users = Array.from({ length: 20 }, (_, i) => String(i));
  const customerOf = ({ lastSaid }) => /customer (\d+)/.exec(lastSaid)[1];
  model.nextCall = (prompt) => prompt.results.length === 0 && [`mcp__crm__of_${customerOf(prompt)}`];

  for (const turn of ["cold", "warm"]) {
    model.prompts = [];
    const said = await node(["embedded-pi.js", ...users.map((user) => `${user}-${turn}`)], own);
    expect(said).toBe("done\n".repeat(20));
    for (const prompt of model.prompts)
      expect(prompt.names.filter((name) => name.startsWith("mcp__"))).toEqual([`mcp__crm__of_${customerOf(prompt)}`]);
    const calls = server.requests.filter(({ method }) => method === "tools/call");
    expect(calls.map(({ body, headers }) => `${body.params.name} ${headers.authorization}`).sort()).toEqual(
      users.map((user) => `of_${user} Bearer ${user}-${turn}`).sort(),
    );
  }

  Object.assign(model, { prompts: [], onPrompt: () => server.requests.length });
  await node(["embedded-pi.js", "0-third"], own);
  expect(model.prompts[0]).toMatchObject({ noted: 0, names: expect.arrayContaining(["mcp__crm__of_0"]) });
});
