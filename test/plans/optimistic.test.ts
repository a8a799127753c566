import { describe, expect, test } from "vitest";
import { bearer, U1, U2 } from "../support/api.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { gate, until } from "../support/net.ts";
import { STORES, twoReplicas, WITH_KEYS } from "../support/world.ts";

const HOUR_MS = 3_600_000;
const FILES = { name: "files", url: "stdio:x", optimistic: true };
const speaker = (i) => ({ speaker: `u${i}` });

async function setUp(store, options = {}) {
  const replicas = await twoReplicas(store, { ...WITH_KEYS, TOOL_STORE_IDLE_MS: String(72 * HOUR_MS) });
  const server = await mcpServer({ ttlMs: 0, tools: ({ authorization }) => [authorization.slice(7)], ...options });
  const entryFor = (scope, more) => ({
    name: "crm",
    url: server.url,
    optimistic: true,
    headers: bearer(scope.speaker),
    ...more,
  });
  const turn = async (id, scope = U1, more = {}, replica = replicas.b) => {
    const entry = await replica.one(id, entryFor(scope, more), { scope });
    await replicas.idle();
    return entry;
  };
  const upload = (replica, id, ticket, name, more) =>
    replica.upload(id, {
      servers: [{ ...FILES, ...more }],
      ticket,
      listings: [{ name: "files", listing: { tools: [tool(name)] }, ttlMs: 0 }],
    });
  return { ...replicas, server, turn, upload, entryFor };
}

describe.each(STORES)("on %s", (store) => {
  test("an expired listing is served at once, and listed again beside the turn", async () => {
    const { turn, server, b, entryFor, idle } = await setUp(store, { tools: ["old"] });
    await turn("s");
    server.tools = ["new"];
    const held = server.hold();
    expect(await b.one("s", entryFor(U1))).toMatchObject({
      status: "stale",
      reason: "server_ttl",
      tools: ["old"],
      ticket: undefined,
    });
    held.release();
    await idle();
    expect(await turn("s")).toMatchObject({ status: "stale", tools: ["new"] });
  });

  test.each([
    [-1, "stale"],
    [0, "listed"],
  ])("at 24 h %i ms it is %s, in its session and in a new one", async (offset, status) => {
    for (const id of ["s", "new"]) {
      const { turn, setTime } = await setUp(store);
      await setTime((await turn("s")).listedAt + 24 * HOUR_MS + offset);
      expect((await turn(id)).status).toBe(status);
    }
  });

  test("a session keeps its last 8 scopes, with tokens too, and only losing the ninth is a drop", async () => {
    const { turn, a } = await setUp(store, { ttlMs: 600_000 });
    const asSpeaker = async (i) => turn("s", speaker(i), {}, a.as(await a.token("s", speaker(i))));
    for (let i = 1; i <= 8; i++) expect(await asSpeaker(i)).toMatchObject({ reason: "first_seen", dropped: [] });
    expect(await asSpeaker(1)).toMatchObject({ status: "reused", source: "session", tools: ["u1"], dropped: [] });
    expect((await asSpeaker(9)).dropped).toEqual([{ name: "crm", reason: "scope_changed" }]);
    expect([(await asSpeaker(3)).tools, (await asSpeaker(2)).status]).toEqual([["u3"], "listed"]);
  });

  test("a plan that is not optimistic gets no parked listing, and one with no scope drops them all", async () => {
    const { turn, a, entryFor } = await setUp(store, { ttlMs: 600_000 });
    for (const i of [1, 2, 3]) await turn("s", speaker(i), { share: "never" });
    expect(await turn("s", U1, { optimistic: false })).toMatchObject({ status: "listed", dropped: [{}, {}] });
    expect((await a.one("s", entryFor(U1), { scope: null })).dropped).toEqual(
      Array(2).fill({ name: "crm", reason: "no_scope" }),
    );
  });

  test.each([
    ["a session", "s", ({ a }) => a.invalidate({ session: "s" })],
    ["a scope", "s", ({ a }) => a.invalidate({ scope: U1 })],
    ["a scope", "new", ({ a }) => a.invalidate({ scope: U1 })],
    ["a URL", "new", ({ a, server }) => a.invalidate({ url: server.url })],
  ])(
    "an invalidation of %s wins over what is parked or shared, in session %s, many hours on",
    async (_, id, invalidate) => {
      const state = await setUp(store);
      const { turn, setTime, a } = state;
      const { listedAt } = await turn("s");
      await turn("s", U2);
      await invalidate(state);
      await setTime(listedAt + 23 * HOUR_MS);
      // A new mark prunes the old ones.
      await a.invalidate({ session: "other" });
      expect([(await turn(id)).status, (await turn("third", U2)).status]).toEqual([
        "listed",
        _ === "a URL" ? "listed" : "stale",
      ]);
    },
  );

  test("a changed key and the policy win too", async () => {
    const { turn } = await setUp(store);
    await turn("s");
    await turn("s", U2);
    expect(await turn("s", U1, { deniedTools: ["u1"] })).toMatchObject({
      status: "listed",
      reason: "server_changed",
      tools: [],
    });
  });

  test.each([
    ["the same scope", U1, {}, "stale"],
    ["another scope", U2, {}, "listed"],
    ["share: auto", U1, { share: "auto" }, "listed"],
    ["share: scope, and not optimistic", U1, { share: "scope", optimistic: false }, "listed"],
  ])("a new session of %s", async (_, scope, more, status) => {
    const { turn } = await setUp(store);
    await turn("s");
    expect(await turn("new", scope, more)).toMatchObject({ status, tools: [scope.speaker] });
  });

  test("the runner gets its stale listing with a ticket, and so does the scope's new session", async () => {
    const { a, b, upload, logs } = await setUp(store);
    await upload(a, "s", (await a.one("s", FILES)).ticket, "one");
    const stale = await b.one("s", FILES);
    expect(stale).toMatchObject({ status: "stale", relist: true, tools: ["one"], dropped: [] });
    await upload(b, "s", stale.ticket, "two");
    expect(logs.flatMap(({ dropped = [] }) => dropped)).toEqual([{ name: "files", reason: "server_ttl" }]);
    expect(await a.one("new", FILES)).toMatchObject({ status: "stale", relist: true, tools: ["two"] });
    expect((await b.one("new", FILES)).tools).toEqual(["two"]);
    expect((await a.one("third", FILES, { scope: U2 })).status).toBe("relist");
  });

  test("an upload is shared only between optimistic plans, and never a token's", async () => {
    const { a, upload, turn } = await setUp(store);
    const [plain, token] = [{ optimistic: false, share: "scope", minTtlMs: 60_000 }, a.as(await a.token("t"))];
    await upload(token, "t", (await token.one("t", FILES)).ticket, "token");
    await upload(a, "p", (await a.one("p", { ...FILES, ...plain })).ticket, "plain", plain);
    const { status, ticket } = await a.one("s", FILES);
    await upload(a, "s", ticket, "key");
    await turn("t", U1, {}, token);
    expect([status, (await a.one("new", { ...FILES, ...plain })).status, (await turn("other")).status]).toEqual([
      "relist",
      "relist",
      "listed",
    ]);
  });

  test.each([
    [401, {}],
    [403, { optimistic: false, staleWhileRevalidateMs: HOUR_MS }],
  ])("a %i while revalidating drops the listing as refused, with %j", async (httpStatus, more) => {
    const { turn, server, a } = await setUp(store);
    await turn("s", U1, more);
    server.refuse = () => httpStatus;
    expect((await turn("s", U1, more)).status).toBe("stale");
    expect((await a.inspect("s")).drops).toMatchObject([{ name: "crm", reason: "refused" }]);
    expect(await turn("s", U1, more)).toMatchObject({
      status: "unavailable",
      reason: "refused",
      error: { httpStatus },
    });
    expect((await turn("new", U1, more)).status).toBe("unavailable");
  });

  test("a refusal that comes after the speaker has changed drops the parked listing", async () => {
    const [{ turn, server, a, entryFor, idle }, refusal] = [await setUp(store), gate()];
    await turn("s");
    const token = a.as(await a.token("s"));
    server.refuse = ({ headers }) => headers.authorization === "Bearer u1" && refusal.opened;
    const before = server.requests.length;
    await token.one("s", entryFor(U1));
    await until(() => server.requests.length > before);
    await a.one("s", entryFor(U2), { scope: U2 });
    refusal.open(403);
    await idle();
    expect((await turn("s", U1, {}, token)).status).toBe("unavailable");
  });

  test("an outage while revalidating keeps the listing", async () => {
    const { turn, server } = await setUp(store);
    await turn("s");
    server.refuse = () => 503;
    expect([(await turn("s")).status, (await turn("s")).status]).toEqual(["stale", "stale"]);
  });
});

