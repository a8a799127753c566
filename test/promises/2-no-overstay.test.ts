import { describe, expect, test } from "vitest";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { STORES, twoReplicas } from "../support/world.ts";

describe.each(STORES)("on %s", (store) => {
  test.each([
    ["no hint", () => legacyServer(), 0, 900_000, "expired"],
    ["a short hint", () => mcpServer({ ttlMs: 60_000 }), 0, 60_000, "server_ttl"],
    ["a long hint", () => mcpServer({ ttlMs: 9_000_000 }), 0, 900_000, "expired"],
    ["a zero hint and minTtlMs", () => mcpServer({ ttlMs: 0 }), 90_000, 90_000, "server_ttl"],
  ])("with %s, a listing is reused until its expiry and not at it", async (_, start, minTtlMs, life, reason) => {
    const [{ a, b, setTime }, { url }] = [await twoReplicas(store), await start()];
    const { listedAt, expiresAt } = await a.one("s", { url, minTtlMs });
    expect(expiresAt - listedAt).toBe(life);
    await setTime(expiresAt - 1);
    expect(await b.one("s", { url, minTtlMs })).toMatchObject({ status: "reused", expiresAt });
    await setTime(expiresAt);
    expect(await b.one("s", { url, minTtlMs })).toMatchObject({ status: "listed", reason, listedAt: expiresAt });
  });

  test("ttlMs 0 is good for one turn, and minTtlMs is the asking plan's", async () => {
    const [{ a, b }, server] = [await twoReplicas(store), await mcpServer({ ttlMs: 0, cacheScope: "public" })];
    await a.one("s", { url: server.url, minTtlMs: 60_000 });
    expect(await b.one("s", { url: server.url })).toMatchObject({ status: "listed", reason: "server_ttl", ttlMs: 0 });
    await a.one("s", { url: server.url });
    expect(server.listings).toBe(3);
    expect((await b.one("other", { url: server.url, minTtlMs: 60_000 })).status).toBe("reused");
  });

  test("the age counts from when the listing began, in the session and in one that shares it", async () => {
    const [{ a, b, setTime }, server] = [
      await twoReplicas(store),
      await mcpServer({ ttlMs: 60_000, cacheScope: "public" }),
    ];
    const start = Date.now() + 60_000;
    await setTime(start);
    const held = server.hold();
    const slow = a.one("s", { url: server.url });
    await held.arrived;
    await setTime(start + 60_000);
    held.release();
    expect(await slow).toMatchObject({ status: "listed", expiresAt: start + 60_000 });
    expect((await b.one("other", { url: server.url })).status).toBe("listed");
  });

  const expired = async (window) => {
    const [replicas, server] = [await twoReplicas(store), await mcpServer({ tools: ["old"] })];
    const asked = { url: server.url, ...window };
    const { expiresAt } = await replicas.a.one("s", asked);
    server.tools = ["new"];
    await replicas.setTime(expiresAt);
    return { ...replicas, server, asked, expiresAt };
  };

  test("staleWhileRevalidateMs answers at once, labelled; the drop is counted in the background, once", async () => {
    const { a, b, server, asked, idle, logs } = await expired({ staleWhileRevalidateMs: 5000 });
    const held = server.hold();
    for (const replica of [a, b]) {
      expect(await replica.one("s", asked)).toMatchObject({
        status: "stale",
        reason: "server_ttl",
        tools: ["old"],
        dropped: [],
      });
      await held.arrived;
    }
    held.release();
    await idle();
    expect(await b.one("s", asked)).toMatchObject({ status: "reused", tools: ["new"], dropped: [] });
    expect(logs.flatMap(({ dropped = [] }) => dropped)).toEqual([{ name: "crm", reason: "server_ttl" }]);
    expect(server.listings).toBe(2);
  });

  test.each([
    [503, "stale"],
    [429, "stale"],
    [401, "unavailable"],
    [403, "unavailable"],
    [400, "unavailable"],
  ])("staleIfErrorMs with a %i gives %s", async (httpStatus, status) => {
    const { b, server, asked } = await expired({ staleIfErrorMs: 5000 });
    server.refuse = () => httpStatus;
    const dropped = [401, 403].includes(httpStatus) ? [{ name: "crm", reason: "refused" }] : [];
    expect(await b.one("s", asked)).toMatchObject({ status, error: { httpStatus }, dropped });
  });

  test("staleIfErrorMs covers the deadline, and a healthy server replaces the listing in the reply", async () => {
    const { a, b, server, asked, idle, setTime } = await expired({ staleIfErrorMs: 5000 });
    const held = server.hold();
    expect(await a.one("s", asked, { deadlineMs: 300 })).toMatchObject({
      status: "stale",
      error: { code: "timeout" },
      tools: ["old"],
    });
    held.release();
    await idle();
    await setTime((await b.one("s", asked)).expiresAt);
    expect(await b.one("s", asked)).toMatchObject({ status: "listed", dropped: [{ reason: "server_ttl" }] });
  });

  test.each([
    ["ends", (world) => world.setTime(world.expiresAt + 5000), "server_ttl"],
    ["never follows an invalidation", (world) => world.a.invalidate({ all: true }), "invalidated"],
  ])("a stale window %s", async (_, happen, reason) => {
    const state = await expired({ staleWhileRevalidateMs: 5000, staleIfErrorMs: 5000 });
    state.server.refuse = () => 503;
    await happen(state);
    expect(await state.b.one("s", state.asked)).toMatchObject({ status: "unavailable", dropped: [{ reason }] });
  });

  test("of two listings, the one begun later stays", async () => {
    const [{ a, b }, server] = [await twoReplicas(store), await mcpServer({ tools: ["old"], cacheScope: "public" })];
    const held = server.hold();
    const slow = a.one("s", { url: server.url });
    await held.arrived;
    server.tools = ["new"];
    await b.one("s", { url: server.url, refresh: true });
    held.release();
    await slow;
    for (const session of ["s", "other"])
      expect(await a.one(session, { url: server.url })).toMatchObject({ status: "reused", tools: ["new"] });
  });
});
