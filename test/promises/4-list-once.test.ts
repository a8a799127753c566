import { setTimeout as pause } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { api, bearer, U1, U2 } from "../support/api.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { gate, until } from "../support/net.ts";
import { serviceProcess } from "../support/processes.ts";
import { queued, STORES, twoReplicas, world } from "../support/world.ts";

describe.each(STORES)("on %s", (store) => {
  test.each([
    ["one session", { ttlMs: 0 }, {}, () => ["s", U1]],
    ["share: scope", { ttlMs: 0 }, { share: "scope" }, (i) => [`s${i}`, U1]],
    ["a server last seen as public", { ttlMs: 0, cacheScope: "public" }, {}, (i) => [`s${i}`, { speaker: `u${i}` }]],
  ])("plans of %s on two replicas cause one listing, whatever its TTL", async (_, hints, more, who) => {
    const [{ a, b }, server] = [await twoReplicas(store), await mcpServer(hints)];
    const plan = (replica, i) => replica.one(who(i)[0], { url: server.url, ...more }, { scope: who(i)[1] });
    await a.one("earlier", { url: server.url, ...more });
    const held = server.hold();
    const plans = [plan(a, 0)];
    await held.arrived;
    for (const [i, replica] of [a, b, a, b, b].entries())
      plans.push((await queued(replica, () => plan(replica, i + 1))).reply);
    held.release();
    expect((await Promise.all(plans)).map(({ status, tools }) => [status, tools])).toEqual(
      Array(6).fill(["listed", ["alpha", "beta"]]),
    );
    expect(server.listings).toBe(2);
  });

  test("a stampede causes one listing of each server, and one drop", async () => {
    const [{ a, b }, server] = [await twoReplicas(store), await mcpServer()];
    const servers = ["x", "y", "z"].map((name) => ({ name, url: server.url }));
    const stampede = (scope) =>
      Promise.all(Array.from({ length: 40 }, (_, i) => (i % 2 ? a : b).plan("s", { scope, servers })));
    await stampede(U1);
    expect((await stampede(U2)).flatMap(({ dropped }) => dropped)).toHaveLength(3);
    expect(server.listings).toBe(6);
  });

  test.each([
    ["a refresh", "s", { refresh: true }, U1],
    ["no scope", "s", {}, null],
    ["another session, where nothing is known to be shared", "other", {}, U1],
  ])("a plan with %s does not wait", async (_, session, more, scope) => {
    const [{ a, b }, server] = [await twoReplicas(store), await mcpServer()];
    const held = server.hold();
    const slow = a.one("s", { url: server.url });
    await held.arrived;
    expect((await b.one(session, { url: server.url, ...more }, { scope })).status).toBe("listed");
    held.release();
    await slow;
  });

  test("after a 401 on another credential, those who waited list once for themselves", async () => {
    const [{ a, b }, refusal] = [await twoReplicas(store), gate()];
    const server = await mcpServer({
      refuse: ({ headers }) => headers.authorization === "Bearer old" && refusal.opened,
    });
    const plan = (replica, token) => replica.one("s", { url: server.url, headers: bearer(token) });
    const plans = [plan(a, "old")];
    await until(() => server.requests.length === 1);
    for (const [replica, token] of [
      [b, "old"],
      [a, "new"],
      [b, "new"],
    ])
      plans.push((await queued(replica, () => plan(replica, token))).reply);
    refusal.open(401);
    expect((await Promise.all(plans)).map(({ status, error }) => error?.code ?? status)).toEqual([
      "auth_required",
      "auth_required",
      "listed",
      "listed",
    ]);
    expect([
      server.listings,
      server.requests.filter(({ headers }) => headers.authorization === "Bearer old").length,
    ]).toEqual([1, 1]);
  });
});

test("a slow listing renews its lease, so that a plan that waits for it does not take over", async () => {
  const [{ a, b }, server] = [await twoReplicas(), await mcpServer()];
  const held = server.hold();
  const slow = a.one("s", { url: server.url });
  await held.arrived;
  expect((await b.one("s", { url: server.url }, { deadlineMs: 1500 })).error.code).toBe("timeout");
  held.release();
  await slow;
  expect(server.listings).toBe(1);
});

test("a dead replica's lease costs a plan with a 2 s deadline no tools, and its server gets no blame", async () => {
  const [{ b, settings, idle }, server] = [await twoReplicas(), await mcpServer({ ttlMs: 0 })];
  const doomed = await serviceProcess(settings);
  const held = server.hold();
  const lost = api(doomed.url)
    .one("s", { url: server.url })
    .catch(() => {});
  await held.arrived;
  await doomed.kill().then(() => lost);
  for (const _ of [1, 2]) expect((await b.one("s", { url: server.url }, { deadlineMs: 2000 })).tools).toHaveLength(2);
  await idle();
  expect([(await b.inspect("s")).failures, (await b.stats()).servers[0].errors]).toEqual([[], {}]);
});

test("a deadline that was spent on a dead replica's lease is our overload, and no time-out of the server's", async () => {
  const [{ b, settings }, server] = [await twoReplicas(), await mcpServer()];
  const doomed = await serviceProcess(settings);
  const [first] = [server.hold(), server.hold()];
  const lost = api(doomed.url)
    .one("s", { url: server.url })
    .catch(() => {});
  await first.arrived;
  await doomed.kill().then(() => lost);
  expect((await b.one("s", { url: server.url }, { deadlineMs: 2000 })).error.code).toBe("overloaded");
});

test("so is a deadline that passed while the plan's own replica was frozen", async () => {
  const [{ settings }, server] = [await world(), await mcpServer()];
  const frozen = await serviceProcess(settings);
  const held = server.hold();
  const planned = api(frozen.url).one("s", { url: server.url }, { deadlineMs: 1500 });
  await held.arrived;
  frozen.child.kill("SIGSTOP");
  await pause(2600);
  frozen.child.kill("SIGCONT");
  expect((await planned).error.code).toBe("overloaded");
});

test("when the listing replica is killed, a waiter takes over within 5 s", async () => {
  const [{ b, settings }, server] = [await twoReplicas(), await mcpServer()];
  const doomed = await serviceProcess(settings);
  const held = server.hold();
  const lost = api(doomed.url)
    .one("s", { url: server.url })
    .catch(() => "lost");
  await held.arrived;
  const waiter = await queued(b, () => b.one("s", { url: server.url }, { deadlineMs: 5000 }));
  await doomed.kill();
  expect([await lost, (await waiter.reply).status]).toEqual(["lost", "listed"]);
});
