import { Client } from "@modelcontextprotocol/client";
import { Client as FirstClient } from "@modelcontextprotocol/sdk/client/index.js";
import { ElicitResultSchema, ListRootsResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { describe, expect, test } from "vitest";
import { U2 } from "../support/api.ts";
import { everythingServer, legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { freePort, gate, relay, until } from "../support/net.ts";
import { isRunning, runner, stdioServer } from "../support/runner.ts";
import { world } from "../support/world.ts";

const INFO = { name: "test", version: "1" };
const CLIENTS = {
  legacy: (options) => new Client(INFO, options),
  modern: (options) => new Client(INFO, { ...options, versionNegotiation: { mode: { pin: "2026-07-28" } } }),
};
const http = async (starting) => {
  const server = await starting;
  return { entry: { url: server.url, ...(server.sse && { type: "sse" }) }, reached: () => server.requests.length };
};
const stdio = (mode) => {
  const { entry, events } = stdioServer(mode, { TOOLS: "alpha,beta" });
  return { entry, reached: () => events().length };
};
const SERVERS = {
  "legacy HTTP": () => http(legacyServer()),
  "2026 HTTP": () => http(mcpServer({ only2026: true })),
  SSE: () => http(legacyServer({ sse: true })),
  "legacy stdio": () => stdio("plain"),
  "2026 stdio": () => stdio("2026"),
};
const namesOf = (tools) => tools.map(({ name }) => name);
const textOf = ({ content }) => content[0].text;
const sent = (server, method) => server.requests.filter((each) => each.method === method);

/** The second turn of a session. */
async function warmTurn(mcpServers, options) {
  const { open } = runner((await world()).a.url);
  await (await open(mcpServers, options)).close();
  return Object.assign(await open(mcpServers, options), { again: () => open(mcpServers, options) });
}

async function connected(client, turn) {
  await client.connect(turn.transport("crm"));
  return client;
}

describe.each(Object.keys(CLIENTS))("a %s client", (era) => {
  test.each(Object.keys(SERVERS))("lists a %s server from the plan, and calls it, bar a denied tool", async (kind) => {
    const { entry, reached } = await SERVERS[kind]();
    const turn = await warmTurn({ crm: { ...entry, toolStore: { deniedTools: ["beta"], minTtlMs: 60_000 } } });
    const before = reached();
    const client = await connected(CLIENTS[era](), turn);
    for (const isConnected of [false, true]) {
      expect(namesOf((await client.listTools()).tools)).toEqual(["alpha"]);
      await expect(client.callTool({ name: "beta" })).rejects.toThrow("crm: The tool beta is withheld");
      expect(reached() > before).toBe(isConnected);
      expect(textOf(await client.callTool({ name: "alpha" }))).toBe("alpha was called");
    }
    expect(turn.report).toMatchObject([{ name: "crm", status: "ready", warm: true, tools: 1 }]);
  });

  test("gets resources and prompts from the plan, and reads them and progress from the server", async () => {
    const server = await everythingServer();
    const client = await connected(CLIENTS[era](), await warmTurn({ crm: { url: server.url } }));
    server.requests.length = 0;
    const [{ resources }, { prompts }] = [await client.listResources(), await client.listPrompts()];
    expect([namesOf(prompts), server.requests]).toEqual([expect.arrayContaining(["simple-prompt"]), []]);
    expect((await client.readResource({ uri: resources[0].uri })).contents[0].uri).toBe(resources[0].uri);
    expect((await client.getPrompt({ name: "simple-prompt" })).messages).toHaveLength(1);

    const steps = [];
    const slow = { name: "trigger-long-running-operation", arguments: { duration: 0.3, steps: 3 } };
    await client.callTool(slow, { onprogress: ({ progress }) => steps.push(progress) });
    expect(steps.slice(0, 2)).toEqual([1, 2]);
  });

  test.each([
    ["legacy", legacyServer, (context) => context.signal],
    ["2026", (options) => mcpServer({ ...options, only2026: true }), (context) => context.mcpReq.signal],
  ])("cancels a call at a %s server", async (_, start, signalOf) => {
    const [begun, cancelled, control] = [gate(), gate(), new AbortController()];
    const callTool = async (_, context) => {
      signalOf(context).addEventListener("abort", () => cancelled.open("cancelled"));
      begun.open();
      await cancelled.opened;
      return { content: [] };
    };
    const client = await connected(CLIENTS[era](), await warmTurn({ crm: { url: (await start({ callTool })).url } }));
    const call = client.callTool({ name: "alpha" }, { signal: control.signal });
    await begun.opened;
    control.abort();
    await expect(call).rejects.toThrow();
    expect(await cancelled.opened).toBe("cancelled");
  });

  const question = {
    method: "elicitation/create",
    params: { message: "Who?", requestedSchema: { type: "object", properties: { who: { type: "string" } } } },
  };
  const greeting = ({ content }) => ({ content: [{ type: "text", text: `Hello, ${content.who}` }] });
  test.each([
    [
      "legacy",
      () =>
        legacyServer({
          callTool: async (_, { sendRequest }) => greeting(await sendRequest(question, ElicitResultSchema)),
        }),
    ],
    [
      "2026",
      () =>
        mcpServer({
          only2026: true,
          callTool: (_, { mcpReq: { inputResponses } }) =>
            inputResponses?.name
              ? greeting(inputResponses.name)
              : { resultType: "input_required", inputRequests: { name: question } },
        }),
    ],
  ])("answers a %s server's own request", async (_, start) => {
    const capabilities = { elicitation: { form: {} } };
    const turn = await warmTurn({ crm: { url: (await start()).url } }, { clientCapabilities: capabilities });
    const client = CLIENTS[era]({ capabilities });
    client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { who: "you" } }));
    expect(textOf(await (await connected(client, turn)).callTool({ name: "alpha" }))).toBe("Hello, you");
  });
});

