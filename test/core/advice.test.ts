import fc from "fast-check";
import { expect, test } from "vitest";
import { advise } from "../../service/core/advice.ts";
import { addTo, quantileMs, timeField } from "../../service/core/counts.ts";
import { traceparentOf } from "../../service/core/traceparent.ts";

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
])("%s", (_, counts, codes) => {
  expect(advise(counts).map(({ code }) => code)).toEqual(codes);
});

test.each([
  [2500, undefined, true],
  [1500, undefined, false],
  [1500, 900, false],
  [1500, 300, true],
  [300, 10, false],
])("%i ms beside the others' %s is slow: %s", (ms, usualMs, isSlow) => {
  expect(advise({ "status:listed": 1, waited: 1, [timeField(ms)]: 1 }, usualMs).length > 0).toBe(isSlow);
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
