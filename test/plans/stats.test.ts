import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ToolStoreClient } from "../../client/index.ts";
import { causesPage } from "../../scripts/causes-page.ts";
import { U1, U2 } from "../support/api.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { relay, until } from "../support/net.ts";
import { cli } from "../support/processes.ts";
import { ROOT } from "../support/programs.ts";
import { KEYS, STORES, twoReplicas, WITH_KEYS, world } from "../support/world.ts";

const HOUR_MS = 3_600_000;
const FILES = { name: "files", url: "stdio:x" };
const total = ({ minutes }, field) => minutes.reduce((sum, minute) => sum + minute[field], 0);
const rowOf = ({ servers }, name) => servers.find((row) => row.name === name);
// Whether a server is slow depends on the machine.
const codesOf = ({ servers }) =>
  servers.map(({ name, advice }) => [name, ...advice.map(({ code }) => code)].join(" ").replace(" slow", ""));

describe.each(STORES)("on %s", (store) => {
  test("each server has a row over both replicas, worst first, with advice from what was seen", async () => {
    const { a, b, idle } = await twoReplicas(store);
    const [well, zero, broken] = [
      await mcpServer(),
      await mcpServer({ ttlMs: 0 }),
      await mcpServer({ refuse: () => 503 }),
    ];
    for (let turn = 0; turn < 6; turn++) {
      const servers = [
        { name: "well", url: well.url },
        { name: "zero", url: zero.url },
        { name: "hidden", url: zero.url, optimistic: true },
        { name: "broken", url: broken.url },
        { name: "moving", url: well.url, headers: { "x-turn": `${turn}` } },
        FILES,
      ];
      await [a, b][turn % 2].plan("s", { servers });
      await idle();
    }
    await b.stats();
    const stats = await a.stats();
    expect(codesOf(stats).sort()).toEqual([
      "broken http_error",
      "files not_uploaded",
      "hidden",
      "moving server_changed",
      "well",
      "zero never_changes",
    ]);
    expect([stats.servers[0].name, stats.servers.slice(-2).map(({ waited }) => waited)]).toEqual(["broken", [1, 1]]);
    expect(rowOf(stats, "zero")).toMatchObject({
      statuses: { listed: 6 },
      reasons: { first_seen: 1, server_ttl: 5 },
      unchanged: 5,
      listMs: { p50: expect.any(Number), p95: expect.any(Number) },
      advice: [
        {
          message: expect.stringContaining("Relisted 5 times and never changed. Either give the runner `--optimistic`"),
        },
      ],
    });
    expect(rowOf(stats, "hidden")).toMatchObject({ statuses: { listed: 1, stale: 5 }, unchanged: 5 });
    expect(rowOf(stats, "moving").advice[0].message).toContain("Its key changed on 5 of 6 turns, in its headers.");
    expect(rowOf(stats, "broken").errors).toEqual({ http_error: 6 });
    expect([total(stats, "turns"), total(stats, "waited")]).toEqual([6, 6]);
  });

  test("a day and a week have coarser buckets, tell since when, and forget what is older", async () => {
    const [{ a, setTime }, server] = [await world(store), await mcpServer()];
    const start = Math.ceil(Date.now() / (6 * HOUR_MS)) * 6 * HOUR_MS + 60_000;
    for (const hours of [0, 60, 120, 150, 156, 174]) {
      await setTime(start + hours * HOUR_MS);
      if (hours === 150) server.refuse = () => 503;
      for (const id of ["x", "y", "z"]) await a.one(id, { url: server.url });
      await a.stats();
    }
    const [hour, day, week] = [await a.stats(), await a.stats(24), await a.stats(168)];
    expect([hour, day, week].map((stats) => [stats.minutes.length, stats.bucketMs, total(stats, "turns")])).toEqual([
      [60, 60_000, 3],
      [24, HOUR_MS, 6],
      [28, 6 * HOUR_MS, 15],
    ]);
    expect(week.servers[0].advice[0]).toMatchObject({ code: "http_error", since: start - 60_000 + 150 * HOUR_MS });
    expect(week.minutes.at(-1)).toMatchObject({ statuses: { unavailable: 3 }, reasons: { first_seen: 3 } });
    expect([day.servers[0].advice[0].since, Math.round((week.countedSince - start) / 60_000) + 0]).toEqual([
      undefined,
      0,
    ]);
  });

  test("beyond 50 names the rest add up in one row, and any name is kept as it is", async () => {
    const { a, b } = await twoReplicas(store);
    const odd = ["__proto__", "#names", "a b", "(others)", "\ud800", "x".repeat(256)];
    const named = (names) => ({ servers: names.map((name) => ({ ...FILES, name })) });
    for (const _ of [1, 2]) await a.plan("s", named(odd));
    await a.stats();
    await b.plan("t", named(Array.from({ length: 128 }, (_, i) => `n${i}`)));
    const { servers } = await b.stats();
    expect(servers.filter(({ others }) => !others).map(({ name }) => name)).toEqual(expect.arrayContaining(odd));
    expect([servers.length, servers.at(-1)]).toMatchObject([
      51,
      { others: true, statuses: { relist: 84 }, advice: [] },
    ]);
  });

  test("a server in trouble has its row, though 128 busier names came first", async () => {
    const [{ a }, broken] = [await world(store), await mcpServer({ refuse: () => 503 })];
    const crowd = Array.from({ length: 128 }, (_, i) => ({ ...FILES, name: `n${i}`, disabled: true }));
    for (let turn = 0; turn < 5; turn++) await a.plan("s", { servers: crowd });
    for (let turn = 0; turn < 3; turn++) await a.one("t", { url: broken.url });
    expect((await a.stats()).servers[0]).toMatchObject({ name: "crm", errors: { http_error: 3 } });
  });

  test("a wait's length is the plan's or the runner's, but no check beside a turn, and warming is no turn", async () => {
    const [{ a, setTime }, { url }] = [await world(store), await mcpServer({ delayMs: 50 })];
    const start = Math.ceil(Date.now() / 60_000) * 60_000 + 30_000;
    const servers = [{ ...FILES, optimistic: true }];
    const byRunner = async (id, listMs, more) => {
      const { ticket } = await a.plan(id, { servers, scope: { speaker: id }, ...more });
      const again = { servers, scope: { speaker: id }, ticket };
      await a.upload(id, { ...again, listings: [{ name: "files", listing: { tools: [] }, ttlMs: 0 }] });
      await a.report(id, { ...again, observations: [{ name: "files", listMs }] });
    };
    const turns = [
      () => a.one("s", { url }),
      () => byRunner("r", 2560),
      () => byRunner("r", 9000),
      () => byRunner("w", 9000, { warming: true }),
    ];
    for (const [i, turn] of turns.entries())
      await setTime(start + i * 60_000)
        .then(turn)
        .then(() => a.stats());
    const minutes = (await a.stats()).minutes.slice(-4);
    expect(minutes.map(({ turns: all, waited, waitMs }) => [all, waited, waitMs?.p50])).toEqual([
      [1, 1, expect.toSatisfy((ms) => ms >= 90)],
      [1, 1, 2600],
      [1, 0, undefined],
      [0, 0, undefined],
    ]);
  });

  test("a runner's times and failures count, but a time-out that the plan had too counts once", async () => {
    const [{ a }, server] = [await world(store), await mcpServer()];
    const servers = [FILES, { ...FILES, name: "git" }, { name: "crm", url: server.url }];
    const held = server.hold();
    const { ticket } = await a.plan("s", { servers, deadlineMs: 300 });
    const observations = [
      { name: "files", listMs: 2560 },
      { name: "git", error: "timeout" },
      { name: "crm", error: "timeout" },
    ];
    await a.report("s", { servers, ticket, observations });
    const stats = await a.stats();
    held.release();
    expect(["git", "crm"].map((name) => rowOf(stats, name).errors)).toEqual([{ timeout: 1 }, { timeout: 1 }]);
    expect(rowOf(stats, "files")).toMatchObject({ listMs: { p50: 2600, p95: 2600 }, advice: [{ code: "slow" }] });
  });

  test("a look-up tells of a time-out, a missing upload, a shared listing's own time and repeated drops", async () => {
    const { a, setTime, idle } = await world(store);
    const [docs, zero, slow] = [
      await mcpServer({ cacheScope: "public" }),
      await mcpServer({ ttlMs: 0 }),
      await mcpServer(),
    ];
    const servers = [
      { name: "docs", url: docs.url },
      { name: "zero", url: zero.url },
    ];
    await a.plan("s", { servers, scope: U2 });
    const later = Date.now() + 60_000;
    await setTime(later);
    for (let turn = 0; turn < 13; turn++) await a.plan("s", { servers });
    const held = slow.hold();
    await a.plan("s", {
      servers: [servers[0], FILES, { name: "slow", url: slow.url }],
      partial: true,
      deadlineMs: 100,
    });

    const state = await until(() => a.inspect("s").then((found) => found.pending && found));
    expect(state.servers.find(({ name }) => name === "docs")).toMatchObject({
      takenAt: later,
      listedAt: expect.toSatisfy((at) => at < later),
    });
    expect(state.drops.map(({ reason, times }) => [reason, times])).toEqual([
      ["server_ttl", 12],
      ["scope_changed", undefined],
      ["scope_changed", undefined],
    ]);
    expect(state.pending).toEqual([
      { name: "files", reason: "first_seen", listBy: "runner", at: later },
      { name: "slow", reason: "first_seen", listBy: "service", at: later },
    ]);
    held.release();
    await until(async () => (await a.inspect("s")).pending.length === 1);
    await a.plan("s", { servers });
    await idle();
    expect((await a.inspect("s")).pending ?? []).toEqual([]);
  });

  test("a runner with no scope is told so, by a look-up and by the stats", async () => {
    const [{ a, idle }, { url }] = [await world(store), await mcpServer()];
    await a.one("had one", { url });
    for (const id of ["s", "s", "s", "had one"]) await a.one(id, { url }, { scope: null });
    await idle();
    await expect(a.inspect("s")).rejects.toMatchObject({
      status: 404,
      detail: expect.stringContaining("had no scope"),
    });
    await expect(a.inspect("t")).rejects.toMatchObject({ status: 404, detail: expect.stringContaining("it is new") });
    expect([(await a.inspect("had one")).noScope, codesOf(await a.stats())]).toEqual([true, ["crm no_scope"]]);
  });
});