test("the first SDK's client takes the transport too", async () => {
  const client = await connected(new FirstClient(INFO), await warmTurn({ crm: { url: (await mcpServer()).url } }));
  expect(namesOf((await client.listTools()).tools)).toEqual(["alpha", "beta"]);
  expect(textOf(await client.callTool({ name: "beta" }))).toBe("beta was called");
});

test("each speaker gets their own tools, and a call carries this turn's token", async () => {
  const server = await legacyServer({ tools: ({ authorization }) => [`for_${authorization.at(-2)}`] });
  const { open } = runner((await world()).a.url);
  const crm = { url: server.url, headers: { Authorization: `Bearer \${TOKEN}` } };
  await (await open({ crm }, { env: { TOKEN: "a1" } })).close();
  const turn = await open({ crm }, { env: { TOKEN: "a2" } });
  expect([turn.tools, turn.report[0].warm]).toEqual([[{ ...tool("for_a"), server: "crm" }], true]);
  await turn.call("crm", "for_a");
  expect(sent(server, "tools/call")[0].headers.authorization).toBe("Bearer a2");
  expect(namesOf((await open({ crm }, { env: { TOKEN: "b1" }, scope: U2 })).tools)).toEqual(["for_b"]);
});

test("a tool that needs approval is withheld unless someone can be asked, and then needs a yes", async () => {
  const server = await mcpServer();
  const servers = { crm: { url: server.url, toolStore: { askTools: ["beta"] } } };
  const alone = await warmTurn(servers);
  expect(namesOf(alone.tools)).toEqual(["alpha"]);
  await expect(alone.call("crm", "beta")).rejects.toMatchObject({ name: "ToolCallError", code: "withheld" });

  const attended = await warmTurn(servers, { approve: (_server, _tool, { sure }) => sure });
  expect(namesOf(attended.tools)).toEqual(["alpha", "beta"]);
  await expect(attended.call("crm", "beta", { sure: false })).rejects.toThrow("was not approved");
  await attended.call("crm", "beta", { sure: true });
  expect(sent(server, "tools/call").map(({ body }) => body.params.arguments)).toEqual([{ sure: true }]);
});

test("a listing that turns out wrong is announced to the client, and the next turn has the new one", async () => {
  const server = await legacyServer();
  const turn = await warmTurn({ crm: { url: server.url } });
  server.tools = ["alpha", "gamma"];
  const [client, announced] = [CLIENTS.legacy(), gate()];
  client.setNotificationHandler("notifications/tools/list_changed", announced.open);
  await (await connected(client, turn)).callTool({ name: "alpha" });
  await announced.opened;
  await turn.close();
  expect(namesOf((await turn.again()).tools)).toEqual(["alpha", "gamma"]);
});

