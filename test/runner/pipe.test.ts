// Where the transport has more to do than pass a message on. test/direct compares the rest with a direct connection.
import { getHeapStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { Client } from "@modelcontextprotocol/client";
import { ElicitResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { McpServer } from "@modelcontextprotocol/server";
import { expect, test } from "vitest";
import { z } from "zod";
import { fullServer, tapped } from "../direct/servers.ts";
import { everythingServer, legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { gate, until } from "../support/net.ts";
import { runner, spyOn, stdioServer } from "../support/runner.ts";
import { world } from "../support/world.ts";

const INFO = { name: "test", version: "1" };
const ELICITS = { capabilities: { elicitation: { form: {} } } };
const MODERN = { versionNegotiation: { mode: { pin: "2026-07-28" } } };
const QUESTION = {
  method: "elicitation/create",
  params: { message: "Who?", requestedSchema: { type: "object", properties: {} } },
};
const said = (text) => ({ content: [{ type: "text", text }] });
const sent = (server, method) => server.requests.filter((each) => each.method === method);
const rpcError = (status, code, message) => ({
  status,
  headers: { "content-type": "application/json" },
  body: JSON.stringify({ jsonrpc: "2.0", id: null, error: { code, message } }),
});

async function warmTurn(crm, options) {
  const { a } = await world();
  const again = () =>
    runner(a.url).open(
      { crm: { toolStore: { minTtlMs: 60_000 }, ...crm } },
      { cwd: "/", preconnect: false, ...options },
    );
  await (await again()).close();
  return Object.assign(await again(), { again, a });
}

async function clientOn(turn, options) {
  const client = new Client(INFO, options);
  await client.connect(turn.transport("crm"));
  return client;
}

test.each([
  ["Streamable HTTP", legacyServer, 17, 1],
  ["2026", mcpServer, 17, 1],
  ["SSE", (options) => legacyServer({ ...options, sse: true }), 1, 20],
])("the limits on a listing are none on calls over %s", async (_, start, mebibytes, calls) => {
  const large = "x".repeat(mebibytes * 2 ** 20);
  const turn = await warmTurn({ url: (await start({ callTool: () => said(large) })).url });
  for (let i = 0; i < calls; i++) expect((await turn.call("crm", "alpha")).content[0].text.length).toBe(large.length);
});

test("nor are they over stdio", async () => {
  const turn = await warmTurn(stdioServer("plain", { RESULT_MIB: "17" }).entry);
  expect((await turn.call("crm", "ls")).content[0].text.length).toBeGreaterThan(17 * 2 ** 20);
});

test("no result stays on the heap", async () => {
  setFlagsFromString("--expose-gc");
  const heap = () => runInNewContext("gc")() ?? getHeapStatistics().used_heap_size;
  const turn = await warmTurn(stdioServer("plain", { RESULT_MIB: "1" }).entry);
  await turn.call("crm", "ls");
  const before = heap();
  for (let i = 0; i < 50; i++) await turn.call("crm", "ls");
  expect(heap() - before).toBeLessThan(10 * 2 ** 20);
});

test.each([
  ["404", () => 404],
  ["400 and a JSON-RPC error", () => rpcError(400, -32000, "Bad Request: No valid session ID provided")],
  ["400 and plain text", () => ({ status: 400, body: "Invalid session ID" })],
  ["200 and a JSON-RPC error", () => rpcError(200, -32001, "Session not found")],
])("five calls that meet a forgotten session, told by %s, share a new one, and each runs once", async (_, refusal) => {
  const runs = [];
  const server = await legacyServer({ callTool: ({ params }) => said(String(runs.push(params.arguments.n))) });
  const turn = await warmTurn({ url: server.url });
  await turn.call("crm", "alpha", { n: 0 });
  const [old, before, last] = [
    sent(server, "tools/call")[0].headers["mcp-session-id"],
    sent(server, "initialize").length,
    gate(),
  ];
  server.refuse = async ({ headers, body }) => {
    if (headers["mcp-session-id"] !== old) return undefined;
    // One hears of it only when the others are done.
    if (body?.params?.arguments?.n === 5) await last.opened;
    return refusal();
  };
  const calls = [1, 2, 3, 4, 5].map((n) => turn.call("crm", "alpha", { n }));
  await Promise.all(calls.slice(0, 4));
  last.open();
  await calls[4];
  expect([runs.sort(), sent(server, "initialize").length - before]).toEqual([[0, 1, 2, 3, 4, 5], 1]);
});

test.each([
  ["400", () => 400],
  ["an error that speaks of a session", () => rpcError(200, -32001, "Session not found")],
])("a call that fails with %s in a session that lives may have run, and is not sent again", async (_, refusal) => {
  const server = await legacyServer();
  const turn = await warmTurn({ url: server.url });
  server.refuse = ({ method }) => method === "tools/call" && refusal();
  await expect(turn.call("crm", "alpha")).rejects.toThrow(/^crm: /);
  expect(sent(server, "tools/call")).toHaveLength(1);
});

test("a new session gets the log level and the subscriptions, ahead of the call", async () => {
  const server = await everythingServer();
  const client = await clientOn(await warmTurn({ url: server.url }));
  await client.setLoggingLevel("debug");
  for (const uri of ["demo://kept", "demo://dropped"]) await client.subscribeResource({ uri });
  await client.unsubscribeResource({ uri: "demo://dropped" });
  server.sessions.clear();
  server.requests.length = 0;
  await client.callTool({ name: "echo", arguments: { message: "hi" } });
  const requests = server.requests.filter(({ method }) => /setLevel|subscribe|call/.test(method));
  const told = requests.map(({ body: { params } }) => params.level ?? params.uri ?? params.name);
  expect([told[0], told.slice(1, 3).sort(), told.slice(3)]).toEqual(["echo", ["debug", "demo://kept"], ["echo"]]);
});

test("templates come from the plan, or from the server where the stored listing has none", async () => {
  const [server, { a }] = [await everythingServer(), await world()];
  const withoutTemplates = ({ listings = {} } = {}) => {
    for (const listing of Object.values(listings)) delete listing.resourceTemplates;
  };
  const templatesVia = async (url) => {
    const turn = await runner(url).open({ crm: { url: server.url } }, { preconnect: false });
    const client = await clientOn(turn);
    await until(() => server.sessions.size === 0);
    server.requests.length = 0;
    const { resourceTemplates } = await client.listResourceTemplates();
    const reached = server.requests.length > 0;
    await turn.close();
    return [resourceTemplates.length, reached, turn.report[0].warm];
  };
  const [cold, older] = [await templatesVia(a.url), await templatesVia((await spyOn(a, withoutTemplates)).url)];
  expect([cold, older, await templatesVia(a.url)]).toEqual([
    [2, false, false],
    [2, true, true],
    [2, false, true],
  ]);
});

test("the runner lists templates too", async () => {
  const [server, { a }] = [await everythingServer(), await world()];
  await (await runner(a.url).open({ crm: { url: server.url, toolStore: { listBy: "runner" } } })).close();
  expect((await a.one("s", { url: server.url, listBy: "runner" })).listing.resourceTemplates).toHaveLength(2);
});

test.each([
  ["warm", {}],
  ["stale", { optimistic: true }],
])("what a call switches on in a %s turn is not in the next one", async (kind, options) => {
  const files = stdioServer("unlocking");
  const { a, setTime } = await world();
  const open = () => runner(a.url).open({ crm: files.entry }, { cwd: "/", preconnect: false, ...options });
  await (await open()).close();
  if (kind === "stale") await setTime(Date.now() + 3_600_000);
  const [turn, announced] = [await open(), gate()];
  const client = await clientOn(turn);
  client.setNotificationHandler("notifications/tools/list_changed", announced.open);
  await client.callTool({ name: "ls" });
  await announced.opened;
  expect((await client.listTools()).tools.map(({ name }) => name)).toContain("unlocked");
  await turn.close();
  expect([turn.report[0].warm, (await open()).tools.map(({ name }) => name)]).toEqual([true, ["ls", "cat"]]);
});

test("a call that is aborted while the server does not answer the handshake returns at once, and is never sent", async () => {
  const [server, control, greeted] = [await legacyServer(), new AbortController(), gate()];
  const turn = await warmTurn({ url: server.url });
  server.refuse = ({ method }) => {
    if (method !== "initialize") return undefined;
    control.abort("enough");
    return greeted.opened;
  };
  await expect(turn.call("crm", "alpha", {}, { signal: control.signal })).rejects.toBe("enough");
  greeted.open();
  await turn.call("crm", "beta");
  expect(sent(server, "tools/call").map(({ body }) => body.params.name)).toEqual(["beta"]);
});

test.each([
  ["the server cancels its question", {}, "question"],
  ["the client cancels its call", {}, "call"],
  ["a modern client cancels its call", MODERN, "call"],
])("while a question is open, the other side is told when %s", async (_, era, cancelled) => {
  const [control, told] = [
    { call: new AbortController(), question: new AbortController() },
    { call: gate(), question: gate() },
  ];
  const server = await legacyServer({
    async callTool(_, { sendRequest, signal }) {
      signal.addEventListener("abort", () => told.call.open("told"));
      await sendRequest(QUESTION, ElicitResultSchema, { signal: control.question.signal }).catch(() => {});
      return said("Done.");
    },
  });
  const turn = await warmTurn({ url: server.url }, { clientCapabilities: ELICITS.capabilities });
  const client = await clientOn(turn, { ...ELICITS, ...era });
  client.setRequestHandler("elicitation/create", (_, { mcpReq: { signal } }) => {
    signal.addEventListener("abort", () => told.question.open("told"));
    control[cancelled].abort();
    return new Promise(() => {});
  });
  client.callTool({ name: "alpha" }, { signal: control.call.signal }).catch(() => {});
  // A modern client has no request open while it is asked, so the server hears of it when the transport closes.
  if (era === MODERN) await until(() => control.call.signal.aborted).then(() => client.close());
  expect(await told[cancelled].opened).toBe("told");
});

test("a legacy client is told that a 2026 server's question is off, when it cancels the call", async () => {
  const turn = await warmTurn({ url: await fullServer("reject") }, { clientCapabilities: ELICITS.capabilities });
  const [client, control, told] = [await clientOn(turn, ELICITS), new AbortController(), gate()];
  client.setRequestHandler("elicitation/create", (_, { mcpReq: { signal } }) => {
    signal.addEventListener("abort", () => told.open("told"));
    control.abort();
    return new Promise(() => {});
  });
  await expect(client.callTool({ name: "test_elicitation" }, { signal: control.signal })).rejects.toThrow();
  expect(await told.opened).toBe("told");
});

test("a legacy client gets a 2026-only server's list, output, subscription and ping in its own era", async () => {
  const client = await clientOn(await warmTurn({ url: await fullServer("reject") }));
  const updated = gate();
  client.setNotificationHandler("notifications/resources/updated", ({ params }) => updated.open(params));
  expect((await client.listTools()).tools.map(({ name }) => name)).toContain("numbers");
  expect((await client.callTool({ name: "numbers" })).structuredContent).toEqual({ result: [1, 2] });
  expect([await client.ping(), await client.subscribeResource({ uri: "test://watched-resource" })]).toEqual([{}, {}]);
  await client.callTool({ name: "announce" });
  expect(await updated.opened).toEqual({ uri: "test://watched-resource" });
});

test("a tool that gains an x-mcp-header is listed again, and the call is sent once more", async () => {
  let mark = {};
  const create = () => {
    const server = new McpServer(INFO);
    server.registerTool("go", { inputSchema: z.object({ region: z.string().meta(mark) }) }, ({ region }) =>
      said(region),
    );
    return server;
  };
  const { entry, takeReceived } = await tapped(await fullServer("reject", create));
  const turn = await warmTurn(entry);
  mark = { "x-mcp-header": "Region" };
  for (const region of ["eu", "us"]) expect(await turn.call("crm", "go", { region })).toMatchObject(said(region));
  const calls = takeReceived().filter(({ method }) => method === "tools/call");
  expect(calls.map(({ headers }) => headers["mcp-param-region"])).toEqual([undefined, "eu", "us"]);
});

test.each([
  ["a modern client", MODERN],
  ["a legacy client", {}],
])("a call of several rounds by %s is approved once, and a made-up round is not", async (_, era) => {
  const [asked, name] = [[], "test_input_required_result_multi_round"];
  const approve = (_server, tool) => asked.push(tool) === 1;
  const turn = await warmTurn({ url: await fullServer("reject"), toolStore: { askTools: [name] } }, { approve });
  const client = await clientOn(turn, { ...ELICITS, ...era });
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "you" } }));
  expect([await client.callTool({ name }), asked]).toMatchObject([said("Both rounds are done."), [name]]);
  const again = { name, requestState: "step2", inputResponses: { step2: { action: "accept" } } };
  await expect(client.request({ method: "tools/call", params: again }, z.looseObject({}))).rejects.toThrow(
    "not approved",
  );
});

