import { describe, expect, test } from "vitest";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { relay, until } from "../support/net.ts";
import { connectTo, startRedis } from "../support/redis.ts";
import { STORES, twoReplicas, world } from "../support/world.ts";

const reusesAgain = (replica, url) => until(async () => (await replica.one("s", { url })).status === "reused");

describe.each(STORES)("on %s", (store) => {
  test("a slow server times out at the deadline with no backoff, and is warm on the next turn", async () => {
    const [{ a, b, idle }, slow, quick] = [await twoReplicas(store), await mcpServer(), await mcpServer()];
    const request = {
      deadlineMs: 1000,
      servers: [
        { name: "slow", url: slow.url },
        { name: "quick", url: quick.url },
      ],
    };
    const held = slow.hold();
    const { servers } = await a.plan("s", request);
    expect(servers).toMatchObject([{ status: "unavailable", error: { code: "timeout" } }, { status: "listed" }]);
    expect(servers[0].error).not.toHaveProperty("retryAfterMs");
    held.release();
    await idle();
    expect((await b.plan("s", request)).servers.map(({ status }) => status)).toEqual(["reused", "reused"]);
  });
});

test.each(["cut", "freeze"])(
  "with Redis %s, plans list directly, the outage is told once, and reuse resumes",
  async (fault) => {
    const [wire, { replica, logs }, { url }] = [
      await relay(process.env.TEST_REDIS_URL),
      await world(),
      await mcpServer(),
    ];
    const a = await replica({ REDIS_URL: wire.url });
    await a.one("s", { url });
    wire[fault]();
    for (let i = 0; i < 10; i++)
      expect(await a.one("s", { url })).toMatchObject({
        status: "listed",
        reason: "store_unavailable",
        tools: ["alpha", "beta"],
      });
    expect(await a.call("GET", "/readyz")).toMatchObject({ status: 200, body: { store: "down" } });
    expect([await a.metric("store_up"), await a.metric("store_outages_total")]).toEqual([0, 1]);
    wire.heal();
    await reusesAgain(a, url);
    await until(async () => (await a.metric("store_up")) === 1);
    expect(logs.map(({ msg }) => msg).filter((msg) => msg !== "plan")).toEqual([
      "store is down; plans list directly",
      "store is up again",
    ]);
  },
);

test.each([
  ["reading the session", /evalsha|eval/],
  ["claiming the lease", /"marks":\[/],
  ["storing the content", /"tools":\[/],
  ["committing", /first_seen/],
  ["posting the outcome", /"outcome"/],
])("a Redis that falls silent while %s costs the plan less than 1.5 s", async (_, command) => {
  const [wire, { replica }, { url }] = [await relay(process.env.TEST_REDIS_URL), await world(), await mcpServer()];
  const a = await replica({ REDIS_URL: wire.url });
  wire.freeze(command);
  const answer = await a.call(
    "POST",
    "/v1/sessions/s/plan",
    { scope: { a: 1 }, servers: [{ name: "crm", url }] },
    { signal: AbortSignal.timeout(1500) },
  );
  expect([wire.isFrozen(), answer.body.servers[0].status]).toEqual([true, "listed"]);
});

test("under a short deadline, a silent Redis leaves time to list", async () => {
  const [wire, { replica }, { url }] = [await relay(process.env.TEST_REDIS_URL), await world(), await mcpServer()];
  const a = await replica({ REDIS_URL: wire.url });
  wire.freeze();
  expect(await a.one("s", { url }, { deadlineMs: 800 })).toMatchObject({
    status: "listed",
    reason: "store_unavailable",
  });
});

test.each([10_000, 2500])(
  "a blocked event loop is not taken for a silent Redis, with a deadline of %i ms",
  async (deadlineMs) => {
    const [wire, { replica }, { url }] = [await relay(process.env.TEST_REDIS_URL), await world(), await mcpServer()];
    const a = await replica({ REDIS_URL: wire.url });
    await a.one("s", { url });
    wire.freeze(/:s:/);
    const warm = a.one("s", { url }, { deadlineMs });
    await until(wire.isFrozen);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);
    wire.heal();
    expect((await warm).status).toBe("reused");
  },
);

test("the service starts with Redis down, and answers uploads without keeping them", async () => {
  const [wire, { replica }, { url }] = [await relay(process.env.TEST_REDIS_URL), await world(), await mcpServer()];
  wire.cut();
  const a = await replica({ REDIS_URL: wire.url });
  const files = { name: "files", url: "stdio:x" };
  const { ticket, reason } = await a.one("s", files);
  expect(reason).toBe("store_unavailable");
  wire.heal();
  await reusesAgain(a, url);
  const reply = await a.upload("s", {
    servers: [files],
    ticket,
    listings: [{ name: "files", listing: { tools: [tool("ls")] } }],
  });
  expect([reply.servers[0].status, (await a.one("s", files)).status]).toEqual(["listed", "relist"]);
});

test.each([
  ["flushed", (redis) => redis.flushall().then(() => redis.script("FLUSH")), () => {}, "first_seen"],
  [
    "out of memory",
    (redis) => redis.config("SET", "maxmemory", "1"),
    (redis) => redis.config("SET", "maxmemory", "0"),
    "store_unavailable",
  ],
  [
    "refusing writes",
    (redis) => redis.config("SET", "min-replicas-to-write", "1"),
    (redis) => redis.config("SET", "min-replicas-to-write", "0"),
    "store_unavailable",
  ],
])("with Redis %s, plans go on and reuse resumes", async (_, harm, mend, reason) => {
  const own = await startRedis();
  const [{ a, b }, { url }, redis] = [
    await twoReplicas("redis", { REDIS_URL: own.url }),
    await mcpServer(),
    connectTo(own.url),
  ];
  await a.one("s", { url });
  await harm(redis);
  expect(await a.one("s", { url })).toMatchObject({ status: "listed", reason });
  await mend(redis);
  expect((await b.one("s", { url })).status).toBe("reused");
});

test("losing any one key causes at most a relist", async () => {
  const [{ a, replica, keys, redis }, { url }] = [await world(), await mcpServer({ cacheScope: "public" })];
  await a.one("s", { url });
  const all = await keys();
  expect(all.length).toBeGreaterThan(6);
  for (const key of all) {
    await redis.del(key);
    const fresh = await replica();
    expect((await fresh.one("s", { url })).tools, key).toEqual(["alpha", "beta"]);
    expect((await fresh.one("s", { url })).status, key).toBe("reused");
  }
});

test("a session that cannot be read is replaced", async () => {
  const [{ a, keys, redis }, { url }] = [await world(), await mcpServer()];
  await a.one("s", { url });
  await redis.set(
    (await keys()).find((key) => key.includes(":s:")),
    "not a session",
  );
  expect([(await a.one("s", { url })).status, (await a.one("s", { url })).status]).toEqual(["listed", "reused"]);
});
