// Each case brings about a cause, reads the remedy that a look-up or the stats give, does as it says, and sees the cause end.
import { expect, test } from "vitest";
import { CAUSES } from "../../core/api/causes.ts";
import { because, explainSession } from "../../core/api/explain-session.ts";
import { bearer, U1 } from "../support/api.ts";
import { tempDir } from "../support/cleanup.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { relay, until } from "../support/net.ts";
import { runner, stdioServer } from "../support/runner.ts";
import { KEYS, WITH_KEYS, world } from "../support/world.ts";

const [MINUTE_MS, HOUR_MS] = [60_000, 3_600_000];
const TURNS = 6;
const newSession = (s) => `chat-${s.turn}`;
const newSpeaker = (s) => ({ speaker: `u${s.turn}` });
const set = (fields) => (s) => Object.assign(s.crm, fields);
const serve = (fields) => (s) => Object.assign(s.server, fields);
const does = (fields) => (s) => Object.assign(s, fields);
const restart = (env) => async (s) => Object.assign(s, { a: await s.replica(env) });
const OPTIMISTIC = ["give the runner `--optimistic`", set({ optimistic: true })];
const WARM = ["run `warm` with the turn's flags", does({ warms: true })];
const MIN_TTL = ["set `minTtlMs` under the server's `toolStore`", set({ minTtlMs: 10 * MINUTE_MS })];
const MAX_AGE = ["aise `TOOL_STORE_MAX_AGE_MS`", restart({ TOOL_STORE_MAX_AGE_MS: `${10 * HOUR_MS}` })];
const A_DAY_APART = { crm: { optimistic: true }, gapMs: 25 * HOUR_MS, env: { TOOL_STORE_IDLE_MS: `${100 * HOUR_MS}` } };
const changing = (s) => serve({ tools: [`t${s.turn}`] })(s);
const rpcError = ({ method, body }) =>
  method === "resources/list" && {
    status: 200,
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ jsonrpc: "2.0", id: body.id, error: { code: -32603, message: "broken" } }),
  };

/** A command's turns go through our own runner, which makes its key. */
const viaRunner = (optionsOf) => async (s) => {
  s.runner ??= { ...runner(s.a.url, KEYS.admin), entry: stdioServer().entry };
  const { cwd, env } = optionsOf(s);
  const entry = { ...s.runner.entry, env: { ...s.runner.entry.env, ...env }, toolStore: s.toolStore };
  await (await s.runner.open({ crm: entry }, { cwd, deadlineMs: 30_000 })).close();
};

