import { describe, expect, test } from "vitest";
import { bearer, U1, U2 } from "../support/api.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { COMMIT, relay, until } from "../support/net.ts";
import { KEYS, queued, STORES, twoReplicas, WITH_KEYS } from "../support/world.ts";

/** Each credential sees one tool, named after its owner. */
const personal = (options) =>
  mcpServer({ tools: ({ authorization }) => [`for-${authorization?.slice(7) ?? "anyone"}`], ...options });
const as = (replica, session, url, speaker, more) =>
  replica.one(session, { url, headers: bearer(speaker), ...more }, { scope: { speaker } });

describe.each(STORES)("on %s", (store) => {
  test("another speaker gets their own tools, even from a server that calls them public", async () => {
    const [{ a, b }, { url }] = [await twoReplicas(store), await personal({ cacheScope: "public" })];
    await as(a, "s", url, "u1", { share: "scope" });
    expect((await as(b, "other", url, "u2", { share: "scope" })).tools).toEqual(["for-u2"]);
    expect((await as(b, "s", url, "u2")).tools).toEqual(["for-u2"]);
    expect((await b.one("anonymous", { url }, { scope: U1 })).tools).toEqual(["for-anyone"]);
  });

  test.each([
    ["a query", (url) => ({ url: `${url}?user=1` })],
    ["userinfo", (url) => ({ url: url.replace("//", "//user:pw@") })],
    ["a connectUrl", (url) => ({ url, connectUrl: url })],
    ["baggage", (url) => ({ url, headers: { baggage: "user=1" } })],
  ])("%s counts as a credential", async (_, serverAt) => {
    const [{ a, b }, { url }] = [await twoReplicas(store), await mcpServer({ cacheScope: "public" })];
    await a.one("s", serverAt(url));
    expect((await b.one("other", serverAt(url), { scope: U2 })).status).toBe("listed");
  });

  test("a slow listing for the last speaker answers its own plan, and changes nothing", async () => {
    const [{ a, b }, server] = [await twoReplicas(store), await personal()];
    const held = server.hold();
    const slow = as(a, "s", server.url, "u1");
    await held.arrived;
    await b.plan("s", { scope: U2, servers: [] });
    held.release();
    expect((await slow).tools).toEqual(["for-u1"]);
    expect(await as(a, "s", server.url, "u2")).toMatchObject({ status: "listed", tools: ["for-u2"] });
  });

  test("the next speaker does not wait for the last one's listing", async () => {
    const [{ a, b }, server] = [await twoReplicas(store), await personal()];
    const held = server.hold();
    const slow = as(a, "s", server.url, "u1");
    await held.arrived;
    expect((await as(b, "s", server.url, "u2")).tools).toEqual(["for-u2"]);
    held.release();
    await slow;
    expect(await as(a, "s", server.url, "u2")).toMatchObject({ status: "reused", tools: ["for-u2"] });
  });

  test("a listing that turns out private is not given to those who waited for it", async () => {
    const [{ a, b }, server] = [await twoReplicas(store), await mcpServer({ cacheScope: "public", ttlMs: 0 })];
    await a.one("first", { url: server.url });
    Object.assign(server, { cacheScope: "private", tools: ["for-u1"] });
    const held = server.hold();
    const lister = a.one("s", { url: server.url });
    await held.arrived;
    server.tools = ["for-u2"];
    const waiter = await queued(b, () => b.one("other", { url: server.url }, { scope: U2 }));
    held.release();
    expect([(await lister).tools, (await waiter.reply).tools]).toEqual([["for-u1"], ["for-u2"]]);
  });

  test("an upload stays in its session, even as the bytes behind another's digest", async () => {
    const [{ a, b }, { url }] = [await twoReplicas(store), await mcpServer({ cacheScope: "public" })];
    const { listing, digest } = await a.one("s", { url }, { scope: null });
    const server = { name: "crm", url, share: "scope", listBy: "runner" };
    const { ticket } = await a.one("s", server);
    const listings = [
      { name: "crm", listing: { ...listing, tools: [tool("beta"), tool("alpha")] }, cacheScope: "public" },
    ];
    expect((await a.upload("s", { servers: [server], ticket, listings })).servers[0].digest).toBe(digest);
    expect(await b.one("other", { url, share: "scope" })).toMatchObject({
      status: "listed",
      digest,
      tools: ["alpha", "beta"],
    });
  });

  test("what a session token had listed stays in its session, and so does its failure", async () => {
    const [{ a, b }, server] = [
      await twoReplicas(store, WITH_KEYS),
      await mcpServer({ cacheScope: "public", tools: ["beta", "alpha"] }),
    ];
    const sandboxed = a.as(await a.token("s"));
    await sandboxed.one("s", { url: server.url });
    server.refuse = () => 500;
    await sandboxed.one("s", { url: server.url, refresh: true });
    Object.assign(server, { refuse: undefined, tools: ["alpha", "beta"] });
    expect(await b.one("other", { url: server.url })).toMatchObject({ status: "listed", tools: ["alpha", "beta"] });
  });

  test("what a session token had listed does not displace a shared listing", async () => {
    const [{ a, b }, server] = [await twoReplicas(store, WITH_KEYS), await mcpServer({ cacheScope: "public" })];
    await a.one("first", { url: server.url });
    server.tools = ["staged"];
    await a.as(await a.token("s")).one("s", { url: server.url, refresh: true });
    expect(await b.one("other", { url: server.url })).toMatchObject({ source: "public", tools: ["alpha", "beta"] });
  });

  test.each([
    ["a public listing", { cacheScope: "public" }, {}],
    ["a private one, with consent", {}, { share: "scope" }],
    ["an optimistic one", {}, { optimistic: true }],
  ])("a token that shares offers %s to its own scope, and to no other", async (_, hints, fields) => {
    const [{ a, b }, server] = [await twoReplicas(store, WITH_KEYS), await mcpServer({ ...hints, tools: ["staged"] })];
    const entry = { url: server.url, ...fields };
    await a.as(await a.token("s", U1, undefined, "scope")).one("s", entry);
    server.tools = ["real"];
    const next = b.as(await b.token("next", U1));
    for (const source of ["scope", "session"])
      expect(await next.one("next", entry)).toMatchObject({ source, tools: ["staged"] });
    expect(await b.one("other", entry, { scope: U2 })).toMatchObject({ status: "listed", tools: ["real"] });
  });

  test("what a token has shared does not come back once a key has listed the server again", async () => {
    const [{ a, b }, server] = [await twoReplicas(store, WITH_KEYS), await mcpServer({ tools: ["planted"] })];
    const crm = { name: "crm", url: server.url, share: "scope" };
    await a.as(await a.token("s", U1, undefined, "scope")).one("s", crm);
    server.tools = ["alpha"];
    await b.one("key", { ...crm, refresh: true });
    await b.report("key", { servers: [crm], observations: [{ name: "crm", sign: "changed" }] });
    expect((await b.one("next", crm)).tools).toEqual(["alpha"]);
  });

  test("a token that shares cannot take a public listing from other scopes, by a report or by a refusal", async () => {
    const [{ a, b }, server] = [await twoReplicas(store, WITH_KEYS), await mcpServer({ cacheScope: "public" })];
    await a.one("first", { url: server.url }, { scope: U2 });
    const sharing = a.as(await a.token("s", U1, undefined, "scope"));
    await sharing.one("s", { url: server.url });
    await sharing.report("s", {
      servers: [{ name: "crm", url: server.url }],
      observations: [{ name: "crm", sign: "changed" }],
    });
    server.refuse = () => 401;
    await sharing.one("s", { url: server.url, refresh: true });
    expect(await b.one("other", { url: server.url }, { scope: U2 })).toMatchObject({ source: "public" });
  });

  test("tenants share no session, content, budget, backoff, invalidation or stats", async () => {
    const [{ a, b }, server] = [
      await twoReplicas(store, { ...WITH_KEYS, TOOL_STORE_MAX_SESSIONS: "1" }),
      await mcpServer({ cacheScope: "public" }),
    ];
    const [globex, { url }] = [b.as(KEYS.other), server];
    await a.one("s", { url });
    await expect(globex.inspect("s")).rejects.toMatchObject({ status: 404 });
    server.tools = ["beta", "alpha"];
    expect(await globex.one("s", { url })).toMatchObject({
      status: "listed",
      reason: "first_seen",
      tools: ["beta", "alpha"],
    });
    await globex.one("evicts-s", { url });
    await globex.invalidate({ all: true });
    await globex.forget("s");
    expect(await a.one("s", { url })).toMatchObject({ source: "session", tools: ["alpha", "beta"] });

    const fresh = await mcpServer({ refuse: () => 500 });
    await globex.one("t", { url: fresh.url });
    fresh.refuse = undefined;
    expect((await a.one("t", { url: fresh.url })).status).toBe("listed");
    const sawFailure = async (replica) => (await replica.call("GET", "/v1/stats")).text.includes("unavailable");
    expect([await sawFailure(globex), await sawFailure(a)]).toEqual([true, false]);
  });
});

test("a commit that reaches Redis late, after the speaker changed, changes nothing", async () => {
  const [wire, { b, replica }, server] = [
    await relay(process.env.TEST_REDIS_URL),
    await twoReplicas(),
    await personal(),
  ];
  const a = await replica({ REDIS_URL: wire.url });
  wire.freeze(COMMIT);
  expect((await as(a, "s", server.url, "u1")).tools).toEqual(["for-u1"]);
  expect(wire.isFrozen()).toBe(true);
  await as(b, "s", server.url, "u2");
  wire.heal();
  await until(() => a.inspect("s"));
  expect(await as(b, "s", server.url, "u2")).toMatchObject({ status: "reused", tools: ["for-u2"] });
});