test("with the store down a turn lists for itself, under the policy, over the connection that it then calls on", async () => {
  const [server, files] = [await legacyServer(), stdioServer()];
  const { open } = runner(`http://127.0.0.1:${await freePort()}`);
  const turn = await open({ crm: { url: server.url, toolStore: { deniedTools: ["beta"] } }, files: files.entry });
  expect([namesOf(turn.tools), turn.storeErrors.length > 0]).toEqual([["alpha", "ls", "cat"], true]);
  await Promise.all([turn.call("crm", "alpha"), turn.call("files", "ls")]);
  expect([sent(server, "initialize").length, files.events("start").length]).toEqual([1, 1]);
});

test("a server that is down fails its own calls, by name and cause, until it is back", async () => {
  const [crm, docs] = [await mcpServer(), await mcpServer()];
  const gone = { url: `http://127.0.0.1:${await freePort()}/mcp` };
  const turn = await warmTurn({
    crm: { url: crm.url },
    docs: { url: docs.url },
    gone,
    off: { ...gone, disabled: true },
  });
  expect(turn.report.slice(2)).toMatchObject([
    { status: "unavailable", reason: "unreachable" },
    { status: "switched_off", reason: "disabled" },
  ]);
  crm.refuse = () => 401;
  await expect(turn.call("crm", "alpha")).rejects.toMatchObject({ server: "crm", code: "auth_required" });
  await expect(turn.call("gone", "alpha")).rejects.toThrow(/^gone: .*ECONNREFUSED/);
  await expect(turn.call("off", "alpha")).rejects.toThrow("off: It is disabled.");
  await expect(turn.call("other", "alpha")).rejects.toThrow("other: The configuration has no such server.");
  expect(textOf(await turn.call("docs", "alpha"))).toBe("alpha was called");
  crm.refuse = undefined;
  expect(textOf(await turn.call("crm", "alpha"))).toBe("alpha was called");
});

test.each([
  ["legacy", legacyServer],
  ["2026", mcpServer],
])("a call that a %s server fails is not repeated", async (_, start) => {
  const server = await start();
  const turn = await warmTurn({ crm: { url: server.url } });
  server.refuse = ({ method }) => method === "tools/call" && 502;
  await expect(turn.call("crm", "alpha")).rejects.toThrow(/^crm: /);
  server.refuse = undefined;
  await turn.call("crm", "beta");
  expect(sent(server, "tools/call").map(({ body }) => body.params.name)).toEqual(["alpha", "beta"]);
});

test("a session that the server has forgotten, or a process that has died, is opened again at the next call", async () => {
  let runs = 0;
  const server = await legacyServer({ callTool: () => ({ content: [{ type: "text", text: String(++runs) }] }) });
  const files = stdioServer();
  const turn = await warmTurn({ crm: { url: server.url }, files: files.entry });
  await Promise.all([turn.call("crm", "alpha"), turn.call("files", "ls")]);
  server.sessions.clear();
  expect(textOf(await turn.call("crm", "alpha"))).toBe("2");

  const { pid } = files.events("start").at(-1);
  process.kill(pid, "SIGKILL");
  // Until the runner has seen it end, a call is lost with it.
  await until(() => turn.call("files", "ls"));
  expect(files.events("start")).toHaveLength(3);
});

test("no process outlives close, even one that ignores signals or never answers, and no call starts one after", async () => {
  const [stubborn, hung] = [stdioServer("stubborn"), stdioServer("hang")];
  const { open } = runner((await world()).a.url);
  const turn = await open({ stubborn: stubborn.entry, hung: hung.entry }, { deadlineMs: 4000 });
  await turn.call("stubborn", "ls");
  await until(() => hung.events("grandchild").length === 2);
  await turn.close();
  await expect(turn.call("stubborn", "ls")).rejects.toThrow("The turn is over.");
  const pids = [...stubborn.events(), ...hung.events()].map(({ pid }) => pid);
  expect([new Set(pids).size, pids.filter(isRunning)]).toEqual([6, []]);
});

