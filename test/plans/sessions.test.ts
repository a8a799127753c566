import { describe, expect, test } from "vitest";
import { DROP_REASONS } from "../../core/api/codes.ts";
import { U2 } from "../support/api.ts";
import { legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { relay } from "../support/net.ts";
import { STORES, twoReplicas, world } from "../support/world.ts";

describe.each(STORES)("on %s", (store) => {
  test("a plan answers in the request's order, and sends only the content that the caller lacks", async () => {
    const [{ a, b }, one, two] = [await twoReplicas(store), await mcpServer(), await mcpServer({ tools: ["gamma"] })];
    const servers = [
      { name: "z", url: one.url },
      { name: "off", url: one.url, disabled: true },
      { name: "files", url: "stdio:abc" },
      { name: "a", url: two.url },
    ];
    const cold = await a.plan("s", { servers });
    expect(cold.servers.map(({ name, status }) => `${name} ${status}`)).toEqual([
      "z listed",
      "off skipped",
      "files relist",
      "a listed",
    ]);
    const warm = await b.plan("s", { servers, known: [cold.servers[0].digest, "unheard-of"] });
    expect(Object.keys(warm.listings)).toEqual([cold.servers[3].digest]);
    expect(warm).toMatchObject({ fingerprint: cold.fingerprint, ticket: expect.any(String), dropped: [] });
    expect(await a.plan("s", { servers: [servers[0]] })).not.toHaveProperty("ticket");
  });

  test("changes are told against the previous listing, also across a failure, but never across scopes", async () => {
    const [{ a }, server] = [await world(store), await mcpServer({ tools: ["kept", "edited", "gone"], ttlMs: 0 })];
    const { url } = server;
    expect(await a.one("s", { url })).not.toHaveProperty("changes");
    expect((await a.one("s", { url })).changes).toEqual({ added: [], removed: [], changed: [] });
    server.refuse = () => 500;
    await a.one("s", { url });
    Object.assign(server, { refuse: undefined, tools: [tool("edited", { title: "New" }), "new", "kept"] });
    expect((await a.one("s", { url, refresh: true })).changes).toEqual({
      added: ["new"],
      removed: ["gone"],
      changed: ["edited"],
    });
    expect(await a.one("s", { url }, { scope: U2 })).not.toHaveProperty("changes");
  });

  test("a server that shuffles its answer gives the same digest and bytes", async () => {
    const [{ a, b }, server] = [await twoReplicas(store), await mcpServer()];
    const first = await a.one("s", { url: server.url });
    server.tools = ["beta", "alpha"];
    expect(await b.one("other", { url: server.url })).toMatchObject({
      status: "listed",
      digest: first.digest,
      tools: ["alpha", "beta"],
    });
  });

  test("with no scope nothing is reused or kept", async () => {
    const [{ a }, { url }] = [await world(store), await mcpServer({ cacheScope: "public" })];
    await a.one("other", { url });
    for (const scope of [undefined, null, {}, { speaker: null }]) {
      expect(await a.one("s", { url }, { scope })).toMatchObject({ status: "listed", reason: "no_scope", dropped: [] });
    }
    await expect(a.inspect("s")).rejects.toMatchObject({ status: 404 });
  });

  test("a session shows what it holds, what it lost and what fails, until it is deleted", async () => {
    const [{ a, b }, { url }, broken] = [
      await twoReplicas(store),
      await legacyServer(),
      await mcpServer({ refuse: () => 401 }),
    ];
    const id = "chat/1 ?%2F é😀{x}";
    await a.one(id, { url });
    const { servers } = await a.plan(id, {
      scope: U2,
      servers: [
        { name: "crm", url },
        { name: "bills", url: broken.url },
      ],
    });
    expect(await b.inspect(id)).toMatchObject({
      sessionId: id,
      servers: [
        {
          name: "crm",
          state: "fresh",
          reason: "scope_changed",
          digest: servers[0].digest,
          expiresAt: servers[0].expiresAt,
        },
      ],
      drops: [{ name: "crm", reason: "scope_changed" }],
      failures: [{ name: "bills", code: "auth_required" }],
    });
    await a.invalidate({ url });
    expect((await b.inspect(id)).servers[0].state).toBe("invalidated");
    await b.forget(id);
    await b.forget(id);
    expect(await b.metric('drops_total{reason="invalidated"}')).toBe(1);
    expect(await a.one(id, { url }, { scope: U2 })).toMatchObject({ status: "listed", reason: "first_seen" });
  });

  test("the least recently planned session is evicted, and counted at that moment", async () => {
    const [{ a }, { url }] = [await world(store, { TOOL_STORE_MAX_SESSIONS: "2" }), await mcpServer()];
    for (const id of ["one", "two", "one", "three"]) await a.one(id, { url });
    expect(await a.metric('drops_total{reason="evicted"}')).toBe(1);
    expect((await a.one("one", { url })).status).toBe("reused");
    expect(await a.one("two", { url })).toMatchObject({ reason: "first_seen", dropped: [] });
  });

  test("stats add up over replicas", async () => {
    const [{ a, b }, { url }] = [await twoReplicas(store), await mcpServer()];
    await a.one("s", { url });
    await b.one("s", { url });
    await b.one("s", { url, refresh: true });
    await b.drain();
    const { minutes } = (await a.call("GET", "/v1/stats")).body;
    const sum = (group, name) => minutes.reduce((total, minute) => total + (minute[group][name] ?? 0), 0);
    expect([
      minutes.length,
      sum("statuses", "listed"),
      sum("statuses", "reused"),
      sum("drops", "refresh_requested"),
    ]).toEqual([60, 2, 1, 1]);
  });
});

test("every reason has a counter from the start", async () => {
  const { a } = await world("memory");
  for (const reason of DROP_REASONS) expect(await a.metric(`drops_total{reason="${reason}"}`)).toBe(0);
});

test("a warm plan is one Redis round trip, with no listing in it, and every key has a TTL", async () => {
  const wire = await relay(process.env.TEST_REDIS_URL);
  const [{ a, keys, redis }, { url }] = [await world("redis", { REDIS_URL: wire.url }), await mcpServer()];
  const servers = ["a", "b", "c"].map((name) => ({ name, url }));
  await a.plan("s", { servers });
  await a.invalidate({ session: "other" });
  wire.takeSent();
  for (let i = 0; i < 20; i++) await a.plan("s", { servers });
  const commands = wire
    .takeSent()
    .split(/\*\d+\r\n(?=\$)/)
    .slice(1);
  // The rest is upkeep, once a second: stats, the uses of content, and an idle replica's health.
  const own = commands.filter((command) => !/:t:\r\n|:contents\r\n|\{health\}/.test(command));
  expect(own.map((command) => command.split("\r\n")[1])).toEqual(Array(20).fill("evalsha"));
  for (const key of await keys()) expect(await redis.pttl(key), key).not.toBe(-1);
});