test("a turn has waited after a time-out under staleIfErrorMs, but not for a server that backs off or is known to hang", async () => {
  const [{ a, idle }, server] = [await world("memory"), await mcpServer({ ttlMs: 0 })];
  const crm = { name: "crm", url: server.url, staleIfErrorMs: 60_000 };
  const waits = [];
  const note = async () => waits.push(await a.metric('turns_total{waited="true"}'));
  await a.one("s", crm).then(note);

  const held = server.hold();
  expect(await a.one("s", crm, { deadlineMs: 100 })).toMatchObject({ status: "stale", error: { code: "timeout" } });
  await note();
  const { ticket } = await a.plan("h", { servers: [{ ...crm, listBy: "runner" }] });
  await note();
  await a.report("h", { servers: [crm], ticket, observations: [{ name: "crm", error: "timeout" }] });
  held.release();
  for await (const { hung } of new ToolStoreClient({ url: a.url }).streamPlan("h", { scope: U1, servers: [crm] }))
    if (hung) expect(hung).toEqual(["crm"]);
  await idle().then(note);

  server.refuse = () => 503;
  await a.one("s", crm).then(note);
  await a.one("s", crm).then(note);
  expect([waits, total(await a.stats(), "waited")]).toEqual([[1, 2, 3, 3, 4, 4], 4]);
});