test("a withheld tool gets through neither as a notification nor as the answer to a question", async () => {
  const asked = { method: "roots/list" };
  const server = await legacyServer({
    callTool: (_, { sendRequest }) => sendRequest(asked, ListRootsResultSchema).then(() => ({ content: [] })),
  });
  const turn = await warmTurn({ crm: { url: server.url, toolStore: { deniedTools: ["beta"] } } });
  const [transport, answers] = [turn.transport("crm"), []];
  transport.onmessage = (message) => message.id && answers.push(message);
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": { roots: {} },
  };
  const call = (id, params) =>
    transport.send({ jsonrpc: "2.0", id, method: "tools/call", params: { ...params, _meta } });
  await call(1, { name: "alpha" });
  const resume = {
    requestState: (await until(() => answers[0])).result.requestState,
    inputResponses: { q: { roots: [] } },
  };
  await Promise.all([
    call(undefined, { name: "beta" }),
    ...["alpha", "beta", "alpha"].map((name, i) => call(i + 2, { name, ...resume })),
  ]);
  await until(() => answers.length === 4);
  expect(
    answers
      .filter(({ error }) => error)
      .map(({ id }) => id)
      .sort(),
  ).toEqual([3, 4]);
  expect(sent(server, "tools/call").map(({ body }) => body.params.name)).toEqual(["alpha"]);
});

test("a 404 from a server with no session is no reason to send a call again", async () => {
  const server = await mcpServer({ refuse: ({ method }) => ({ "server/discover": 400, "tools/call": 404 })[method] });
  const turn = await warmTurn({ crm: { url: server.url } });
  await expect(turn.call("crm", "alpha")).rejects.toThrow(/^crm: .*404/);
  expect(sent(server, "tools/call")).toHaveLength(1);
});

test("a call never runs in the roots that the server was listed with, where its client has its own", async () => {
  const server = await legacyServer({ toolsFromRoots: true });
  const [capabilities, { open }] = [{ roots: {} }, runner((await world()).a.url)];
  const options = { clientCapabilities: capabilities, roots: [{ uri: "file:///", name: "all" }] };
  const turn = await open({ crm: { url: server.url, toolStore: { listBy: "runner" } } }, options);
  const client = CLIENTS.legacy({ capabilities });
  client.setRequestHandler("roots/list", () => ({ roots: [{ uri: "file:///one", name: "one" }] }));
  await (await connected(client, turn)).callTool({ name: "in_all" });
  const [listing, call] = [sent(server, "tools/list")[0], sent(server, "tools/call")[0]];
  expect(call.headers["mcp-session-id"]).not.toBe(listing.headers["mcp-session-id"]);
});

test("a refusal on the very turn that listed the server makes the next turn list it again", async () => {
  const [server, { open }] = [await legacyServer(), runner((await world()).a.url)];
  const servers = { crm: { url: server.url, toolStore: { listBy: "runner" } } };
  const turn = await open(servers);
  server.refuse = () => 401;
  await expect(turn.call("crm", "alpha")).rejects.toThrow();
  await turn.close();
  expect((await open(servers)).report).toMatchObject([{ status: "unavailable", coldReason: "refused" }]);
});

test("a stale command that is called is started once, for the call and the check", async () => {
  const files = stdioServer("2026");
  const turn = await warmTurn({ files: files.entry }, { optimistic: true });
  const before = files.events("start").length;
  await turn.call("files", "ls");
  await turn.close();
  expect([turn.report[0].stale, files.events("start").length - before]).toEqual([true, 1]);
});

test("no socket outlives close", async () => {
  const server = await mcpServer();
  const front = await relay(server.url);
  const url = `${front.url.replace("redis", "http")}/mcp`;
  const turn = await warmTurn({ crm: { url, toolStore: { listBy: "runner" } } });
  await turn.call("crm", "alpha");
  expect(front.connections()).toBeGreaterThan(0);
  await turn.close();
  // Well within the 5 s after which the server would end them itself.
  await until(() => front.connections() === 0, 2000);
});

test("one failed prompts/list while a connection is checked leaves the next turn warm", async () => {
  const [server, { open }] = [await mcpServer({ prompts: [{ name: "p" }] }), runner((await world()).a.url)];
  const servers = { crm: { url: server.url } };
  await (await open(servers)).close();
  let refusals = 0;
  server.refuse = ({ method }) => method === "prompts/list" && ++refusals && 500;
  const turn = await open(servers);
  await turn.call("crm", "alpha");
  await until(() => refusals === 1);
  await turn.close();
  expect((await open(servers)).report).toMatchObject([{ warm: true }]);
});
