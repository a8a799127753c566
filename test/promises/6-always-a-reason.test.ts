import { describe, expect, test } from "vitest";
import { DROP_REASONS } from "../../core/api/codes.ts";
import { bearer, U2 } from "../support/api.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { STORES, twoReplicas, world } from "../support/world.ts";

/** For each reason: what brings it about, giving the next plan's changes to the server and to the request. */
const CAUSES = {
  no_scope: () => [{}, { scope: null }],
  scope_changed: () => [{}, { scope: U2 }],
  server_removed: () => [{}, { servers: [] }],
  server_changed: () => [{ allowedTools: ["alpha"] }],
  not_configured: () => [{ disabled: true }],
  url_changed: ({ url }) => [{ connectUrl: `${url}?via=proxy` }],
  invalidated: ({ a }) => a.invalidate({ session: "s" }),
  refresh_requested: () => [{ refresh: true }],
  credential_echoed: ({ upstream }) => {
    upstream.instructions = undefined;
  },
  server_ttl: ({ setTime, expiresAt }) => setTime(expiresAt),
  expired: ({ setTime, expiresAt }) => setTime(expiresAt),
  refused: async ({ setTime, expiresAt, upstream }) => {
    await setTime(expiresAt);
    upstream.refuse = () => 403;
    return [{ staleIfErrorMs: 5000 }];
  },
  evicted: async ({ b }) =>
    void (await b.one(
      "other",
      await mcpServer({ tools: [tool("big", { title: "x".repeat(600) })] }).then(({ url }) => ({ url })),
    )),
};

describe.each(STORES)("on %s", (store) => {
  test.each(DROP_REASONS)("%s is in the reply, the log and the metric, once", async (reason) => {
    const replicas = await twoReplicas(store, { TOOL_STORE_MAX_BYTES: "1000" });
    const { a, b, logs } = replicas;
    const instructions = reason === "credential_echoed" ? "You are Canary7f3a9c1e5b." : undefined;
    const upstream = await mcpServer({ ttlMs: reason === "expired" ? 900_000 : 60_000, instructions });
    const [{ url }, headers] = [upstream, bearer("Canary7f3a9c1e5b")];
    const { expiresAt } = await a.one("s", { url, headers });
    const [server, request] = (await CAUSES[reason]({ ...replicas, url, expiresAt, upstream })) || [];
    const plan = (replica, more) =>
      replica.plan("s", { servers: [{ name: "crm", url, headers, ...server, ...more }], ...request });

    const reply = await plan(b);
    expect(reply.dropped).toEqual([{ name: "crm", reason }]);
    const whyListed = { server_removed: undefined, not_configured: undefined, refused: "server_ttl" };
    expect(reply.servers[0]?.reason).toBe(reason in whyListed ? whyListed[reason] : reason);
    expect((await plan(a, { refresh: false })).dropped).toEqual([]);
    expect(logs.flatMap(({ dropped = [] }) => dropped)).toEqual(reply.dropped);
    const series = `drops_total{reason="${reason}"}`;
    expect([await a.metric(series), await b.metric(series)]).toEqual([0, 1]);
  });

  test("a failure and a withheld tool have one code in the reply, the log and the metrics", async () => {
    const [{ a, logs }, good, bad] = [await world(store), await mcpServer(), await mcpServer({ refuse: () => 403 })];
    const servers = [
      { name: "good", url: good.url, deniedTools: ["alpha"], askTools: ["beta"] },
      { name: "bad", url: bad.url },
    ];
    const plan = await a.plan("s", { servers, unattended: true });
    const warnings = [
      { code: "ask_unattended", tool: "beta" },
      { code: "tool_denied", tool: "alpha" },
    ];
    expect(Object.values(plan.listings)).toMatchObject([{ tools: [], warnings }]);
    expect(plan.servers[1]).toMatchObject({ reason: "first_seen", error: { code: "forbidden" } });
    expect(logs).toMatchObject([{ warnings, servers: [{}, { reason: "first_seen", error: "forbidden" }] }]);
    for (const series of [
      'listing_warnings_total{code="tool_denied"}',
      'listing_warnings_total{code="ask_unattended"}',
      'plan_errors_total{code="forbidden"}',
    ]) {
      expect(await a.metric(series), series).toBe(1);
    }
    expect(await a.metric('plan_reasons_total{reason="first_seen"}')).toBe(2);
  });
});
