import { describe, expect, test } from "vitest";
import { U1, U2 } from "../support/api.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { COMMIT, relay, until } from "../support/net.ts";
import { STORES, twoReplicas, world } from "../support/world.ts";

const TARGETS = [
  ["session", () => ({ session: "s" })],
  ["server", () => ({ session: "s", server: "crm" })],
  ["scope pair", () => ({ scope: U1 })],
  ["URL", (url) => ({ url: `${url.replace("http:", "HTTP:")}/#x` })],
  ["all", () => ({ all: true })],
];
const oldServer = () => mcpServer({ tools: ["old"], cacheScope: "public" });

describe.each(STORES)("on %s", (store) => {
  describe.each(TARGETS)("by %s", (_, target) => {
    test("over the session's listing and the shared one", async () => {
      const [{ a, b }, server] = [await twoReplicas(store), await oldServer()];
      await a.one("sharer", { url: server.url }, { scope: U2 });
      await a.one("s", { url: server.url });
      server.tools = ["new"];
      await b.invalidate(target(server.url));
      expect(await a.one("s", { url: server.url })).toMatchObject({
        status: "listed",
        reason: "invalidated",
        tools: ["new"],
      });
      expect((await b.one("s", { url: server.url })).status).toBe("reused");
    });

    test.each(["before", "after"])("over a listing in flight that ends %s the next plan", async (order) => {
      const [{ a, b }, server] = [await twoReplicas(store), await oldServer()];
      const held = server.hold();
      const slow = a.one("s", { url: server.url });
      await held.arrived;
      server.tools = ["new"];
      await b.invalidate(target(server.url));
      if (order === "after") expect((await b.one("s", { url: server.url })).tools).toEqual(["new"]);
      held.release();
      expect((await slow).tools).toEqual(["old"]);
      expect((await a.one("s", { url: server.url })).tools).toEqual(["new"]);
    });
  });

  test("it covers only what it names", async () => {
    const [{ a }, { url }, other] = [await world(store), await mcpServer(), await mcpServer()];
    const request = {
      scope: { speaker: "u1", version: 4 },
      servers: [
        { name: "crm", url: "https://crm.example/mcp", connectUrl: url },
        { name: "docs", url: other.url },
      ],
    };
    const after = async (target) => {
      await a.invalidate(target);
      return (await a.plan("s", request)).dropped.map(({ name }) => name);
    };
    await a.plan("s", request);
    for (const target of [
      { session: "t" },
      { session: "t", server: "crm" },
      { scope: U2 },
      { scope: { space: "u1" } },
      { url: `${url}2` },
    ]) {
      expect(await after(target)).toEqual([]);
    }
    for (const target of [{ session: "s", server: "crm" }, { url }, { url: "https://CRM.example:443/mcp" }])
      expect(await after(target)).toEqual(["crm"]);
    expect(await after({ scope: { version: "4" } })).toEqual(["crm", "docs"]);
  });

  test("a shared listing is void for everyone once its lister's scope is invalidated", async () => {
    const [{ a, b }, { url }] = [await twoReplicas(store), await oldServer()];
    await a.one("s", { url });
    await a.invalidate({ scope: U1 });
    expect((await b.one("other", { url }, { scope: U2 })).status).toBe("listed");
  });

  test("a deleted session gets neither a listing in flight nor an older shared one", async () => {
    const [{ a, b }, server] = [await twoReplicas(store), await oldServer()];
    const held = server.hold();
    const slow = a.one("s", { url: server.url });
    await held.arrived;
    await b.forget("s");
    server.tools = ["new"];
    held.release();
    await slow;
    expect((await b.one("s", { url: server.url })).tools).toEqual(["new"]);
  });
});

test("over a write that reaches Redis late", async () => {
  const [wire, { b, replica }, server] = [
    await relay(process.env.TEST_REDIS_URL),
    await twoReplicas(),
    await oldServer(),
  ];
  const a = await replica({ REDIS_URL: wire.url });
  wire.freeze(COMMIT);
  await a.one("s", { url: server.url });
  server.tools = ["new"];
  await b.invalidate({ all: true });
  wire.heal();
  await until(async () => (await b.inspect("s")).servers.length === 1);
  expect((await b.one("s", { url: server.url })).tools).toEqual(["new"]);
});

test.each([{}, { staleWhileRevalidateMs: 60_000 }])("even if its mark is lost (%j)", async (window) => {
  const [{ a, b, redis, prefix, setTime }, server] = [await twoReplicas(), await oldServer()];
  const { expiresAt } = await a.one("s", { url: server.url });
  server.tools = ["new"];
  await a.invalidate({ all: true });
  await redis.del(`${prefix}:v1:{default:0}:marks`);
  if (window.staleWhileRevalidateMs) await setTime(expiresAt);
  expect((await b.one("s", { url: server.url, ...window })).tools).toEqual(["new"]);
});

test("it is refused, not acknowledged, while Redis is away", async () => {
  const wire = await relay(process.env.TEST_REDIS_URL);
  const { a } = await world("redis", { REDIS_URL: wire.url });
  wire.cut();
  await expect(a.invalidate({ all: true })).rejects.toMatchObject({ status: 503, code: "store_unavailable" });
});

test("one that comes while the replica is reconnecting waits for that, and holds", async () => {
  const [wire, server] = [await relay(process.env.TEST_REDIS_URL), await mcpServer()];
  const { a, logs } = await world("redis", { REDIS_URL: wire.url });
  await a.one("s", { url: server.url });
  // The first attempt is lost with the connection.
  wire.freeze(/eval/i);
  const invalidated = a.invalidate({ all: true });
  await until(wire.isFrozen);
  wire.cut();
  await until(() => logs.some(({ msg }) => msg.includes("store is down")));
  wire.heal();
  await invalidated;
  expect((await a.one("s", { url: server.url })).reason).toBe("invalidated");
});