test.each(["cut", "freeze"])(
  "counts made while Redis is %s are kept, and one that arrives late counts once",
  async (fault) => {
    const [wire, { replica }, { url }] = [await relay(process.env.TEST_REDIS_URL), await world(), await mcpServer()];
    const a = await replica({ REDIS_URL: wire.url });
    if (fault === "freeze") wire.freeze(/"serial"/);
    for (let turn = 0; turn < 3; turn++) await a.one("s", { url });
    if (fault === "cut") wire.cut();
    await expect(a.stats()).rejects.toMatchObject({ code: "store_unavailable" });
    for (let turn = 0; turn < 7; turn++) await a.one("s", { url });
    wire.heal();
    const stats = await until(() => a.stats());
    expect((await a.inspect("s")).outageAt).toBeGreaterThan(Date.now() - 60_000);
    const outage = stats.servers[0].reasons.store_unavailable;
    expect([outage >= 7, stats.servers[0].statuses.listed]).toEqual([
      true,
      outage + Number(stats.servers[0].reasons.first_seen ?? 0),
    ]);
    expect(["turns", "withoutStore"].map((field) => total(stats, field))).toEqual([10, outage]);
  },
);

test("a session that began in an outage is told so on any replica, once Redis is back", async () => {
  const [wire, { replica, b }, { url }] = [
    await relay(process.env.TEST_REDIS_URL),
    await twoReplicas(),
    await mcpServer(),
  ];
  const a = await replica({ REDIS_URL: wire.url });
  wire.cut();
  await a.one("s", { url });
  wire.heal();
  await until(() => b.inspect("s").catch(({ detail }) => detail.includes("(store_unavailable)")));
  await expect(b.inspect("t")).rejects.toMatchObject({ detail: expect.stringContaining("it is new") });
});