/** The cause, how it comes about, and then each remedy: words of its text, and what they ask for. */
const CASES = [
  ["first_seen", { session: newSession }, OPTIMISTIC],
  [
    "first_seen",
    { session: newSession, token: true },
    [
      "`--optimistic`, and mint any session token with `--share scope`",
      (s) => set({ optimistic: true })(does({ share: "scope" })(s)),
    ],
  ],
  [
    "first_seen",
    { session: newSession, token: true, crm: { optimistic: true } },
    ["`--share scope`", does({ share: "scope" })],
  ],
  ["first_seen", { session: newSession, scope: newSpeaker, crm: { optimistic: true } }, WARM],
  [
    "credential_echoed",
    {
      crm: { headers: bearer("Canary7f3a9c1e5b") },
      before: (s) => serve({ instructions: s.server.instructions ?? "You are Canary7f3a9c1e5b." })(s),
    },
    ["leave that value out", serve({ instructions: "You are signed in." })],
  ],
  ["no_scope", { scope: () => null }, ["Give the runner a scope", does({ scope: () => U1 })]],
  ["scope_changed", { scope: (s) => ({ speaker: `u${s.turn % 2}` }) }, OPTIMISTIC],
  [
    "scope_changed",
    {
      scope: (s) => ({ ...U1, turn: s.turn }),
      crm: { optimistic: true },
      before: (s) => s.a.one("s", s.crm, { scope: s.scope({ turn: -s.turn }) }),
      readsDrops: true,
    },
    ["any value that changes by itself", does({ scope: () => U1 })],
  ],
  [
    "first_seen",
    { scope: (s) => ({ ...U1, turn: s.turn }), crm: { optimistic: true } },
    ["any value that changes by itself", does({ scope: () => U1 })],
  ],
  [
    "server_removed",
    { before: (s) => s.a.plan("s", { servers: [], partial: s.isPartial }) },
    ["the same servers on every turn", does({ before: undefined })],
    ["`partial`", does({ isPartial: true })],
  ],
  [
    "not_configured",
    { before: (s) => s.a.plan("s", { servers: [{ name: "crm", url: "stdio:disabled", disabled: true }] }) },
    ["Leave it enabled", does({ before: undefined })],
  ],
  [
    "server_changed",
    { before: (s) => set({ headers: { "x-turn": `${s.turn}`, ...bearer(`token-${s.turn}`) } })(s) },
    ["name the credentials in it too", set({ volatileHeaders: ["x-turn", "authorization"] })],
  ],
  [
    "server_changed",
    { before: (s) => set({ deniedTools: [`t${s.turn}`] })(s) },
    ["Keep that part the same", does({ before: undefined })],
  ],
  [
    "server_changed",
    { take: viaRunner(() => ({ cwd: tempDir() })), says: /[Ii]ts folder/ },
    ["`volatileCwd: true`", does({ toolStore: { volatileCwd: true } })],
  ],
  [
    "server_changed",
    {
      take: viaRunner((s) => ({ cwd: s.runner.home, env: { TURN: `${s.turn}`, API_TOKEN: `secret-${s.turn}` } })),
      says: /[Ii]ts command/,
    },
    ["`volatileEnv` for variables", does({ toolStore: { volatileEnv: ["TURN", "API_TOKEN"] } })],
  ],
  [
    "url_changed",
    { before: (s) => set({ connectUrl: `${s.server.url}?${s.turn}` })(s) },
    ["a fixed address", does({ before: undefined })],
  ],
  [
    "invalidated",
    { target: { all: true }, before: (s) => s.a.invalidate(s.target) },
    ["more narrowly", does({ target: { session: "another" } })],
  ],
  ["refresh_requested", { crm: { refresh: true } }, ["Do not set `refresh`", set({ refresh: false })]],
  [
    "server_ttl",
    { options: { ttlMs: 500 }, before: changing },
    ["raise its `ttlMs`", serve({ ttlMs: HOUR_MS })],
    OPTIMISTIC,
    MIN_TTL,
  ],
  ["server_ttl", { ...A_DAY_APART, options: { ttlMs: 500 }, before: changing }, WARM],
  [
    "ttl_zero",
    { options: { ttlMs: 0 }, before: changing },
    ["set a `ttlMs`", serve({ ttlMs: HOUR_MS })],
    OPTIMISTIC,
    MIN_TTL,
  ],
  ["expired", { options: { ttlMs: 99 * HOUR_MS }, gapMs: HOUR_MS, before: changing }, OPTIMISTIC, MAX_AGE],
  ["expired", { ...A_DAY_APART, options: { ttlMs: 99 * HOUR_MS }, before: changing }, WARM],
  ["never_changes", { options: { ttlMs: 0 } }, OPTIMISTIC, MIN_TTL],
  ["never_changes", { options: { ttlMs: 99 * HOUR_MS }, gapMs: HOUR_MS }, OPTIMISTIC, MAX_AGE],
  [
    "evicted",
    {
      env: { TOOL_STORE_MAX_BYTES: "1500" },
      options: { tools: [tool("big", { description: "x".repeat(2000) })] },
      store: "memory",
    },
    ["`TOOL_STORE_MAX_BYTES`", (s) => world("memory", WITH_KEYS).then((larger) => Object.assign(s, larger))],
  ],
  [
    "refused",
    {
      after: (s) => s.a.report("s", { servers: [s.crm], observations: [{ name: "crm", sign: s.sign }] }),
      sign: "refused",
    },
    ["tokens that outlast a turn", does({ sign: undefined })],
  ],
  [
    "store_unavailable",
    {
      async before(s) {
        s.wire ??= await relay(process.env.TEST_REDIS_URL);
        s.cutOff ??= await s.replica({ REDIS_URL: s.wire.url });
        s.wire.cut();
      },
      take: (s) => s.cutOff.one("s", s.crm),
      after(s) {
        s.wire.heal();
        return until(() => s.cutOff.stats().then(() => s.cutOff.inspect("s").catch(() => true)));
      },
    },
    ["Reuse resumes by itself", does({ before: undefined })],
  ],
  [
    "auth_required",
    { options: { refuse: ({ headers }) => !headers.authorization && 401 } },
    ["a valid credential", set({ headers: bearer("valid") })],
  ],
  [
    "forbidden",
    { options: { refuse: () => 403 } },
    ["Grant the caller access", serve({ refuse: undefined })],
    ["take the server out", set({ disabled: true })],
  ],
  [
    "rate_limited",
    {
      options: { ttlMs: 0 },
      // It allows one listing in half a minute.
      before: (s) => serve({ refuse: () => s.now - s.listedAt < MINUTE_MS / 2 && 429 })(s),
      after: (s) =>
        does({ listedAt: s.server.listings > (s.listings ?? 0) ? s.now : s.listedAt, listings: s.server.listings })(s),
    },
    MIN_TTL,
  ],
  [
    "http_error",
    { options: { refuse: ({ url }) => url.endsWith("x") && 404 }, before: (s) => set({ url: `${s.server.url}x` })(s) },
    ["Check its URL", (s) => set({ url: s.server.url })(does({ before: undefined })(s))],
  ],
  [
    "unreachable",
    { crm: { url: "http://127.0.0.1:1/mcp" } },
    ["Check its address", (s) => set({ url: s.server.url })(s)],
    ['`listBy: "runner"`', set({ listBy: "runner" })],
  ],
  [
    "timeout",
    { options: { delayMs: 100, ttlMs: 0 }, request: { deadlineMs: 50 } },
    ["Raise the runner's `--deadline-ms`", does({ request: {} })],
  ],
  [
    "protocol_error",
    {
      options: { refuse: ({ url }) => url.endsWith("x") && { status: 200, body: "<html>" } },
      before: (s) => set({ url: `${s.server.url}x` })(s),
    },
    ["its MCP endpoint", (s) => set({ url: s.server.url })(does({ before: undefined })(s))],
  ],
  ["incomplete", { options: { resources: [], refuse: rpcError } }, ["with `lists`", set({ lists: ["tools"] })]],
  [
    "too_large",
    { options: { resources: Array.from({ length: 10_001 }, (_, i) => ({ name: "r", uri: `x:${i}` })) } },
    ["list less", serve({ resources: [] })],
    ["with `lists`", set({ lists: ["tools"] })],
  ],
  [
    "egress_denied",
    { env: { TOOL_STORE_ALLOW_HOSTS: "nothing.invalid" } },
    ["`TOOL_STORE_ALLOW_HOSTS`", restart({ TOOL_STORE_ALLOW_HOSTS: "127.0.0.1" })],
    ['`listBy: "runner"`', set({ listBy: "runner" })],
  ],
  [
    "overloaded",
    {
      env: { TOOL_STORE_MAX_LISTINGS: "1" },
      options: { ttlMs: 0 },
      request: { deadlineMs: 400 },
      async before(s) {
        s.hog ??= await mcpServer({ ttlMs: 0 });
        s.held = s.hog.hold();
        s.full ??= s.a;
        s.hogging = s.full.one("hog", { name: "hog", url: s.hog.url });
        await s.held.arrived;
      },
      after: (s) => Promise.all([s.held.release(), s.hogging]),
    },
    ["Add replicas", restart({})],
    [
      "`TOOL_STORE_MAX_LISTINGS`",
      async (s) => does({ full: undefined })(await restart({ TOOL_STORE_MAX_LISTINGS: "64" })(s)),
    ],
  ],
  ["slow", { crm: { listBy: "runner" }, listMs: 3000, ttlMs: 0 }, OPTIMISTIC, ["speed it up", does({ listMs: 100 })]],
  ["slow", { crm: { listBy: "runner", optimistic: true }, listMs: 3000, session: newSession, scope: newSpeaker }, WARM],
  [
    "unfinished",
    {
      options: { ttlMs: 0 },
      request: { deadlineMs: 50 },
      before: (s) => does({ held: s.request.deadlineMs ? s.server.hold() : undefined })(s),
      late: (s) => s.held?.release(),
    },
    ["Raise the runner's `--deadline-ms`", does({ request: {} })],
  ],
  [
    "restless",
    { options: { ttlMs: 0 }, before: (s) => serve({ instructions: `This is turn ${s.turn}.` })(s) },
    ["take those words out", does({ before: serve({ instructions: "Hello." }) })],
  ],
  ["not_uploaded", { crm: { listBy: "runner" }, uploads: false }, ["Upload its listing", does({ uploads: true })]],
  [
    "often_wrong",
    {
      // The runner's connection has the tools of a mode that the scope does not tell.
      before: (s) => serve({ tools: [`mode${s.turn % 2}`] })(s),
      after: (s, { tools }) =>
        s.a.report("s", {
          servers: [s.crm],
          scope: s.scope(s),
          observations: [{ name: "crm", sign: tools[0] === s.server.tools[0] ? undefined : "changed" }],
        }),
    },
    ["into the scope", does({ scope: (s) => ({ ...U1, mode: s.turn % 2 }) })],
  ],
];

