import { expect, test } from "vitest";
import { ToolStoreClient } from "../../client/index.ts";
import { bearer, U1, U2 } from "../support/api.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { mockServer } from "../support/mock-server.ts";
import { gate, relay, slowLink, until } from "../support/net.ts";
import { queued, redisPair, twoReplicas, world } from "../support/world.ts";

test("beyond the caps and the queue a server is overloaded, with no backoff, while warm plans go on", async () => {
  const { a } = await world("redis", {
    TOOL_STORE_MAX_LISTINGS: "2",
    TOOL_STORE_MAX_LISTINGS_PER_ORIGIN: "1",
    TOOL_STORE_MAX_QUEUE: "1",
  });
  const [slow, other, third] = [await mcpServer(), await mcpServer(), await mcpServer()];
  await a.one("warm", { url: slow.url });

  const held = slow.hold();
  const running = a.one("running", { url: slow.url });
  await held.arrived;
  const waiting = a.one("waiting", { url: slow.url });
  await until(async () => (await a.metric('preflights_in_flight{state="queued"}')) === 1);
  expect((await a.one("refused", { url: slow.url })).error).toEqual({
    code: "overloaded",
    message: expect.any(String),
    retryAfterMs: 1000,
  });
  expect((await a.one("warm", { url: slow.url })).status).toBe("reused");

  const heldToo = other.hold();
  const elsewhere = a.one("elsewhere", { url: other.url });
  await heldToo.arrived;
  expect((await a.one("third", { url: third.url })).error.code).toBe("overloaded");

  held.release();
  heldToo.release();
  expect((await Promise.all([running, waiting, elsewhere])).map(({ status }) => status)).toEqual([
    "listed",
    "listed",
    "listed",
  ]);
  expect((await a.one("refused", { url: slow.url })).status).toBe("listed");
});

test("128 servers of one origin are all listed and kept", async () => {
  const [{ a, b }, { url }] = [await twoReplicas(), await mcpServer()];
  const servers = Array.from({ length: 128 }, (_, i) => ({ name: `s${i}`, url }));
  const statuses = async (replica) =>
    new Set((await replica.plan("s", { servers, deadlineMs: 30_000 })).servers.map(({ status }) => status));
  expect([await statuses(a), await statuses(b)]).toEqual([new Set(["listed"]), new Set(["reused"])]);
});

test("past the budget of bytes a large listing or upload is refused by name, while small ones and the one admitted finish", async () => {
  const { a } = await world("redis", { TOOL_STORE_MAX_BYTES_IN_FLIGHT: "1000000" });
  const [tools, rest] = [[tool("large", { description: "x".repeat(700_000) })], gate()];
  const dripping = await mockServer({
    "tools/list": async (_, { response, message }) => {
      response.writeHead(200, { "content-type": "application/json" });
      response.write(JSON.stringify({ jsonrpc: "2.0", id: message.id, result: { tools } }).slice(0, -1));
      await rest.opened;
      return response.end("}");
    },
  });
  const [large, small] = [await mcpServer({ tools }), await mcpServer()];
  const files = { scope: U1, servers: [{ name: "files", url: "stdio:x" }] };
  const { ticket } = await a.plan("u", files);
  const upload = () => a.upload("u", { ...files, ticket, listings: [{ name: "files", listing: { tools } }] });

  const admitted = a.one("first", { url: dripping.url });
  await until(async () => (await a.metric("bytes_in_flight")) > 700_000);
  expect((await a.one("s", { url: large.url })).error).toMatchObject({ code: "overloaded", retryAfterMs: 1000 });
  await expect(upload()).rejects.toMatchObject({ status: 503, code: "overloaded" });
  expect((await a.one("t", { url: small.url })).status).toBe("listed");

  rest.open();
  expect([(await admitted).tools, (await a.one("s", { url: large.url })).tools]).toEqual([["large"], ["large"]]);
  expect([(await upload()).servers[0].status, await a.metric("bytes_in_flight")]).toEqual(["listed", 0]);
});

test.each([
  ["public", 5],
  ["private", 30],
])(
  "a crowd of sessions that asks for one %s server that was never seen causes %i listings",
  async (cacheScope, count) => {
    const [{ a }, open] = [await world(), gate()];
    const server = await mcpServer({ cacheScope, refuse: () => open.opened.then(() => undefined) });
    const plans = [];
    for (let i = 0; i < 30; i++) {
      plans.push((await queued(a, () => a.one(`s${i}`, { url: server.url }, { scope: { i } }))).reply);
      if (i < 5) await until(() => server.requests.length > i);
    }
    open.open();
    expect(new Set((await Promise.all(plans)).map(({ tools }) => String(tools)))).toEqual(new Set(["alpha,beta"]));
    expect(server.listings).toBe(count);
  },
);

