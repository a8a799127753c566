import fc from "fast-check";
import { expect, test } from "vitest";
import { DROP_REASONS as ALL_DROP_REASONS } from "../../core/api/codes.ts";
import { PlanRequest } from "../../core/api/requests.ts";
import { backoffMs } from "../../core/time/backoff.ts";
import { keyRequest } from "../../service/rules/keyed-request.ts";
import { decide } from "../../service/rules/reuse.ts";
import { afterDrops, cachedOf } from "../../service/rules/session.ts";

// A refusal is no row of the table: it follows from a listing.
const DROP_REASONS = ALL_DROP_REASONS.filter((reason) => reason !== "refused");
const SERVER = { name: "crm", url: "https://crm.example/mcp" };
const BEGUN_MS = 1_000_000;
const MAX_AGE_MS = 900_000;
const ask = (request) => keyRequest("s", PlanRequest.parse(request), false);
const keyOf = (server, request) => ask({ servers: [{ ...SERVER, ...server }], ...request }).servers[0].key;

/** A session with one listing, and a plan to which exactly the given rows of the table apply. */
function situation(rows, { ttlMs, minTtlMs, ageMs = 1 } = {}) {
  const has = (row) => rows.includes(row);
  const first = ask({ scope: { speaker: "u1" }, servers: [SERVER] });
  const listed = {
    digest: "d",
    begunAt: BEGUN_MS * 1000,
    tookMs: 1,
    confined: false,
    cacheScope: "private",
    ttlMs: has("server_ttl") ? 1 : ttlMs,
    credentialEchoed: has("credential_echoed") || undefined,
  };
  const session = {
    ...afterDrops(undefined, first, [], 1, () => "g"),
    listings: [cachedOf(listed, first.servers[0], first, { checkedAt: listed.begunAt, reason: "first_seen" })],
  };
  const server = {
    ...SERVER,
    minTtlMs,
    allowedTools: has("server_changed") ? [] : null,
    disabled: has("not_configured"),
    connectUrl: has("url_changed") ? "http://proxy.example/crm" : undefined,
    refresh: has("refresh_requested"),
  };
  const scope = has("no_scope") ? { speaker: null } : { speaker: has("scope_changed") ? "u2" : "u1" };
  const facts = {
    session,
    now: (BEGUN_MS + (has("expired") ? MAX_AGE_MS : ageMs)) * 1000,
    maxAgeMs: MAX_AGE_MS,
    marks: { bornAt: 0, stamps: new Map(has("invalidated") ? [["all", listed.begunAt + 1]] : []) },
    hasContent: () => !has("evicted"),
  };
  return [ask({ scope, servers: has("server_removed") ? [] : [server] }), facts];
}

test("the reason is the first row that applies, and a drop is made only once", () => {
  const check = (rows) => {
    const [asked, facts] = situation(rows);
    const { drops, decisions } = decide(asked, facts);
    expect(drops).toEqual(rows.slice(0, 1).map((reason) => ({ name: "crm", reason })));
    expect(decisions[0]?.action === "reuse").toBe(rows.length === 0);
    const session = afterDrops(facts.session, asked, drops, facts.now, () => "g2");
    expect(decide(asked, { ...facts, session }).drops).toEqual([]);
  };
  const examples = [[[]], ...DROP_REASONS.map((_, i) => [DROP_REASONS.slice(i)])];
  fc.assert(fc.property(fc.subarray(DROP_REASONS), check), { seed: 4, numRuns: 1000, examples });
});

test("a listing is reused until min(max(ttlMs, minTtlMs), maximum age), and not at that moment", () => {
  const span = fc.integer({ min: 0, max: 2 * MAX_AGE_MS });
  const check = (ttlMs, minTtlMs, offset) => {
    const life = ttlMs === undefined ? MAX_AGE_MS : Math.min(Math.max(ttlMs, minTtlMs), MAX_AGE_MS);
    const [decision] = decide(...situation([], { ttlMs, minTtlMs, ageMs: life + offset })).decisions;
    expect(decision.reason).toBe(offset < 0 ? undefined : ttlMs < MAX_AGE_MS ? "server_ttl" : "expired");
  };
  fc.assert(fc.property(fc.option(span, { nil: undefined }), span, fc.integer({ min: -1, max: 1 }), check), {
    seed: 5,
    numRuns: 500,
  });
});

test.each([
  ["a credential", { headers: { AUTHORIZATION: "Bearer a", Cookie: "b", "x-api-key": "c", "X-Acme-Token": "t0k3n" } }],
  ["trace headers", { headers: { traceparent: "a", baggage: "b", "X-Request-Id": "c" } }],
  ["a header named volatile", { headers: { "X-Turn": "7" }, volatileHeaders: ["x-TURN"] }],
  ["tools to ask for, with someone there", { askTools: ["a"] }],
  ["how it is kept", { minTtlMs: 5, share: "never", listBy: "runner", connectUrl: "http://p.example/" }],
])("a server's key ignores %s", (_, server) => {
  expect(keyOf(server)).toBe(keyOf({}));
});

test("a server's key covers all that can change its answer", () => {
  const keys = [
    keyOf({}),
    keyOf({ name: "other" }),
    keyOf({ url: "https://crm.example/v2" }),
    keyOf({ type: "sse" }),
    keyOf({ allowedTools: [] }),
    keyOf({ deniedTools: ["a"] }),
    keyOf({ askTools: ["a"] }, { unattended: true }),
    keyOf({}, { clientCapabilities: { roots: {} } }),
    keyOf({ headers: { "X-Toolset": "a" } }),
    keyOf({ headers: { "X-Project-Key": "ENG" } }),
    keyOf({ headers: { "X-Workspace": "0b7e6f0c-59a1-4f6e-9f0e-3c1d2b7a8e44" } }),
    keyOf({ headers: { Authorization: "a" }, volatileHeaders: [] }),
    keyOf({ headers: { Authorization: "b" }, volatileHeaders: ["x-other"] }),
  ];
  expect(new Set(keys).size).toBe(keys.length);
  expect(keyOf({ allowedTools: ["b", "a", "b"], headers: { B: "1", a: "2" } })).toBe(
    keyOf({ allowedTools: ["a", "b"], headers: { A: "2", b: "1" } }),
  );
});

test("scopes compare as text, and their parts do not run together", () => {
  const scopeOf = (scope) => ask({ scope, servers: [] }).scopeHash;
  expect(scopeOf({ v: 4, a: "x", none: null })).toBe(scopeOf({ a: "x", v: "4" }));
  expect(scopeOf({ a: "b,c" })).not.toBe(scopeOf({ "a,b": "c" }));
  expect([undefined, null, {}, { a: null }].map(scopeOf)).toEqual([null, null, null, null]);
});

test("backoff doubles from 2 s to 60 s with jitter, or follows Retry-After for 5 minutes at most", () => {
  expect([1, 2, 3, 5, 6, 2000].map((failures) => backoffMs(failures, undefined, 0))).toEqual([
    2000, 4000, 8000, 32_000, 60_000, 60_000,
  ]);
  expect(backoffMs(1, undefined, 0.5)).toBe(1800);
  expect([7000, 9e9].map((wait) => backoffMs(1, wait, 0.5))).toEqual([7000, 300_000]);
});