/** One turn of a caller of the REST API, which lists and reports where it is told to. */
async function planAndList(s, warming) {
  const [id, scope] = [s.session(s), s.scope(s)];
  const caller = s.token ? s.a.as(await s.a.token(id, scope, undefined, s.share)) : s.a;
  const planned = await caller.one(id, s.crm, { scope, warming, ...s.request });
  if ((planned.status !== "relist" && !planned.relist) || s.uploads === false) return planned;
  const again = { servers: [s.crm], scope, ticket: planned.ticket };
  await caller.upload(id, { ...again, listings: [{ name: "crm", listing: { tools: [] }, ttlMs: s.ttlMs }] });
  await caller.report(id, { ...again, observations: [{ name: "crm", listMs: s.listMs }] });
  return planned;
}

/** Takes some turns, and gives all that an operator is then told of the last: by cause, its texts. */
async function told(s) {
  let looked = [];
  for (let turn = 0; turn < TURNS; turn++) {
    s.turn++;
    s.now += s.gapMs;
    await s.setTime(s.now);
    await s.before?.(s);
    if (s.warms) await planAndList(s, true).then(s.idle);
    const planned = await s.take(s);
    await s.after?.(s, planned);
    // With `late`, the look-up is to come while the listing is still under way.
    await (s.late ? s.held?.arrived : s.idle());
    looked = await lookUp(s);
    await s.late?.(s);
    await s.idle();
    await s.a.stats();
  }
  const { servers } = await s.a.stats(s.gapMs > HOUR_MS ? 168 : s.gapMs > MINUTE_MS ? 24 : 1);
  const advice = servers.find(({ name }) => name === "crm").advice.filter(({ until: end }) => !end);
  return [...advice.map(({ code, message }) => ({ cause: code, text: message })), ...looked];
}

