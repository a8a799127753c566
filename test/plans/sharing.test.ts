import { describe, expect, test } from "vitest";
import { bearer, U1, U2 } from "../support/api.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { STORES, twoReplicas, world } from "../support/world.ts";

const CREDENTIAL = { headers: bearer("token-one") };

describe.each(STORES)("on %s", (store) => {
  test.each([
    ["never", "public", {}, undefined, undefined],
    ["never", "private", CREDENTIAL, undefined, undefined],
    ["auto", "public", {}, "public", "public"],
    ["auto", "public", { headers: { traceparent: "00-a-b-01" } }, "public", "public"],
    ["auto", "public", CREDENTIAL, "scope", undefined],
    ["auto", "private", {}, undefined, undefined],
    ["scope", "public", {}, "public", "public"],
    ["scope", "public", CREDENTIAL, "scope", undefined],
    ["scope", "private", CREDENTIAL, "scope", undefined],
  ])("share %s, %s, %j: the same scope gets %s, another %s", async (share, cacheScope, more, same, other) => {
    const [{ a, b }, { url }] = [await twoReplicas(store), await mcpServer({ cacheScope })];
    const server = { url, share, ...more };
    const first = await a.one("first", server);
    const second = await b.one("second", server, { scope: U1 });
    expect([second.source, (await b.one("third", server, { scope: U2 })).source]).toEqual([same, other]);
    if (same) expect(second.expiresAt).toBe(first.expiresAt);
    expect((await a.one("second", server)).source).toBe("session");
  });

  test.each([
    ["the lister's consent", "public", { share: "never" }, {}],
    ["the asker's consent", "public", {}, { share: "never" }],
    ["the lister's share: scope", "private", {}, { share: "scope" }],
    ["the asker's share: scope", "private", { share: "scope" }, {}],
    ["a credential on both", "public", {}, CREDENTIAL],
    ["a credential on neither", "private", { share: "scope", ...CREDENTIAL }, { share: "scope" }],
    ["the same key", "public", {}, { allowedTools: ["alpha"] }],
    ["a plan that does not ask for a refresh", "public", {}, { refresh: true }],
  ])("sharing needs %s", async (_, cacheScope, lister, asker) => {
    const [{ a, b }, { url }] = [await twoReplicas(store), await mcpServer({ cacheScope })];
    await a.one("first", { url, ...lister });
    expect((await b.one("second", { url, ...asker })).status).toBe("listed");
  });

  test("a session never goes back to a shared listing older than its own", async () => {
    const [{ a }, server] = [await world(store), await mcpServer({ cacheScope: "public" })];
    await a.one("s", { url: server.url });
    Object.assign(server, { cacheScope: "private", ttlMs: 0, tools: ["new"] });
    await a.one("s", { url: server.url, refresh: true });
    expect((await a.one("s", { url: server.url })).tools).toEqual(["new"]);
  });
});
