import { expect, test } from "vitest";
import { takeOverOf, whoLists } from "../../service/rules/who-lists.ts";

const STALE = { action: "revalidate", serve: "at_once", cached: {} };
const MISSES = { missing: { action: "list" }, stale: STALE, uploaded: { ...STALE, cached: { uploaded: true } } };
const PRIVATE = { runnerTakes: "private", runnerConnects: true, met: { isPublic: false } };
const OPTIMISTIC = { optimistic: true };

test.each([
  ["missing", {}, {}, "service"],
  ["missing", { listBy: "runner" }, {}, "runner"],
  ["missing", { listBy: "runner" }, { isBeingWarmed: true }, "warming_runner"],
  ["missing", { listBy: "runner", refresh: true }, { isBeingWarmed: true }, "runner"],
  ["missing", {}, { isBeingWarmed: true }, "service"],
  ["missing", {}, { queuedMs: 240 }, "service"],
  ["missing", {}, { queuedMs: 239, runnerTakes: "queued" }, "service"],
  ["missing", {}, { queuedMs: 240, runnerTakes: "queued" }, "runner"],
  ["missing", {}, PRIVATE, "runner"],
  ["missing", {}, { ...PRIVATE, runnerTakes: "stale" }, "service"],
  ["missing", {}, { ...PRIVATE, runnerConnects: false }, "service"],
  ["missing", {}, { ...PRIVATE, met: undefined }, "service"],
  ["missing", {}, { ...PRIVATE, met: { isPublic: true } }, "service"],
  ["missing", { share: "never" }, { ...PRIVATE, met: { isPublic: true } }, "runner"],
  ["missing", { share: "scope" }, PRIVATE, "service"],
  ["missing", { share: "scope", ...OPTIMISTIC }, PRIVATE, "runner"],
  ["missing", { refresh: true }, PRIVATE, "service"],
  ["stale", {}, PRIVATE, "service"],
  ["stale", OPTIMISTIC, {}, "service"],
  ["stale", OPTIMISTIC, { wasUnreachable: true }, "runner"],
  ["stale", OPTIMISTIC, { runnerTakes: "queued", runnerConnects: true }, "service"],
  ["stale", OPTIMISTIC, { runnerTakes: "stale", runnerConnects: true }, "runner"],
  ["stale", OPTIMISTIC, { runnerTakes: "stale", runnerConnects: false }, "service"],
  ["uploaded", OPTIMISTIC, {}, "runner"],
])("a %s listing of a server with %j, given %j, is made by the %s", (miss, fields, known, lister) => {
  const server = { listBy: "service", share: "auto", ...fields };
  expect(whoLists({ ...MISSES[miss], keyed: { server } }, known)).toBe(lister);
});

test.each([
  [{ status: "relist" }, "now"],
  [{ status: "unavailable", error: { code: "egress_denied" } }, "now"],
  [{ status: "unavailable", error: { code: "overloaded" } }, "fallback"],
  [{ status: "unavailable", error: { code: "unreachable" } }, "fallback"],
  [{ status: "unavailable", error: { code: "forbidden" } }, undefined],
  [{ status: "stale", relist: true }, "renew"],
  [{ status: "stale" }, undefined],
  [{ status: "reused", check: true }, "check"],
  [{ status: "reused" }, undefined],
])("with %j the runner is told %s", (planned, word) => {
  expect(takeOverOf(planned)).toBe(word);
});