test("turn.call runs a tool that requires a task", async () => {
  const turn = await warmTurn({ url: (await everythingServer()).url });
  expect((await turn.call("crm", "simulate-research-query", { topic: "tea" })).content[0].text).toContain("tea");
});

test("a server's own error blames nobody, and a connection is made as the client", async () => {
  const server = await mcpServer();
  const turn = await warmTurn({ url: server.url });
  const client = await clientOn(turn);
  await expect(client.request({ method: "no/such" }, z.looseObject({}))).rejects.toMatchObject({ code: -32601 });
  await turn.close();
  expect([sent(server, "initialize").at(-1).body.params.clientInfo, (await turn.a.inspect("s")).failures]).toEqual([
    INFO,
    [],
  ]);
});

const failing = (code, message) => () => Promise.reject(Object.assign(new Error(message), { code }));

test.each([
  ["a code that only 2026 HTTP has reserved", -32020, "Declined"],
  ["words of a session", -32602, "No such browser session"],
])("a legacy tool's error with %s arrives as it is, and the call is not sent again", async (_, code, message) => {
  const refuse = ({ method }) => method === "GET" && 405;
  const server = await legacyServer({ callTool: failing(code, message), refuse });
  const client = await clientOn(await warmTurn({ url: server.url }));
  await expect(client.callTool({ name: "alpha" })).rejects.toMatchObject({
    code,
    message: expect.stringContaining(message),
  });
  expect(sent(server, "tools/call")).toHaveLength(1);
});