test("a tenant sees only its own, and /metrics names only the servers that a setting does", async () => {
  const { a } = await world("redis", { ...WITH_KEYS, TOOL_STORE_METRIC_SERVERS: " crm, wiki ," });
  const { url } = await mcpServer();
  await a.plan("s", { servers: ["crm", "secret-project"].map((name) => ({ name, url })) });
  expect([(await a.stats()).tenant, await a.as(KEYS.other).stats()]).toMatchObject([
    "acme",
    { tenant: "globex", servers: [] },
  ]);
  const series = [
    'plans_total{server="crm",status="listed"}',
    'waits_total{server="wiki"}',
    'listing_duration_seconds_count{server="crm"}',
  ];
  expect(await Promise.all(series.map((name) => a.metric(`server_${name}`)))).toEqual([1, 0, 1]);
  expect((await a.call("GET", "/metrics")).text).not.toContain("secret-project");
});

test.each(["0", "169", "1.5", "-1", "day", ""])("hours=%s is refused by name", async (hours) => {
  const { body } = await (await world("memory")).a.call("GET", `/v1/stats?hours=${hours}`);
  expect(body).toMatchObject({ status: 400, path: "hours", detail: "hours must be a whole number from 1 to 168." });
});

test("inspect prints the servers and their advice, and for a session what it lacks", async () => {
  const [{ a }, { url }] = [await world("memory"), await mcpServer({ ttlMs: 0 })];
  const out = async (...args) => (await cli(["inspect", ...args], { TOOL_STORE_URL: a.url })).stdout;
  expect(await out()).toBe("No turn was planned in the last hour.\n");
  for (let turn = 0; turn < 4; turn++) await a.plan("s", { servers: [{ name: "c\u001brm", url }, FILES] });
  expect(await out("--hours", "24")).toMatch(
    /^4 of 4 turns \(100%\) .* last 24 hours\.\n\nSERVER +TURNS.*\nc\\u001brm +4 +4 +0 +\d+ ms.*\nfiles .*\n\nc\\u001brm \(never_changes\): .*`--optimistic`/,
  );
  expect(await out("s")).toMatch(/\(3 times\).*UNFINISHED.*\nfiles +runner.*files \(not_uploaded\): .*\(ttl_zero\)/s);
});

test("the manual's causes are up to date; if not, run `npm run docs`", () => {
  expect(readFileSync(join(ROOT, "docs/causes.md"), "utf8")).toBe(causesPage());
});
