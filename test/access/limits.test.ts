// Against the built service on a 256 MB heap. After each refusal, the next plan must work.
import { once } from "node:events";
import { connect } from "node:net";
import { Readable } from "node:stream";
import { gzipSync } from "node:zlib";
import { afterEach, beforeAll, expect, test, vi } from "vitest";
import { api } from "../support/api.ts";
import { atEnd, keepAll } from "../support/cleanup.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { mockServer } from "../support/mock-server.ts";
import { until } from "../support/net.ts";
import { serviceProcess } from "../support/processes.ts";
import { redisEnv } from "../support/world.ts";

const MiB = 2 ** 20;
const PLAN = "/v1/sessions/s/plan";
const UPLOAD = "/v1/sessions/s/listings";
const FILES = { name: "files", url: "stdio:x" };
const shared = {};

beforeAll(async () => {
  shared.a = api((await serviceProcess(redisEnv(), { nodeArgs: ["--max-old-space-size=256"] })).url);
  shared.url = (await mcpServer()).url;
  return keepAll();
});
afterEach(async () => {
  const { status } = await shared.a.one("next", { url: shared.url, refresh: true });
  expect([status, await shared.a.metric("store_outages_total")]).toEqual(["listed", 0]);
});

const spaces = (mebibytes) => Readable.from(Array(mebibytes * 16).fill(Buffer.alloc(MiB / 16, " ")));
const chunked = (mebibytes) => ({ body: spaces(mebibytes), duplex: "half" });
const bomb = () => Buffer.concat(Array(64).fill(gzipSync(Buffer.alloc(16 * MiB, " "))));
const nested = (levels) => `${"[".repeat(levels)}${"]".repeat(levels)}`;
const deep = (levels) => ({ body: `{"servers":[],"clientCapabilities":{"a":${nested(levels - 2)}}}` });

test.each([
  ["a plan over 1 MiB", PLAN, () => ({ body: " ".repeat(MiB + 1) }), 413, "too_large"],
  ["the same, chunked", PLAN, () => chunked(3), 413, "too_large"],
  [
    "1 GiB, compressed",
    PLAN,
    () => ({ body: bomb().subarray(0, MiB), headers: { "content-encoding": "gzip" } }),
    413,
    "too_large",
  ],
  ["an upload over 32 MiB, chunked", UPLOAD, () => chunked(40), 413, "too_large"],
  ["an upload of ten million empty objects", UPLOAD, () => ({ body: `[${"{},".repeat(1e7)}{}]` }), 413, "too_large"],
  [
    "an upload with a million wrong names",
    UPLOAD,
    () => ({ body: `{"known":[${"0,".repeat(1e6)}0]}` }),
    400,
    "invalid_request",
  ],
  [
    "an upload with a million wrong names in its servers",
    UPLOAD,
    () => ({ body: JSON.stringify({ servers: Array(128).fill({ allowedTools: Array(10_000).fill(0) }) }) }),
    400,
    "invalid_request",
  ],
  ["101 levels", PLAN, () => deep(101), 400, "too_deep"],
  ["half a million levels", PLAN, () => deep(500_000), 400, "too_deep"],
  ["100 levels", PLAN, () => deep(100), 200, undefined],
  [
    "a small compressed body",
    PLAN,
    () => ({ body: gzipSync('{"servers":[]}'), headers: { "content-encoding": "gzip" } }),
    200,
    undefined,
  ],
])("a request: %s", async (_, path, init, status, code) => {
  const reply = await shared.a.call("POST", path, undefined, init());
  expect([reply.status, reply.body.code]).toEqual([status, code]);
});

test("a request whose body trickles in is refused", async () => {
  const socket = connect(Number(new URL(shared.a.url).port), "127.0.0.1").on("error", () => {});
  socket.write(
    `POST ${PLAN} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9999\r\n\r\n`,
  );
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  atEnd(() => vi.useRealTimers());
  const drip = setInterval(() => socket.write(" ", () => vi.advanceTimersByTime(1000)), 10);
  const [answer] = await once(socket, "data").finally(() => clearInterval(drip));
  socket.destroy();
  expect(String(answer)).toMatch(/408.*request_timeout/s);
});

const raw = (write) => ({ "tools/list": (_, { response }) => void write(response) });
const result = (tools) => raw((response) => response.end(`{"jsonrpc":"2.0","id":1,"result":{"tools":[${tools}]}}`));
const big = (name, mebibytes) => tool(name, { description: "x".repeat(mebibytes * MiB) });