test("a call during which its session expires is not sent again, and the next call has a new session", async () => {
  const server = await legacyServer();
  const turn = await warmTurn({ url: server.url });
  await turn.call("crm", "alpha");
  const old = sent(server, "tools/call")[0].headers["mcp-session-id"];
  server.refuse = ({ headers, body }) =>
    headers["mcp-session-id"] === old && {
      ...rpcError(200),
      body: JSON.stringify({ jsonrpc: "2.0", id: body?.id, error: { code: -32000, message: "Session expired" } }),
    };
  await expect(turn.call("crm", "alpha")).rejects.toThrow("Session expired");
  expect([await turn.call("crm", "beta"), sent(server, "tools/call").length]).toEqual([said("beta was called"), 3]);
});

test("a call that is approved after its transport has closed is not sent", async () => {
  const [server, asked, yes] = [await legacyServer(), gate(), gate()];
  const approve = () => {
    asked.open();
    return yes.opened;
  };
  const turn = await warmTurn({ url: server.url, toolStore: { askTools: ["alpha"] } }, { approve });
  const client = await clientOn(turn);
  client.callTool({ name: "alpha" }).catch(() => {});
  await asked.opened;
  await client.close();
  yes.open(true);
  await turn.call("crm", "beta");
  await turn.call("crm", "beta");
  expect(sent(server, "tools/call").map(({ body }) => body.params.name)).toEqual(["beta", "beta"]);
});
