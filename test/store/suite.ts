// The one suite that every store is held to.
import { expect, test } from "vitest";
import { hashSessionId } from "../../service/rules/keyed-request.ts";
import { HISTORY } from "../../service/store/store.ts";
import { TIERS } from "../../service/store/tallies.ts";
import { until } from "../support/net.ts";

const LIMITS = { maxAgeMs: 900_000, markLifeMs: 86_400_000, idleMs: 86_400_000, maxSessions: 1600, maxBytes: 1000 };
const CACHED = {
  name: 'é "x"',
  key: "k",
  endpointHash: "e",
  urlMarks: ["u"],
  digest: "d",
  begunAt: 1_798_000_000_000_001,
  checkedAt: 1_798_000_000_000_000,
  tookMs: 5,
  minTtlMs: 0,
  reason: "first_seen",
};
const S = hashSessionId("s");

const sessionOf = (generation) => ({
  generation,
  scopeHash: "scope",
  scopeMarks: ["m"],
  listings: [
    { ...CACHED, cacheScope: "public", confined: false, ttlMs: 0 },
    { ...CACHED, cacheScope: "private", confined: true, droppedAt: 7, wasReady: true },
  ],
  drops: [
    { name: "x", reason: "expired", at: 1 },
    { name: "y", reason: "server_changed", at: 1, changedParts: ["folder"] },
  ],
  failures: [{ name: "y", code: "timeout", at: 2 }],
});
const bytes = (fill, size = 400) => Buffer.alloc(size, fill);

