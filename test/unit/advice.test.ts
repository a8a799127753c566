import fc from "fast-check";
import { expect, test } from "vitest";
import { addTo, quantileMs, timeField } from "../../core/api/counts.ts";
import { traceparentOf } from "../../core/api/traceparent.ts";
import { advise } from "../../service/insight/advice.ts";
import { seeded } from "../support/random.ts";

/** One bucket for each of these counts, ten apart. */
const bucketsOf = (...all) => all.map((counts, i) => ({ at: 10 * i, until: 10 * i + 10, counts, tenantTurns: 100 }));
const listed = (waits, why) => ({
  "status:listed": waits,
  "status:reused": 100 - waits,
  waited: waits,
  [`wait:${why}`]: waits,
});

test.each([
  ["a rare expiry", listed(19, "expired"), []],
  ["a frequent one", listed(20, "expired"), ["expired"]],
  ["one that never finds a change", { ...listed(20, "expired"), unchanged: 20 }, ["never_changes"]],
  ["ttlMs: 0 on a server that does change", { ...listed(100, "ttl_zero"), unchanged: 98, changed: 1 }, ["ttl_zero"]],
  ["two turns", { "status:listed": 2, "wait:no_scope": 2 }, []],
  ["some new sessions", listed(50, "first_seen"), []],
  ["little but new sessions", listed(90, "first_seen"), ["first_seen"]],
  ["an outage, which is no server's fault", listed(100, "store_unavailable"), []],
  [
    "two kinds of failure",
    { "status:unavailable": 9, "error:timeout": 3, "error:forbidden": 6 },
    ["forbidden", "timeout"],
  ],
  [
    "a runner whose listings fail",
    { "status:relist": 9, "wait:first_seen": 9, "error:unreachable": 9 },
    ["unreachable"],
  ],
  ["a runner that uploads", { "status:relist": 9, "status:reused": 20, uploads: 9 }, []],
  ["a slow server that nobody waits for", { "status:stale": 9, [timeField(5000)]: 9 }, []],
  ["listings that runners find wrong", { "status:reused": 20, wrong: 5 }, ["often_wrong"]],
  ["and the waits that follow from that", { ...listed(30, "invalidated"), wrong: 30 }, ["often_wrong"]],
  ["a 401, and the drops that it makes", { ...listed(30, "refused"), "error:auth_required": 30 }, ["auth_required"]],
  ["a listing that differed for one session", { ...listed(20, "expired"), unchanged: 19, differed: 1 }, ["expired"]],
])("%s", (_, counts, codes) => {
  expect(advise(bucketsOf(counts)).map(({ code }) => code)).toEqual(codes);
});

test.each([
  [2500, undefined, true],
  [1500, undefined, false],
  [1500, 900, false],
  [1500, 300, true],
  [300, 10, false],
])("%i ms beside the others' %s is slow: %s", (ms, usualMs, isSlow) => {
  expect(advise(bucketsOf({ "status:listed": 1, waited: 1, [timeField(ms)]: 1 }), usualMs).length > 0).toBe(isSlow);
});

const failing = (times, turns = 100) => ({
  "status:unavailable": times,
  "status:reused": turns - times,
  "error:http_error": times,
});
const taking = (ms, waited = 10) => ({ "status:listed": 10, "status:reused": 90, waited, [timeField(ms)]: 10 });
const run = (count, counts) => Array(count).fill(counts);

test.each([
  ["from the first", run(20, failing(50)), [["http_error", undefined, undefined]]],
  ["in the last bucket of many", [...run(59, failing(0)), failing(3, 3)], [["http_error", 590, undefined]]],
  ["mended in the last", [...run(59, failing(100)), failing(0, 3)], [["http_error", undefined, 590]]],
  ["for a while", [...run(5, failing(1)), ...run(2, failing(60)), ...run(9, failing(0))], [["http_error", 50, 70]]],
  ["twice", [...run(9, failing(100)), ...run(5, failing(0)), failing(30)], [["http_error", 140, undefined]]],
  ["ever worse", [failing(0), failing(30), failing(100)], [["http_error", 10, undefined]]],
  ["across a quiet night", [failing(100), {}, {}, failing(100)], [["http_error", undefined, undefined]]],
  ["until the server was taken out", [failing(100), {}], [["http_error", undefined, 10]]],
  ["as a slowdown late in the week", [...run(24, taking(300)), ...run(4, taking(3000))], [["slow", 240, undefined]]],
  ["as a slowdown that optimistic hides", [...run(4, taking(3000)), taking(3000, 0)], [["slow", undefined, 40]]],
  ["only in the first new sessions", [listed(100, "first_seen"), listed(0, "first_seen")], []],
])("trouble %s", (_, all, spells) => {
  expect(advise(bucketsOf(...all)).map(({ code, since, until }) => [code, since, until])).toEqual(spells);
});

test.each([
  [
    "from 0.8 s to 5 s",
    [...run(9, taking(800)), ...run(19, taking(5000))],
    100,
    90,
    "Takes 5.2 s to list, up from 0.8 s",
  ],
  ["in two steps", [...run(9, taking(800)), ...run(15, taking(2000)), taking(8000)], 100, 90, "Takes 8.2 s"],
  [
    "from 0.6 s to 1.7 s",
    [...run(9, taking(600)), ...run(3, taking(1700))],
    600,
    90,
    "Takes 1.6 s to list, up from 0.6 s",
  ],
  ["from when it was added", [...run(9, {}), ...run(3, taking(3000))], 600, 90, "Takes 2.9 s to list, and"],
])("a server that is slow %s has today's time, and a date", (_, all, usualMs, since, words) => {
  expect(advise(bucketsOf(...all), usualMs)).toEqual([
    { code: "slow", since, message: expect.stringContaining(words) },
  ]);
});

test("chance alone seldom gives steady trouble a beginning or an end", () => {
  const random = seeded(1);
  const bucket = () => failing(run(20).filter(() => random.chance(0.2)).length, 20);
  const advice = run(200).map(() => advise(bucketsOf(...run(60).map(bucket)))[0]);
  expect(advice.filter(({ since, until }) => since || until).length).toBeLessThanOrEqual(2);
});

test("a quantile is within 12% of the true one", () => {
  const property = fc.property(fc.array(fc.integer({ min: 1, max: 3_600_000 }), { minLength: 1 }), (times) => {
    const counts = times.reduce((sums, ms) => addTo(sums, { [timeField(ms)]: 1 }), {});
    for (const share of [0.5, 0.95]) {
      const truth = times.toSorted((a, b) => a - b)[Math.ceil(share * times.length) - 1];
      expect(Math.abs(quantileMs(counts, share) / truth - 1)).toBeLessThan(0.12);
    }
  });
  fc.assert(property, { seed: 1 });
});

const [TRACE, SPAN] = ["0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"];
test.each([
  [`00-${TRACE}-${SPAN}-01\n`, `00-${TRACE}-${SPAN}-01`],
  [`01-${TRACE}-${SPAN}-00-more`, `00-${TRACE}-${SPAN}-00`],
  [`00-${TRACE}-${SPAN}-01-more`, undefined],
  [`ff-${TRACE}-${SPAN}-01`, undefined],
  [`00-${"0".repeat(32)}-${SPAN}-01`, undefined],
  [`00-${TRACE}-${"0".repeat(16)}-01`, undefined],
  [`00-${TRACE.toUpperCase()}-${SPAN}-01`, undefined],
  ["", undefined],
])("the traceparent %j is passed on as %s", (header, passed) => {
  expect(traceparentOf(header)).toBe(passed);
});
