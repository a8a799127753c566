import { describe, expect, test } from "vitest";
import { bearer, U2 } from "../support/api.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { STORES, twoReplicas } from "../support/world.ts";

describe.each(STORES)("on %s", (store) => {
  const failing = async (refuse) => {
    const [replicas, server] = [await twoReplicas(store), await mcpServer({ refuse })];
    const start = Date.now() + 60_000;
    await replicas.setTime(start);
    const asks = async (plan) => {
      const before = server.requests.length;
      await plan();
      return server.requests.length > before;
    };
    return { ...replicas, server, url: server.url, start, asks };
  };

  test("a failure is remembered by all replicas and the scope's sessions, for longer each time", async () => {
    const { a, b, server, url, start, setTime, asks } = await failing(() => 500);
    const { error } = await a.one("s", { url });
    expect(error).toMatchObject({
      code: "http_error",
      httpStatus: 500,
      retryAfterMs: expect.toSatisfy((ms) => ms >= 1600 && ms <= 2000),
    });
    await setTime(start + error.retryAfterMs - 1);
    expect((await b.one("other", { url })).error).toEqual({ ...error, retryAfterMs: 1 });
    expect(await asks(() => b.one("s", { url }))).toBe(false);
    expect(await asks(() => b.one("u2", { url }, { scope: U2 }))).toBe(true);
    await setTime(start + error.retryAfterMs);
    expect((await b.one("s", { url })).error.retryAfterMs).toBeGreaterThanOrEqual(3200);

    server.refuse = undefined;
    expect((await a.one("s", { url, refresh: true })).status).toBe("listed");
    expect((await b.one("other", { url })).status).toBe("listed");
  });

  test.each([
    ["7", 7000],
    ["86400", 300_000],
    ["Fri, 01 Jan 2100 00:00:00 GMT", 300_000],
  ])("Retry-After: %s is followed", async (wait, retryAfterMs) => {
    const { a, b, url } = await failing(() => ({ status: 429, headers: { "retry-after": wait } }));
    for (const replica of [a, b])
      expect((await replica.one("s", { url })).error).toMatchObject({ code: "rate_limited", retryAfterMs });
  });

  test.each([401, 403])("a %i is remembered for that credential only", async (status) => {
    const { a, b, url, asks } = await failing(({ headers }) => headers.authorization === "Bearer old" && status);
    await a.one("s", { url, headers: bearer("old") });
    expect(await asks(() => b.one("s", { url, headers: { ...bearer("old"), traceparent: "new" } }))).toBe(false);
    expect((await b.one("s", { url, headers: bearer("new") })).status).toBe("listed");
  });

  test.each([{ session: "s" }, { session: "s", server: "crm" }, { scope: { speaker: "u1" } }, { all: true }])(
    "invalidating %j clears it",
    async (target) => {
      const { a, b, url, asks } = await failing(() => 500);
      await a.one("s", { url });
      await b.invalidate(target);
      expect(await asks(() => a.one("s", { url }))).toBe(true);
    },
  );
});