test("plans that found no room while Redis was frozen are answered from it once it is back, and list nothing more", async () => {
  const [wire, { replica, idle }, server] = [await relay(process.env.TEST_REDIS_URL), await world(), await mcpServer()];
  const a = await replica({ REDIS_URL: wire.url, TOOL_STORE_MAX_LISTINGS: "1", TOOL_STORE_MAX_QUEUE: "1" });
  const ids = ["running", "queued", "refused", "invalidated"];
  for (const id of ids) await a.one(id, { url: server.url });
  await a.invalidate({ session: "invalidated" });

  wire.freeze();
  const held = server.hold();
  const plans = ids.map((id) => a.one(id, { url: server.url, share: "never" }));
  await until(async () => (await a.metric('preflights_total{outcome="overloaded"}')) === 2);
  wire.heal();
  expect((await Promise.all(plans.slice(0, 3))).map(({ status }) => status)).toEqual(["reused", "reused", "reused"]);
  held.release();
  expect((await plans[3]).status).not.toBe("reused");
  await idle();
  expect([server.listings, await a.metric('turns_total{waited="true"}')]).toEqual([ids.length + 1, 2 * ids.length]);
});

test("without Redis, each plan lists for itself, with its own credential", async () => {
  const [wire, { replica }] = [await relay(process.env.TEST_REDIS_URL), await world()];
  const server = await mcpServer({ refuse: ({ headers }) => headers.authorization === "Bearer spent" && 429 });
  const a = await replica({ REDIS_URL: wire.url, TOOL_STORE_MAX_LISTINGS: "1" });
  const plan = (token, scope) => a.one("s", { url: server.url, share: "scope", headers: bearer(token) }, { scope });
  wire.cut();
  const held = server.hold();
  const begun = plan("fresh", U1);
  await held.arrived;
  const others = [plan("spent", U1), plan("fresh", U1), plan("fresh", U2)];
  await until(async () => (await a.metric('preflights_in_flight{state="queued"}')) === 3);
  held.release();
  const outcomes = (await Promise.all([begun, ...others])).map(({ status, error }) => error?.code ?? status);
  expect([outcomes, server.listings]).toEqual([["listed", "rate_limited", "listed", "listed"], 3]);
});

test("plans that stand in the queue for the same listing cause one", async () => {
  const [{ a }, hog, server] = [
    await world("redis", { TOOL_STORE_MAX_LISTINGS: "1" }),
    await mcpServer(),
    await mcpServer(),
  ];
  const held = hog.hold();
  const hogging = a.one("hog", { url: hog.url });
  await held.arrived;
  const plans = [1, 2, 3].map(() => a.one("s", { url: server.url }));
  await until(async () => (await a.metric('preflights_in_flight{state="queued"}')) === 3);
  held.release();
  const statuses = (await Promise.all([hogging, ...plans])).map(({ status }) => status);
  expect([statuses, server.listings]).toEqual([Array(4).fill("listed"), 1]);
});

test("large listings, written and read over a 25 MB/s link for longer than a second, are no outage", async () => {
  const limits = { maxSessions: 1, maxBytes: 2 ** 30, idleMs: 60_000, maxAgeMs: 60_000, markLifeMs: 60_000 };
  const stores = await redisPair({ REDIS_URL: await slowLink(process.env.TEST_REDIS_URL, 25e6) }, limits);
  const [writer, reader] = stores.map((store) => store.tenant("acme"));
  const [names, bytes] = [["one", "two", "three"], Buffer.alloc(12 * 2 ** 20, "x")];
  await Promise.all(names.map((name) => writer.putContent(name, bytes)));
  const [found] = await Promise.all([reader.getContent(names), reader.usage()]);
  expect([found.every((each) => each.equals(bytes)), stores.map((store) => store.isUp())]).toEqual([
    true,
    [true, true],
  ]);
});

test("a listing that was long in the queue stands, although the deadline comes while it is stored", async () => {
  const [wire, { replica }, server] = [await relay(process.env.TEST_REDIS_URL), await world(), await mcpServer()];
  const [a, other] = [
    await replica({ REDIS_URL: wire.url, TOOL_STORE_MAX_LISTINGS: "1" }),
    await mcpServer({ tools: ["late"] }),
  ];
  await a.one("before", { url: other.url, deniedTools: ["late"] });
  const held = server.hold();
  const first = a.one("first", { url: server.url });
  await held.arrived;
  const servers = [{ name: "crm", url: other.url }];
  const updates = new ToolStoreClient({ url: a.url }).streamPlan("s", { scope: U1, servers, deadlineMs: 1800 });
  // A line comes each 250 ms, so the fifth is past half the deadline, and Redis is not given up on before its end.
  for (let line = 0; line < 5; line++) await updates.next();
  wire.freeze(/Does late/);
  held.release();
  const statuses = [];
  for await (const update of updates) statuses.push(...update.servers.map(({ status }) => status));
  wire.heal();
  expect([statuses, (await first).status]).toEqual([["listed"], "listed"]);
});

test("a turn's 64 partial plans do not conflict over their session", async () => {
  const [{ a, b, idle }, { url }] = [await twoReplicas(), await mcpServer()];
  const plans = Array.from({ length: 64 }, (_, i) => [a, b][i % 2].one("s", { name: `s${i}`, url }, { partial: true }));
  expect(new Set((await Promise.all(plans)).map(({ reason }) => reason))).toEqual(new Set(["first_seen"]));
  await idle();
  const { servers, pending = [] } = await a.inspect("s");
  expect([servers.length, pending]).toEqual([64, []]);
});
