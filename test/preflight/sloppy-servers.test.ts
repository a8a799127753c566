import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { tool } from "../support/mcp-servers.ts";
import { mockServer, rpcError } from "../support/mock-server.ts";
import { freePort, gate, until } from "../support/net.ts";
import { twoReplicas, world } from "../support/world.ts";

const JSON_TYPE = { "content-type": "application/json" };
const STREAM = { "content-type": "text/event-stream" };
const ALL = { capabilities: { tools: {}, resources: {}, prompts: {} } };
const event = (message) => `data: ${JSON.stringify(message)}\n\n`;
const list = async (...args) => (await world("memory")).a.one("s", { url: (await mockServer(...args)).url });
const paged = (pages) => ({ "tools/list": ({ cursor = "start" }) => pages[cursor] ?? rpcError(-32602) });
const page = (name, nextCursor) => ({ tools: [tool(name)], nextCursor });

describe("is listed", () => {
  test.each([
    [
      "a charset and a BOM",
      (m, r) =>
        r.writeHead(200, { "content-type": "Application/JSON; charset=utf-8" }).end(`\uFEFF${JSON.stringify(m)}`),
    ],
    ["JSON as text/plain", (m, r) => r.writeHead(200, { "content-type": "text/plain" }).end(JSON.stringify(m))],
    ["events with no content type", (m, r) => r.end(event(m))],
    ["a batch of one", (m, r) => r.writeHead(200, JSON_TYPE).end(JSON.stringify([m]))],
    [
      "the id as a string, and spare fields",
      (m, r) => r.writeHead(200, JSON_TYPE).end(JSON.stringify({ error: null, ...m, id: String(m.id), x: 1 })),
    ],
    ["gzip", (m, r) => r.writeHead(200, { ...JSON_TYPE, "content-encoding": "gzip" }).end(gzipSync(JSON.stringify(m)))],
    ["a stream left open", (m, r) => r.writeHead(200, STREAM).write(event(m))],
    ["a last event with no blank line", (m, r) => r.writeHead(200, STREAM).end(event(m).trim())],
    [
      "CRLF, comments and data over many lines",
      (m, r) =>
        r
          .writeHead(200, STREAM)
          .end(
            `: a "quote [\r\n\r\n${JSON.stringify(m, null, 1).replace(/^/gm, "data:").replaceAll("\n", "\r\n")}\r\n\r\n`,
          ),
    ],
    [
      "noise before the answer",
      (m, r) =>
        r
          .writeHead(200, STREAM)
          .end(`data: ping\n\n${event({ jsonrpc: "2.0", method: "notifications/message" })}${event(m)}`),
    ],
  ])("framing: %s", async (_, frame) => {
    expect((await list({}, { frame })).tools).toEqual(["alpha"]);
  });

  test.each([
    ["500", (_, { response }) => response.writeHead(500).end("oops")],
    ["403", (_, { response }) => response.writeHead(403).end()],
    ["202", (_, { response }) => response.writeHead(202).end()],
    [
      "id: null",
      (_, { response }) =>
        response.writeHead(200, JSON_TYPE).end(JSON.stringify({ jsonrpc: "2.0", id: null, ...rpcError(-32600) })),
    ],
    ["an empty result", () => ({})],
    ["a closed socket", (_, { request }) => void request.socket.destroy()],
    ["silence", () => undefined],
  ])("a probe answered with %s", async (_, probe) => {
    expect((await list({ "server/discover": probe })).tools).toEqual(["alpha"]);
  });

  test.each(["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])(
    "revision %s, with no capabilities or serverInfo",
    async (protocolVersion) => {
      expect((await list({ initialize: () => ({ protocolVersion }) })).listing).toMatchObject({
        protocolVersion,
        tools: [tool("alpha")],
      });
    },
  );

  test.each([
    ["null", { start: page("a", "2"), 2: page("b", null) }],
    ["an empty cursor that leads on", { start: page("a", ""), "": page("b") }],
    ["an empty cursor that starts again", { start: page("a", "2"), 2: page("b", ""), "": page("a", "2") }],
    ["an empty cursor that is refused", { start: page("a", "2"), 2: page("b", "") }],
    ["an empty page on the way", { start: page("a", "2"), 2: { tools: [], nextCursor: 3 }, 3: page("b") }],
  ])("pages ending in %s", async (_, pages) => {
    expect(await list(paged(pages))).toMatchObject({ tools: ["a", "b"], listing: { warnings: [] } });
  });

  test("with only prompts advertised, and any error for tools", async () => {
    expect(
      (await list({ "tools/list": () => rpcError(-32603) }, { capabilities: { prompts: {} } })).listing.tools,
    ).toEqual([]);
  });

  test("with resources and prompts advertised but missing", async () => {
    expect((await list({}, ALL)).listing.warnings).toEqual([
      { code: "prompts_unsupported" },
      { code: "resources_unsupported" },
    ]);
  });

  test.each([
    ["fail", () => rpcError(-32603)],
    ["hang", () => undefined],
  ])("with prompts that %s", async (_, prompts) => {
    const { listing } = await list({ "resources/list": () => ({ resources: null }), "prompts/list": prompts }, ALL);
    expect(listing).toMatchObject({ tools: [tool("alpha")], warnings: [{ code: "prompts_failed" }] });
  });

  test("with resources alone", async () => {
    const handlers = {
      "tools/list": () => rpcError(-32601),
      "resources/list": () => ({ resources: [{ uri: "x://a" }] }),
    };
    expect((await list(handlers, { capabilities: { resources: {} } })).listing).toMatchObject({
      tools: [],
      resources: [{ uri: "x://a" }],
    });
  });

  test("when it pings before it answers", async () => {
    const pong = gate();
    const handlers = {
      answer: (_, { response }) => pong.open(response.writeHead(202).end()),
      "tools/list": async (_, { response, message }) => {
        response.writeHead(200, STREAM).write(event({ jsonrpc: "2.0", id: message.id, method: "ping" }));
        await pong.opened;
        response.end(event({ jsonrpc: "2.0", id: message.id, result: page("a") }));
      },
    };
    expect((await list(handlers)).tools).toEqual(["a"]);
  });

  test.each([
    ["on the standalone stream", (response) => response.writeHead(202).end()],
    ["on a resumed stream", (response) => response.writeHead(200, STREAM).end("id: 1\ndata:\n\n")],
  ])("when it answers %s", async (_, putOff) => {
    const handlers = {
      GET: (_, { response }) =>
        response.writeHead(200, STREAM).end(event({ jsonrpc: "2.0", id: 1, result: page("a") })),
      "tools/list": (_, { response }) => putOff(response),
    };
    expect((await list(handlers)).tools).toEqual(["a"]);
  });

  test("when it loses its session once", async () => {
    let calls = 0;
    expect(
      (await list({ "tools/list": (_, { response }) => (calls++ ? page("a") : response.writeHead(404).end()) })).tools,
    ).toEqual(["a"]);
  });
});

describe("is an error, never a part or an empty list", () => {
  const status = (code) => ({ "tools/list": (_, { response }) => response.writeHead(code).end() });
  test.each([
    ["protocol_error", "a cursor repeated for ever", paged({ start: page("a", "2"), 2: page("b", "2") })],
    ["protocol_error", "a failing second page", paged({ start: page("a", "2") })],
    ["protocol_error", "no tools in the result", { "tools/list": () => ({}) }],
    ["protocol_error", "advertised tools that are not found", { "tools/list": () => rpcError(-32601) }],
    ["protocol_error", "a web page", { initialize: (_, { response }) => response.end("<html>") }],
    [
      "protocol_error",
      "a stream cut short",
      { "tools/list": (_, { response }) => response.writeHead(200, STREAM).end('data: {"jsonrpc":') },
    ],
    ["incomplete", "failing resources", { "resources/list": () => rpcError(-32603) }],
    [
      "incomplete",
      "resources that are not found on page two",
      { "resources/list": ({ cursor }) => (cursor ? rpcError(-32601) : { resources: [{}], nextCursor: "2" }) },
    ],
    ["too_large", "pages without end", { "tools/list": ({ cursor = 0 }) => ({ tools: [], nextCursor: cursor + 1 }) }],
    ["auth_required", "401", status(401)],
    ["forbidden", "403", status(403)],
    ["rate_limited", "429", status(429)],
    ["http_error", "502", status(502)],
  ])("%s for %s", async (code, _, handlers) => {
    expect(await list(handlers, ALL)).toMatchObject({ status: "unavailable", reason: "first_seen", error: { code } });
  });

  test("and its session is ended all the same, without holding up the plan", async () => {
    const initialize = (_, { response }) =>
      response.setHeader("mcp-session-id", "abc") && { protocolVersion: "2025-06-18" };
    const server = await mockServer({ initialize, "tools/list": () => rpcError(-32603), DELETE: () => undefined });
    expect((await (await world()).a.one("s", { url: server.url }, { deadlineMs: 2500 })).error.code).toBe(
      "protocol_error",
    );
    const goodbye = await until(() => server.requests.find(({ method }) => method === "DELETE"));
    expect(goodbye.headers).toMatchObject({ "mcp-session-id": "abc", "mcp-protocol-version": "2025-06-18" });
  });
});

test("a hung, a refusing and a garbled server each cost only their own entry", async () => {
  const urls = {
    hung: (await mockServer({ "tools/list": () => undefined })).url,
    refusing: `http://127.0.0.1:${await freePort()}/mcp`,
    garbled: (await mockServer({}, { frame: (_, response) => response.end("{{{") })).url,
    healthy: (await mockServer()).url,
  };
  const plan = await (await world()).a.plan("s", {
    deadlineMs: 1500,
    servers: Object.entries(urls).map(([name, url]) => ({ name, url })),
  });
  expect(plan.servers.map(({ status, error }) => error?.code ?? status)).toEqual([
    "timeout",
    "unreachable",
    "protocol_error",
    "listed",
  ]);
});

test("nothing is lost or reordered over many pages", async () => {
  const odd = JSON.parse(
    '{"z":1,"__proto__":{"x":1},"_meta":{"a/b":[null,{}]},"text":"\\u2028\\ud83d\\ude00\\u0000","empty":[]}',
  );
  const tools = Array.from({ length: 50 }, (_, i) => ({ ...odd, ...tool(`t${(i * 7) % 50}`) }));
  const handlers = {
    "tools/list": ({ cursor = 0 }) => ({
      tools: tools.slice(cursor, cursor + 7),
      nextCursor: cursor < 49 ? cursor + 7 : undefined,
    }),
  };
  const [{ a, b }, { url }] = [await twoReplicas(), await mockServer(handlers)];
  for (const replica of [a, b])
    expect(JSON.stringify((await replica.one("s", { url })).listing.tools)).toBe(JSON.stringify(tools));
});