/** What a look-up says of the latest turn. */
async function lookUp(s) {
  const state = await s.a.inspect(s.session(s)).catch(({ detail }) => detail);
  if (typeof state === "string") return [{ cause: /\((\w+)\)/.exec(state)?.[1], text: state }];
  const isNew = state.outageAt > (s.outageAt ?? 0);
  s.outageAt = state.outageAt;
  const { servers, drops } = explainSession(state);
  const rows = (s.readsDrops ? drops : servers).filter(({ name, at }) => name === "crm" && at >= s.now);
  return [...rows.flatMap((row) => row.because ?? []), ...(isNew ? [because("store_unavailable")] : [])];
}

test.each(CASES.flatMap(([cause, setting, ...remedies]) => remedies.map((remedy) => [cause, ...remedy, setting])))(
  "%s ends with: %s",
  async (cause, words, apply, { store = "redis", env, options, crm, says, ...rest }) => {
    const [all, server] = [await world(store, { ...WITH_KEYS, ...env }), await mcpServer(options)];
    const s = {
      ...{ ...all, server, crm: { name: "crm", url: server.url, ...crm }, turn: 0, gapMs: 1000 },
      ...{ now: Math.ceil(Date.now() / HOUR_MS + 1) * HOUR_MS, session: () => "s", scope: () => U1, take: planAndList },
      ...rest,
    };
    const texts = (await told(s)).filter((each) => each.cause === cause).map(({ text }) => text);
    expect(texts).not.toEqual([]);
    for (const text of texts) {
      expect([CAUSES[cause].remedy.includes(words), text.endsWith(CAUSES[cause].remedy)]).toEqual([true, true]);
      if (says) expect(text).toMatch(says);
    }

    await apply(s);
    // A remedy may cost one last cold turn, which is left a bucket behind.
    s.now += 2 * MINUTE_MS;
    if (s.gapMs < MINUTE_MS) await told(s).then(() => (s.now += MINUTE_MS));
    expect((await told(s)).filter((each) => each.cause === cause)).toEqual([]);
  },
  60_000,
);

test("every cause has a case", () => {
  expect(new Set(CASES.map(([cause]) => cause))).toEqual(new Set(Object.keys(CAUSES)));
});

test.each([
  ["a shared listing", { cacheScope: "public" }, {}, ["first", "s"]],
  ["an optimistic one of its scope", {}, { optimistic: true }, ["first", "s"]],
  ["an optimistic one that has expired", { ttlMs: 0 }, { optimistic: true }, ["s", "s"]],
  ["one that minTtlMs keeps", { ttlMs: 0 }, { minTtlMs: 60_000 }, ["s"], { minTtlMs: 0 }],
  ["a speaker's own, on their return", {}, { optimistic: true }, ["s", "s u2", "s"]],
])(
  "a look-up calls a turn warm that had %s, and advises nothing that is done already",
  async (_, options, more, turns, earlier) => {
    const [{ a, idle }, { url }] = [await world(), await mcpServer(options)];
    for (const _ of earlier ? [1, 2] : []) await a.one("s", { url, ...earlier }).then(idle);
    for (const [id, speaker = "u1"] of turns.map((turn) => turn.split(" ")))
      await a.one(id, { url, ...more }, { scope: { speaker } }).then(idle);
    const explained = explainSession(await a.inspect("s"));
    expect(explained.servers.map((row) => [row.name, row.because])).toEqual([["crm", undefined]]);
    expect(JSON.stringify(explained)).not.toContain("optimistic");
  },
);