/** `openPair(limits)` gives two handles on one new, empty store, as two replicas would have. */
export function storeSuite(openPair, { shards = 1 } = {}) {
  const open = async (limits) => {
    const [a, b] = await openPair({ ...LIMITS, ...limits });
    return { a: a.tenant("t"), b: b.tenant("t"), other: b.tenant("other") };
  };

  test("a session comes back whole, and changes only from its current revision", async () => {
    const { a, b } = await open();
    expect(await a.readSession(S, [], true)).toMatchObject({ session: undefined, revision: "" });
    expect(await a.swapSession(S, "", sessionOf("one"))).toEqual({ evicted: [] });
    const { session, revision } = await b.readSession(S, [], true);
    expect(session).toEqual(sessionOf("one"));
    expect(await b.swapSession(S, "", sessionOf("late"))).toBe("conflict");
    const race = await Promise.all([a, b].map((store) => store.swapSession(S, revision, sessionOf("two"))));
    expect(race.filter((result) => result === "conflict")).toHaveLength(1);
    await a.swapSession(S, (await a.readSession(S, [], false)).revision, undefined);
    expect([(await b.readSession(S, [], true)).session, await b.swapSession(S, revision, session)]).toEqual([
      undefined,
      "conflict",
    ]);
  });

  test("stamps never repeat or go back", async () => {
    const { a } = await open();
    const stamps = (await Promise.all(Array.from({ length: 200 }, () => a.readSession(S, [], true)))).map(
      ({ now }) => now,
    );
    expect(new Set(stamps).size).toBe(200);
    expect((await a.readSession(S, [], true)).now).toBeGreaterThan(Math.max(...stamps));
  });

  test("a mark reaches the shared records and every session that it is for", async () => {
    const { a, b } = await open();
    const names = Array.from({ length: 40 }, (_, i) => hashSessionId(`s${i}`));
    const before = await Promise.all(names.map((name) => a.readSession(name, ["everyone"], true)));
    await b.mark("everyone");
    await b.mark("one", names[7]);
    for (const [i, name] of names.entries()) {
      const { marks, now } = await a.readSession(name, ["unset", "everyone", "one"], true);
      expect(marks.stamps.get("everyone")).toSatisfy((stamp) => stamp > before[i].now && stamp < now);
      expect([marks.stamps.has("unset"), marks.bornAt]).toEqual([false, before[i].marks.bornAt]);
      if (i === 7) expect(marks.stamps.has("one")).toBe(true);
    }
    expect([...(await a.readRecords([], ["everyone", "one"])).marks.stamps.keys()]).toEqual(["everyone", "one"]);
  });

  test("a mark that is pruned moves the birth past what it covered", async () => {
    const { a } = await open({ markLifeMs: 0 });
    const { now } = await a.readRecords([], []);
    await a.mark("old");
    await until(async () => !(await a.mark("new").then(() => a.readRecords([], ["old"]))).marks.stamps.has("old"));
    expect((await a.readRecords([], [])).marks.bornAt).toBeGreaterThan(now);
  });

  test("sessions over the cap go least recently planned first", async () => {
    const { a, b } = await open({ maxSessions: 3 * shards });
    await a.swapSession(S, "", sessionOf("kept"));
    const evicted = [];
    for (let i = 0; i < 20 * shards; i++) {
      await b.readSession(S, [], true);
      await b.readSession(hashSessionId("s0"), [], false);
      evicted.push(
        ...(await a.swapSession(hashSessionId(`s${i}`), "", sessionOf(`s${i}`))).evicted.map(
          ({ generation }) => generation,
        ),
      );
    }
    expect([evicted.includes("s0"), evicted.includes("kept"), evicted.length]).toEqual([true, false, 17 * shards + 1]);
    expect((await b.usage()).sessions).toBe(3 * shards);
  });

  test("sessions and records go when their time is up", async () => {
    const { a, b } = await open({ idleMs: 300 });
    await a.swapSession(S, "", sessionOf("one"));
    await a.writeRecords([{ key: "k", rank: 1, body: "x", ttlMs: 300 }]);
    const left = async () =>
      [(await b.readSession(S, [], false)).session, (await b.readRecords(["k"], [])).records[0]].filter(Boolean).length;
    expect(await left()).toBe(2);
    await until(async () => (await left()) === 0);
  });

  test("the first bytes under a name stay, and are counted once", async () => {
    const { a, b } = await open();
    await a.putContent("x", bytes("1"));
    for (const store of [a, b]) expect(await store.putContent("x", bytes("2"))).toEqual(bytes("1"));
    expect(await b.getContent(["x", "y"])).toEqual([bytes("1"), undefined]);
    expect((await b.usage()).bytes).toBe(400);
  });

  test("content over the budget goes least recently used first, and one too large evicts nothing", async () => {
    const { a, b } = await open();
    await a.putContent("x", bytes("x"));
    await a.putContent("y", bytes("y"));
    await a.getContent(["x"]);
    await a.putContent("z", bytes("z"));
    expect(await a.putContent("huge", bytes("h", 1001))).toHaveLength(1001);
    for (const store of [a, b])
      expect((await store.getContent(["x", "y", "z", "huge"])).map(Boolean)).toEqual([true, false, true, false]);
    expect((await b.usage()).bytes).toBe(800);
  });

  test("postings are made all or none, and give way to a higher rank", async () => {
    const { a, b } = await open();
    const write = (key, rank, body, ifRank) => ({ key, rank, body, ifRank, ttlMs: 60_000 });
    const read = async () => (await b.readRecords(["x", "y"], [])).records.map((record) => record?.body);
    const high = 1_798_000_000_000_002;
    expect(await a.writeRecords([write("x", high, { empty: [] }, 0)])).toBe(true);
    expect(await a.writeRecords([write("y", high, "no", 0), write("x", high, "no", high - 1)])).toBe(false);
    await a.writeRecords([write("x", high - 1, "older"), write("x", high - 1, null)]);
    expect(await read()).toEqual([{ empty: [] }, undefined]);
    await a.writeRecords([write("x", high, null), write("y", 1, "yes")]);
    expect(await read()).toEqual([undefined, "yes"]);
  });

  const batchOf = (sender, serial, more) => ({
    ...{ sender, serial, ageMs: 0, basic: { reused: 2 }, totals: { turns: 1 } },
    ...{ servers: new Map([["crm", { "status:reused": 2 }]]), ...more },
  });

  test("tallies add up over replicas in each tier, a batch only once, and in the bucket of its age", async () => {
    const { a, b } = await open();
    await Promise.all([a.tally(batchOf("a", 1)), b.tally(batchOf("b", 1))]);
    await a.tally(batchOf("a", 1));
    await a.tally(batchOf("a", 2, { ageMs: 7_200_000 }));
    const sums = [];
    for (const tier of TIERS) {
      const { buckets } = await b.tallies(tier, tier.kept);
      const sum = (countOf) => buckets.reduce((total, bucket) => total + (countOf(bucket) ?? 0), 0);
      sums.push([
        sum(({ totals }) => totals.turns),
        sum(({ basic }) => basic.reused),
        sum(({ servers }) => servers.get("crm")?.["status:reused"]),
      ]);
    }
    expect(sums).toEqual([
      [2, 4, 4],
      [3, 6, 6],
      [3, 6, 6],
    ]);
  });

  test("a history keeps the later of two listings, swaps its changes once, and is bounded", async () => {
    const { a, other } = await open();
    const at = (begunAt) => ({ begunAt, content: `digest${begunAt}.session`, address: "home" });
    expect((await a.noteListing("crm", "one", at(2), true)).earlier).toBe(undefined);
    for (const begunAt of [1, 3]) expect((await a.noteListing("crm", "one", at(begunAt), true)).earlier).toEqual(at(2));
    await a.noteListing("crm", "two", at(1), true);
    const swaps = await Promise.all(["x", "y"].map((next) => a.swapChanges("crm", "", next)));
    expect([swaps, await a.readHistory("crm"), await other.readHistory("crm")]).toEqual([
      [true, false],
      { latest: at(3), changes: "x" },
      { changes: "" },
    ]);

    for (let i = 1; i < HISTORY.names; i++) await a.noteListing(`n${i}`, `n${i}`, at(10 + i), false);
    expect([await a.noteListing("token's", "l", at(500), false), (await a.readHistory("crm")).changes]).toEqual([
      undefined,
      "x",
    ]);
    await a.noteListing("key's", "l", at(500), true);
    expect([await a.readHistory("crm"), await a.swapChanges("crm", "", "z")]).toEqual([{ changes: "" }, false]);

    const lineages = Array.from({ length: HISTORY.lineages + 1 }, (_, i) => `l${i}`);
    const noteAll = () => Promise.all(lineages.map((lineage) => a.noteListing("n1", lineage, at(600), true)));
    await noteAll();
    expect((await noteAll()).some(({ earlier }) => !earlier)).toBe(true);
  });

  test("a token writes to a name only at its address, and evicts no lineage and no baseline that is in use", async () => {
    const { a } = await open();
    const at = (begunAt, address = "home") => ({ begunAt, content: `d${begunAt}`, address });
    await a.noteListing("crm", "real", at(1), true);
    expect([await a.noteListing("crm", "own", at(2, "away"), false), (await a.readHistory("crm")).latest]).toEqual([
      undefined,
      at(1),
    ]);

    const half = Buffer.alloc(HISTORY.baselineBytes / 2, 255);
    const kept = () =>
      Promise.all([1, 2, 3, 4].map(async (n) => (await a.readBaseline(`d${n}`))?.equals(half) ?? false));
    const keep = (n, isKeys) =>
      a.noteListing("crm", `l${n}`, at(n), isKeys).then(() => a.keepBaseline(`d${n}`, half, isKeys));
    for (const digest of ["d1", "unused"]) await a.keepBaseline(digest, half, true);
    for (const n of [2, 3]) await keep(n, false);
    expect(await kept()).toEqual([true, true, false, false]);
    await keep(4, true);
    expect(await kept()).toEqual([false, true, false, true]);

    const lineages = Array.from({ length: 3 * HISTORY.lineages }, (_, i) => `token${i}`);
    await Promise.all(lineages.map((lineage) => a.noteListing("crm", lineage, at(5), false)));
    expect(await a.noteListing("crm", "real", at(4), true)).toMatchObject({ earlier: at(1), hasBaseline: true });
  });

  test("another tenant sees none of it", async () => {
    const { a, other } = await open();
    await Promise.all([
      a.swapSession(S, "", sessionOf("one")),
      a.putContent("x", bytes("x")),
      a.mark("m"),
      a.tally(batchOf("a", 1)),
    ]);
    await a.writeRecords([{ key: "k", rank: 1, body: "x", ttlMs: 60_000 }]);
    const read = await other.readRecords(["k"], ["m"]);
    expect([
      (await other.readSession(S, [], true)).session,
      ...(await other.getContent(["x"])),
      ...read.records,
    ]).toEqual([undefined, undefined, undefined]);
    expect([read.marks.stamps.size, await other.usage(), (await other.tallies(TIERS[0], 1)).buckets[0].basic]).toEqual([
      0,
      { sessions: 0, bytes: 0 },
      {},
    ]);
  });
}
