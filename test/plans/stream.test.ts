import { describe, expect, test } from "vitest";
import { ToolStoreClient } from "../../client/index.ts";
import { checkSchema, U1, U2 } from "../support/api.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { STORES, twoReplicas, world } from "../support/world.ts";

const FILES = { name: "files", url: "stdio:x" };
const statuses = ({ servers }) => servers.map(({ name, status }) => `${name} ${status}`);

/** `next(test)` gives the next line that passes. Each is checked against openapi.yaml. */
function stream({ url }, request) {
  const lines = new ToolStoreClient({ url }).streamPlan("s", { scope: U1, ...request });
  return async (passes = () => true) => {
    for (;;) {
      const { value } = await lines.next();
      if (value) checkSchema({ $ref: "#/components/schemas/PlanUpdate" }, value);
      if (!value || passes(value)) return value;
    }
  };
}
const hasServers = ({ servers }) => servers.length > 0;

describe.each(STORES)("on %s", (store) => {
  test("what is ready comes at once, then each server as it ends, and the turn is one plan", async () => {
    const [{ a, logs }, warm, quick, slow] = [
      await world(store),
      await mcpServer({ tools: ["w"] }),
      await mcpServer({ tools: ["q"] }),
      await mcpServer({ tools: ["w"] }),
    ];
    await a.one("s", { name: "warm", url: warm.url });
    const held = [quick.hold(), slow.hold()];
    const servers = [...Object.entries({ slow, quick, warm }).map(([name, { url }]) => ({ name, url })), FILES];
    const next = stream(a, { servers });

    const first = await next();
    expect([statuses(first), first.pending]).toEqual([
      ["warm reused", "files relist"],
      ["slow", "quick"].map((name) => ({ name, reason: "first_seen", queued: false })),
    ]);
    const listings = [{ name: "files", listing: { tools: [] } }];
    expect(statuses(await a.upload("s", { servers, ticket: first.ticket, listings }))).toEqual(["files listed"]);
    expect(await next()).toMatchObject({ servers: [], pending: [{}, {}] });

    held[0].release();
    const second = await next(hasServers);
    expect([statuses(second), Object.keys(second.listings)]).toEqual([["quick listed"], [second.servers[0].digest]]);
    held[1].release();
    // Its content is the same as the warm server's, and is not sent twice.
    const last = await next(hasServers);
    expect([last.servers[0].digest, last.listings, last.pending]).toEqual([first.servers[0].digest, {}, []]);
    expect(await next()).toBeUndefined();
    expect(logs.filter(({ msg }) => msg === "plan").map(({ servers }) => servers.length)).toEqual([1, 4]);
  });

  test("the deadline ends the stream, and the listing goes on", async () => {
    const [{ a, idle }, server] = [await world(store), await mcpServer()];
    const held = server.hold();
    const last = await stream(a, { servers: [{ name: "crm", url: server.url }], deadlineMs: 300 })(hasServers);
    expect(last).toMatchObject({ servers: [{ status: "unavailable", error: { code: "timeout" } }], pending: [] });
    held.release();
    await idle();
    expect((await a.one("s", { url: server.url })).status).toBe("reused");
  });

  test("a reported time-out names the server as hung, for any speaker, until it changes or is invalidated", async () => {
    const [{ a }, server] = [await world(store), await mcpServer({ refuse: () => new Promise(() => {}) })];
    const crm = { name: "crm", url: server.url };
    const first = (more, scope = U1) => stream(a, { servers: [{ ...crm, ...more }], scope, deadlineMs: 300 })();
    const { hung, called, ticket } = await first();
    expect([hung, called]).toEqual([[], undefined]);
    await a.report("s", { servers: [crm], ticket, observations: [{ name: "crm", error: "timeout", called: true }] });
    expect(await first({}, U2)).toMatchObject({ hung: ["crm"], called: ["crm"] });
    for (const more of [{ refresh: true }, { allowedTools: [] }]) expect((await first(more)).hung).toEqual([]);
    expect((await first()).hung).toEqual(["crm"]);
    await a.invalidate({ url: server.url });
    expect((await first()).hung).toEqual([]);
  });
});

test("a listing that waits for a slot is told as queued, with the time that it took before", async () => {
  const [{ a }, server] = [
    await world("redis", { TOOL_STORE_MAX_LISTINGS: "1" }),
    await mcpServer({ ttlMs: 0, delayMs: 50 }),
  ];
  await a.one("earlier", { url: server.url });
  const held = server.hold();
  const blocking = a.one("other", { url: server.url });
  await held.arrived;
  const next = stream(a, { servers: [{ name: "crm", url: server.url }] });
  expect((await next(({ pending }) => pending[0].queued)).pending[0].expectedMs).toBeGreaterThanOrEqual(50);
  held.release();
  expect(statuses(await next(hasServers))).toEqual(["crm listed"]);
  await blocking;
});

test("a plan whose caller has gone is still finished and logged", async () => {
  const [{ a, logs }, server, control] = [await world(), await mcpServer(), new AbortController()];
  const held = server.hold();
  const request = { scope: U1, servers: [{ name: "crm", url: server.url }] };
  const lines = new ToolStoreClient({ url: a.url }).streamPlan("s", request, { signal: control.signal });
  await lines.next();
  control.abort("gone");
  await expect(lines.next()).rejects.toBe("gone");
  held.release();
  expect(await until(() => logs.find(({ msg }) => msg === "plan"))).toMatchObject({ servers: [{ status: "listed" }] });
});

test.each([
  [["url"], { url: "stdio:y" }, {}],
  [["policy", "headers"], { deniedTools: ["rm"], headers: { "X-Set": "a" } }, {}],
  [["capabilities"], {}, { clientCapabilities: { roots: {} } }],
])("server_changed names %j", async (changedParts, server, request) => {
  const { a, b } = await twoReplicas();
  const { ticket } = await a.one("s", FILES);
  await a.upload("s", { servers: [FILES], ticket, listings: [{ name: "files", listing: { tools: [] } }] });
  expect(await b.one("s", { ...FILES, ...server }, request)).toMatchObject({ reason: "server_changed", changedParts });
});