test.each([
  ["over 16 MiB", { "tools/list": () => ({ tools: [big("a", 16)] }) }],
  [
    "over 16 MiB in pages",
    { "tools/list": ({ cursor = 0 }) => ({ tools: [big(`t${cursor}`, 1)], nextCursor: cursor + 1 }) },
  ],
  ["1 GiB, chunked", raw((response) => spaces(1024).pipe(response))],
  [
    "1 GiB, as an event stream",
    raw((response) => spaces(1024).pipe(response.writeHead(200, { "content-type": "text/event-stream" }))),
  ],
  ["1 GiB, compressed", raw((response) => response.writeHead(200, { "content-encoding": "gzip" }).end(bomb()))],
  ["10,001 tools", { "tools/list": () => ({ tools: Array.from({ length: 10_001 }, (_, i) => tool(`t${i}`)) }) }],
  ["five million empty objects", result(`[${"{},".repeat(5e6)}{}]`)],
  ["101 levels", result(nested(99))],
  ["a million levels", result(nested(1e6))],
])("a listing is too_large with %s", async (_, handlers) => {
  expect((await shared.a.one("s", { url: (await mockServer(handlers)).url })).error?.code).toBe("too_large");
});

test("a listing that trickles in costs the deadline, and no more", async () => {
  let isTrickling = false;
  const { url } = await mockServer(
    raw((response) => {
      const trickle = setInterval(() => response.write(" "), 50);
      isTrickling = true;
      response.on("close", () => {
        clearInterval(trickle);
        isTrickling = false;
      });
    }),
  );
  const { error } = await shared.a.one("s", { url }, { deadlineMs: 500 });
  expect(error.code).toBe("timeout");
  // The listing's own time limit would have cut the connection, and started a backoff.
  expect([isTrickling, error.message, error.retryAfterMs]).toEqual([
    true,
    expect.stringContaining("the plan's deadline"),
    undefined,
  ]);
});

test("an uploaded listing past a limit costs only its own server", async () => {
  const servers = ["long", "large", "fine"].map((name) => ({ ...FILES, name }));
  const { ticket } = await shared.a.plan("u", { servers });
  const tools = { long: Array(10_001).fill({}), large: [big("a", 17)], fine: [big("a", 14)] };
  const reply = await shared.a.upload("u", {
    servers,
    ticket,
    listings: servers.map(({ name }) => ({ name, listing: { tools: tools[name] } })),
  });
  expect(reply.servers.map(({ status, error }) => error?.code ?? status)).toEqual(["too_large", "too_large", "listed"]);
});

test("a reply holds 64 MiB of listings at most, and the rest can be had with `known`", async () => {
  const servers = [];
  for (const name of "abcde")
    servers.push({ name, url: (await mockServer({ "tools/list": () => ({ tools: [big(name, 15)] }) })).url });
  const first = await shared.a.plan("big", { servers, deadlineMs: 30_000 });
  expect(first.servers.map(({ status, error }) => error?.code ?? status)).toEqual([
    "listed",
    "listed",
    "listed",
    "listed",
    "too_large",
  ]);
  const second = await shared.a.plan("big", { servers, known: Object.keys(first.listings) });
  expect(second.servers.map(({ status }) => status)).toEqual(Array(5).fill("reused"));
});

test("a server's own requests get a few answers, not one each", async () => {
  const ping = (id) => `data: ${JSON.stringify({ jsonrpc: "2.0", id: `p${id}`, method: "ping" })}\n\n`;
  const server = await mockServer({
    async "tools/list"(_, { response, message }) {
      response.writeHead(200, { "content-type": "text/event-stream" });
      response.write(Array.from({ length: 5000 }, (_, i) => ping(i)).join(""));
      await until(() => answers() >= 32);
      response.end(`data: ${JSON.stringify({ jsonrpc: "2.0", id: message.id, result: { tools: [] } })}\n\n`);
    },
  });
  const answers = () => server.requests.filter(({ method }) => method === "answer").length;
  expect([(await shared.a.one("pings", { url: server.url })).status, answers()]).toEqual(["listed", 32]);
});

test("a server with hundreds of credentials is refused by name", async () => {
  const cookie = Array.from({ length: 200 }, (_, i) => `c${i}=value-of-${i}`).join("; ");
  const { error } = await shared.a.one("cookies", { url: shared.url, headers: { cookie } });
  expect(error).toMatchObject({ code: "too_large", message: expect.stringContaining("128 credentials") });
});

test("uploads on one ticket cannot grow a session past 128 servers", async () => {
  const { ticket } = await shared.a.plan("grown", { servers: [FILES] });
  for (const batch of ["a", "b"]) {
    const servers = Array.from({ length: 100 }, (_, i) => ({ ...FILES, name: batch + i }));
    await shared.a.upload("grown", {
      servers,
      ticket,
      listings: servers.map(({ name }) => ({ name, listing: { tools: [] } })),
    });
  }
  expect((await shared.a.inspect("grown")).servers).toHaveLength(128);
});