test("a scope's shared listing goes at a refusal, even in a session that has invalidated it", async () => {
  const { turn, server, a } = await setUp("redis", { ttlMs: HOUR_MS });
  await turn("s");
  await a.invalidate({ session: "s" });
  server.refuse = () => 401;
  expect([(await turn("s")).status, (await turn("new")).status]).toEqual(["unavailable", "unavailable"]);
});

test("a token's session does not take back from its scope the listing that it has reported as refused", async () => {
  const { turn, server, a, entryFor } = await setUp("redis", { ttlMs: HOUR_MS });
  const runner = a.as(await a.token("s", U1));
  await turn("other");
  expect((await turn("s", U1, {}, runner)).source).toBe("scope");
  await turn("s", U2);
  server.refuse = () => 401;
  await runner.report("s", { servers: [entryFor(U1)], observations: [{ name: "crm", sign: "refused" }] });
  expect((await turn("s", U1, {}, runner)).status).toBe("unavailable");
});

test("a partial plan that is not optimistic leaves the other servers' listings to be parked", async () => {
  const { a, server, entryFor } = await setUp("redis", { ttlMs: HOUR_MS });
  const turn = async (scope) => {
    await a.one("s", { name: "plain", url: server.url, headers: bearer("any") }, { scope, partial: true });
    return (await a.one("s", entryFor(scope, { share: "never" }), { scope, partial: true })).status;
  };
  expect([await turn(U1), await turn(U2), await turn(U1)]).toEqual(["listed", "listed", "reused"]);
});
