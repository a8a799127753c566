import { setTimeout as pause } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { ToolStoreClient } from "../../client/index.ts";
import { U1 } from "../support/api.ts";
import { atEnd } from "../support/cleanup.ts";
import { directTurn, KINDS, ourTurn, requestsFor, turnOver } from "../support/counted-turns.ts";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { runner } from "../support/runner.ts";
import { twoReplicas, world } from "../support/world.ts";

const calls = () => true;

describe.each(Object.entries(KINDS))("%s", (_, start) => {
  test.each([false, true])("gets no more requests than it would directly, with optimistic %s", async (optimistic) => {
    const [{ a, idle }, server] = [await world(), await start()];
    const caller = runner(a.url);
    const direct = await requestsFor(server, () => directTurn(server, calls));
    const ours = (sessionId, scope = U1) =>
      requestsFor(server, () => ourTurn(caller, server, { sessionId, scope, optimistic }, calls), idle);
    // The service meets the server for the first time.
    const first = await ours("earlier");
    expect(first.filter((method) => method === "tools/list")).toHaveLength(1);
    for (let turn = 0; turn < 3; turn++) expect((await ours("s")).length).toBeLessThanOrEqual(direct.length);
    expect((await ours("a new speaker's", { speaker: "new" })).length).toBeLessThanOrEqual(direct.length);
  });

  test("an optimistic listing that was left to the runner warms its speaker's other sessions", async () => {
    const [{ a }, server] = [await world(), await start()];
    const caller = runner(a.url);
    await ourTurn(caller, server, { sessionId: "earlier", scope: { speaker: "other" } }, calls);
    await ourTurn(caller, server, { sessionId: "first", optimistic: true }, calls);
    const next = await caller.open({ crm: { url: server.url } }, { sessionId: "next", optimistic: true });
    expect(next.report).toMatchObject([{ status: "ready", warm: true }]);
  });

  test("a check that was left to the runner outlasts its client, so the next turn has the new tools", async () => {
    const [{ a }, server] = [await world("redis", { TOOL_STORE_MAX_AGE_MS: "1" }), await start()];
    const [caller, options] = [runner(a.url), { optimistic: true }];
    await ourTurn(caller, server, options, calls);
    server.tools = ["alpha", "gamma"];
    const held = server.hold();
    const turn = await caller.open({ crm: { url: server.url } }, options);
    await turnOver(turn.transport("crm"), server, () => held.arrived.then(() => false));
    held.release();
    await turn.close();
    const next = await caller.open({ crm: { url: server.url } }, options);
    expect(next.tools.map(({ name }) => name)).toEqual(["alpha", "gamma"]);
  });
});

/** A replica with room for one listing, which is taken. */
async function full() {
  const [all, hog] = [await twoReplicas("redis", { TOOL_STORE_MAX_LISTINGS: "1" }), await mcpServer()];
  const held = hog.hold();
  const hogging = all.a.one("hog", { url: hog.url });
  await held.arrived;
  const queued = () => until(async () => (await all.a.metric('preflights_in_flight{state="queued"}')) === 1);
  const free = async () => {
    held.release();
    await hogging;
    await all.idle();
  };
  return { ...all, queued, free };
}

test("a turn that ends in the middle of a handshake leaves no session open at the server", async () => {
  const [{ a, idle }, server] = [await world(), await legacyServer()];
  const open = (preconnect) => runner(a.url).open({ crm: { url: server.url } }, { preconnect });
  await (await open(false)).close();
  await requestsFor(server, idle);
  const turn = await open(true);
  const closed = new Promise((resolve) => {
    // The server is slow to answer, and the turn ends meanwhile.
    server.refuse = ({ method }) => method === "initialize" && pause(200, resolve(turn.close()));
  });
  const seen = await requestsFor(server, () => closed);
  expect([seen[0], seen.at(-1)]).toEqual(["initialize", "DELETE"]);
});

test("a listing that stands in the queue is made by the runner alone, in the era that the service knows", async () => {
  const [{ a, b, free }, server] = [await full(), await legacyServer()];
  await b.one("earlier", { url: server.url }, { clientCapabilities: {} });
  const seen = await requestsFor(server, async () => {
    const turn = await runner(a.url).open({ crm: { url: server.url } }, { preconnect: false });
    expect(turn.report).toMatchObject([{ status: "ready" }]);
    await turn.close();
    await free();
  });
  expect(seen.filter((method) => /\/|initialize$/.test(method))).toEqual([
    "initialize",
    "notifications/initialized",
    "tools/list",
  ]);
});

test.each(["its deadline has passed", "its caller has hung up"])("a queued listing is dropped once %s", async (why) => {
  const [{ a, queued, free }, server] = [await full(), await mcpServer()];
  const [control, isLate] = [new AbortController(), why.includes("deadline")];
  const request = { scope: U1, servers: [{ name: "crm", url: server.url }], deadlineMs: isLate ? 1000 : 60_000 };
  const plan = new ToolStoreClient({ url: a.url }).plan("s", request, { signal: control.signal }).catch(() => {});
  await queued();
  if (!isLate) control.abort();
  await plan;
  // By its answer to a later request, the service has seen that connection close.
  await a.stats();
  await free();
  expect(server.requests).toEqual([]);
});

test("so is the listing of a plan whose deadline passed before it was admitted", async () => {
  const [{ a, idle }, hog, server] = [await world(), await mcpServer(), await mcpServer()];
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  atEnd(() => vi.useRealTimers());
  await a.plan("crowd", { servers: Array.from({ length: 16 }, (_, i) => ({ name: `s${i}`, url: hog.url })) });
  expect((await a.one("s", { url: server.url }, { deadlineMs: 200 })).error.code).toBe("overloaded");
  vi.advanceTimersByTime(1000);
  await idle();
  expect(server.requests).toEqual([]);
});
