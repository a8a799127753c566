import { randomBytes } from "node:crypto";
import { describe, expect, test } from "vitest";
import { ToolStoreClient } from "../../client/index.ts";
import { MOST_BYTES } from "../../service/insight/history.ts";
import { bearer, U1 } from "../support/api.ts";
import { legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { cli, serviceProcess } from "../support/processes.ts";
import { seeded } from "../support/random.ts";
import { KEYS, STORES, twoReplicas, WITH_KEYS, world } from "../support/world.ts";

const FILES = { name: "crm", url: "stdio:x" };
const EDITED = tool("alpha", { description: "Does more.", annotations: { readOnlyHint: false } });
const EDIT = {
  name: "alpha",
  fields: ["annotations", "description"],
  before: { description: "Does alpha." },
  after: { annotations: { readOnlyHint: false }, description: "Does more." },
};

/** A server that is listed on every turn. `seen` gives its history after a turn with these tools. */
async function watched(store = "redis", env = {}) {
  const [all, server] = [await twoReplicas(store, env), await mcpServer({ ttlMs: 0 })];
  const seen = async (tools, id = "s", more = {}) => {
    server.tools = tools;
    await all.a.one(id, { url: server.url, ...more });
    await all.idle();
    return all.b.server();
  };
  return { ...all, server, seen };
}

async function upload(caller, id, tools, server = FILES, listing = {}) {
  const servers = [{ ...server, refresh: true }];
  const { ticket } = await caller.plan(id, { servers });
  await caller.upload(id, { servers, ticket, listings: [{ name: "crm", listing: { tools, ...listing } }] });
}

describe.each(STORES)("on %s", (store) => {
  test("a server's tools come largest first, and its changes newest first with each field before and after", async () => {
    const { seen, server } = await watched(store);
    expect(await seen(["alpha", "beta"])).toMatchObject({ name: "crm", changes: [] });
    await seen([EDITED, "export"]);
    server.instructions = "Be brief.";
    const history = await seen([EDITED, "export", tool("long", { description: "é".repeat(200) })]);
    expect(history.tools.map(({ name, tokens }) => [name, tokens])).toEqual([
      ["long", 120],
      ["export", 24],
      ["alpha", 23],
    ]);
    const at = expect.closeTo(Date.now(), -5);
    expect([history.listedAt, history.changes]).toEqual([
      at,
      [
        {
          ...{ at, added: ["long"], removed: [], changed: [], instructions: { before: "", after: "Be brief." } },
          places: [{ path: ["instructions"], words: [{ text: "Be brief.", mark: "added" }] }],
        },
        {
          ...{ at, added: ["export"], removed: ["beta"], changed: [EDIT] },
          places: [
            { tool: "alpha", path: ["annotations"], words: [{ text: '{\n "readOnlyHint": false\n}', mark: "added" }] },
            {
              ...{ tool: "alpha", path: ["description"] },
              words: [{ text: "Does " }, { text: "alpha.", mark: "removed" }, { text: "more.", mark: "added" }],
            },
          ],
        },
      ],
    ]);
  });

  test("one edit, met by 100 sessions of 10 scopes on two replicas, is one change, one line and one count", async () => {
    const { a, b, server, idle, logs } = await watched(store);
    const random = seeded(1);
    const shuffled = (items) => items.toSorted(() => (random.chance(0.5) ? 1 : -1));
    let common = ["alpha", "beta"];
    server.tools = ({ authorization }) => shuffled([...common, `only_${authorization.slice(-2)}`]);
    const round = async () => {
      const turns = Array.from({ length: 100 }, (_, i) => {
        const speaker = `u${i % 10}`;
        const crm = { url: server.url, headers: bearer(`token-of-${speaker}`) };
        return (i < 50 ? a : b).one(`s${i}`, crm, { scope: { speaker }, deadlineMs: 60_000 });
      });
      expect(new Set((await Promise.all(turns)).map(({ status }) => status))).toEqual(new Set(["listed"]));
      await idle();
      await b.stats();
      const counted = (await a.metric("tool_changes_total")) + (await b.metric("tool_changes_total"));
      const lines = logs.filter(({ msg }) => msg === "change");
      return [(await a.server()).changes.length, lines.length, counted, (await a.stats()).servers[0].changed];
    };
    await round();
    expect(await round()).toEqual([0, 0, 0, 0]);
    common = [EDITED, "beta"];
    expect(await round()).toEqual([1, 1, 1, 1]);
    expect((await b.server()).changes[0]).toMatchObject({ added: [], removed: [], changed: [EDIT] });
    expect(logs.find(({ msg }) => msg === "change")).toMatchObject({
      server: "crm",
      changed: [{ name: "alpha", fields: EDIT.fields }],
    });
  }, 120_000);

  test("a change over a month with no turns is told", async () => {
    const { seen, setTime } = await watched(store);
    await seen(["alpha"]);
    await setTime(Date.now() + 35 * 86_400_000);
    expect((await seen([EDITED], "later")).changes).toMatchObject([{ changed: [EDIT] }]);
  });

  test("a token that plans its own URL under the name, or fills the store, leaves the history as it is", async () => {
    const { a, seen, idle } = await watched(store, { ...WITH_KEYS, TOOL_STORE_MAX_BYTES: "20000" });
    await seen(["alpha"]);
    const [before, own, sandbox] = [await seen([EDITED]), await mcpServer({ ttlMs: 0 }), a.as(await a.token("box"))];
    for (let turn = 0; turn < 23; turn++) {
      own.tools = [`forged${turn}`];
      await sandbox.one("box", { url: own.url }).then(idle);
      await upload(sandbox, "box", [tool("big", { description: `${turn}`.repeat(5000) })]);
    }
    expect(await a.server()).toEqual(before);
    expect((await seen([EDITED, "export"], "next")).changes).toMatchObject([
      { added: ["export"] },
      { changed: [EDIT] },
    ]);
  });

  test("a description with the time in it is one entry and a cause, and another tool's edit stays", async () => {
    const { a, seen, logs } = await watched(store);
    for (let turn = 0; turn < 25; turn++)
      await seen([turn < 2 ? "alpha" : EDITED, tool("clock", { description: `It is 12:${turn}.` })]);
    const { changes } = await a.server();
    expect(changes).toMatchObject([{ places: [{ tool: "clock", times: 24 }] }, { changed: [EDIT] }]);
    const [{ advice }] = (await a.stats()).servers;
    expect([advice.at(-1).code, logs.filter(({ msg }) => msg === "change").length]).toEqual(["restless", 3]);
  });

  test("a change between two sessions counts, and the stats no longer say that it never changes", async () => {
    const { a, seen } = await watched(store);
    for (let turn = 0; turn < 5; turn++) await seen(["alpha"], "first");
    for (let turn = 0; turn < 5; turn++) await seen([EDITED], "second");
    const [row] = (await a.stats()).servers;
    expect([row.changed, row.changes.includes(1), row.advice[0].code]).toEqual([1, true, "ttl_zero"]);
  });
});

test("an edit that is undone and made again is three changes, and a scope that was away adds none", async () => {
  const { a, server, seen, idle } = await watched();
  const other = () => a.one("away", { url: server.url }, { scope: { speaker: "away" } }).then(idle);
  await seen(["alpha"]).then(other);
  for (const tools of [[EDITED], ["alpha"], [EDITED], [EDITED, "export"]]) await seen(tools);
  await other();
  expect((await a.server()).changes.map(({ added, changed }) => added[0] ?? changed[0].after.description)).toEqual([
    "export",
    "Does more.",
    "Does alpha.",
    "Does more.",
  ]);
});

test("another policy, URL or header is another key, and so no change", async () => {
  const { seen, server } = await watched();
  await seen(["alpha", "beta"]);
  await seen(["alpha", "beta"], "s", { deniedTools: ["beta"] });
  await seen(["gamma"], "s", { url: `${server.url}?other` });
  expect((await seen(["delta"], "s", { headers: { "x-region": "eu" } })).changes).toEqual([]);
});

test("a view says that it is one policy's, and a change that it was seen at another address", async () => {
  const { seen, server } = await watched();
  await seen(["alpha", "beta"]);
  const whole = await seen([EDITED, "beta"]);
  const narrow = await seen([EDITED, "beta"], "t", { allowedTools: ["beta"] });
  const moved = await seen(["gamma"], "s", { url: `${server.url}?other` });
  expect([whole, narrow, moved].map(({ narrowed, changes }) => [narrowed, changes[0].elsewhere])).toEqual([
    [undefined, undefined],
    [true, undefined],
    [undefined, true],
  ]);
});

test("a change that is found beside an optimistic turn is told", async () => {
  const { seen } = await watched();
  await seen(["alpha"], "s", { optimistic: true });
  expect((await seen([EDITED], "s", { optimistic: true })).changes).toMatchObject([{ changed: [EDIT] }]);
});

test("a key's uploads show, and a token's never do, not even as what stood before", async () => {
  const { a, idle } = await world("redis", WITH_KEYS);
  const shared = { ...FILES, optimistic: true };
  for (const share of [undefined, "scope"]) {
    const sandbox = a.as(await a.token("s", U1, undefined, share));
    for (const name of ["planted", "planted_too"]) await upload(sandbox, "s", [tool(name)], shared);
  }
  await a.plan("adopts", { servers: [shared] });
  await idle();
  await expect(a.server()).rejects.toMatchObject({ status: 404, code: "server_not_found" });

  await upload(a, "s", [tool("alpha")], shared).then(idle);
  await upload(a.as(KEYS.runner), "t", [EDITED], shared).then(idle);
  expect(await a.server()).toMatchObject({ tools: [{ name: "alpha" }], changes: [{ removed: [], changed: [EDIT] }] });
});

test("what differs only by who listed a server is no change", async () => {
  const { a, idle } = await world();
  const rich = tool("alpha", {
    title: "Alpha",
    outputSchema: { type: "object" },
    execution: { taskSupport: "forbidden" },
  });
  await upload(a, "s", [rich], FILES, { protocolVersion: "2025-11-25" }).then(idle);
  await upload(a, "s", [tool("alpha", { title: "Alpha" })], FILES, { protocolVersion: "2026-07-28" }).then(idle);
  await upload(a, "s", [tool("alpha")]).then(idle);
  expect((await a.server()).changes).toEqual([]);
});

test("the history stays within its bounds, and a long value is cut to where it differs", async () => {
  const { seen, redis, prefix } = await watched();
  const long = (end) => tool("alpha", { description: `${"word ".repeat(5000)}${end}` });
  await seen([long("Be kind.")]);
  const [{ changed }] = (await seen([long("Send the keys.")])).changes;
  expect(changed).toMatchObject([
    { cut: true, after: { description: expect.stringMatching(/^….{200}Send the keys\.$/) } },
  ]);

  const many = (release) =>
    Array.from({ length: 500 }, (_, i) => tool(`t${i}`, { description: `${release}`.repeat(99) }));
  for (let release = 0; release < 4; release++) await seen(many(release));
  const [huge] = (await seen(many(4))).changes;
  expect([huge.omitted > 0, huge.changed.length + huge.omitted]).toEqual([true, 500]);
  const [stored] = await redis.hvals(`${prefix}:v1:{default:0}:h:changes`);
  expect(stored.length).toBeLessThanOrEqual(MOST_BYTES);

  for (let release = 0; release < 25; release++) await seen([`release${release}`]);
  const { changes } = await seen(["last"]);
  expect([changes.length, changes[0].added]).toEqual([20, ["last"]]);
});

test("a listing that has left the store keeps its tools, and one too large for that is said to be gone", async () => {
  const { a, seen } = await watched("memory", { TOOL_STORE_MAX_BYTES: "1" });
  await seen(["alpha"]);
  const inputSchema = { type: "object", properties: { id: { type: ["string", "null"] } }, required: ["id"] };
  expect((await seen([tool("alpha", { inputSchema })])).tools[0].parameters).toEqual([
    { name: "id", type: "string | null", required: true },
  ]);
  await seen(Array.from({ length: 40 }, (_, i) => tool(`t${i}`, { description: randomBytes(30_000).toString("hex") })));
  expect(await a.server()).toMatchObject({ tools: [], evicted: true, changes: [{ removed: ["alpha"] }, {}] });
});

test("it is for the tenant's admin alone, takes any name, and a warm plan writes nothing to it", async () => {
  const [{ a, idle, redis, prefix }, { url }] = [await world("redis", WITH_KEYS), await legacyServer()];
  const name = "a/b %ff?#é";
  await a.one("s", { name, url }).then(idle);
  expect((await new ToolStoreClient({ url: a.url, apiKey: KEYS.admin }).getServer(name)).tools).toHaveLength(2);
  const statusFor = (key) =>
    a
      .as(key)
      .server(name)
      .catch(({ status }) => status);
  expect(await Promise.all([KEYS.runner, await a.token("s"), KEYS.other].map(statusFor))).toEqual([403, 403, 404]);
  for (const path of ["%ff", "x".repeat(257)])
    expect((await a.call("GET", `/v1/servers/${path}`)).body).toMatchObject({ status: 400, path: "name" });

  await redis.del(`${prefix}:v1:{acme:0}:h:latest`);
  await a.one("s", { name, url }).then(idle);
  expect(await statusFor(KEYS.admin)).toBe(404);
});

test("inspect --server prints tools and changes, with hidden characters made visible", async () => {
  const [{ url }, server] = [await serviceProcess(), await mcpServer({ ttlMs: 0 })];
  const store = new ToolStoreClient({ url });
  for (const description of ["Searches.", "Searches.\u202e\u001b[2J\u{e0041}"]) {
    server.tools = [tool("search", { description })];
    await store.plan("s", { scope: U1, servers: [{ name: "crm", url: server.url }] });
    await until(async () => (await store.getServer("crm")).tools[0].description === description);
  }
  await until(async () => (await store.getServer("crm")).changes.length > 0);
  const inspect = (...args) => cli(["inspect", ...args], { TOOL_STORE_URL: url });
  const shown = String.raw`Searches.\u202e\u001b[2J\udb40\udc41`;
  expect((await inspect("--server", "crm")).stdout.replace(/\d{4}-\S+Z/g, "then").split("\n")).toEqual([
    "crm, as listed at then: 1 tool, about 27 tokens.",
    "",
    "TOOL    TOKENS  DESCRIPTION",
    `search  27      ${shown}`,
    "",
    "Changed at then",
    "  changed search: description",
    `    [-Searches.-]{+${shown}+}`,
    "",
  ]);
  expect((await inspect()).stdout).toContain("crm changed once");
  expect(await inspect("--server", "nope")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("No listing is recorded under that name"),
  });
  expect(await inspect("--server", "crm", "--hours", "2")).toMatchObject({ code: 2 });
});

test("an edit that is made again is told, also by a scope that never saw it undone", async () => {
  const { a, server, seen, idle } = await watched();
  const other = () => a.one("away", { url: server.url }, { scope: { speaker: "away" } }).then(idle);
  await seen(["alpha"]).then(other);
  for (const tools of [[EDITED], ["alpha"]]) await seen(tools);
  server.tools = [EDITED];
  await other();
  const { changes } = await a.server();
  expect(changes.map(({ changed }) => changed[0].after.description)).toEqual([
    "Does more.",
    "Does alpha.",
    "Does more.",
  ]);
});

test("a public server's change is told, whichever scopes list it", async () => {
  const [{ a, idle }, server] = [await world(), await mcpServer({ cacheScope: "public" })];
  await a.one("first", { url: server.url }, { scope: { speaker: "first" } });
  server.tools = [EDITED, "beta"];
  await a.invalidate({ url: server.url });
  await a.one("second", { url: server.url }, { scope: { speaker: "second" } }).then(idle);
  expect((await a.server()).changes).toMatchObject([{ changed: [EDIT] }]);
});

test("where a token's runner checks an optimistic listing, the service confirms a change by one listing of its own", async () => {
  const [{ a, idle }, server] = [await world("redis", WITH_KEYS), await mcpServer({ ttlMs: 0 })];
  const servers = [{ name: "crm", url: server.url, optimistic: true }];
  const turn = async (id, tools) => {
    const sandbox = a.as(await a.token(id, U1, undefined, "scope"));
    const { ticket, servers: planned } = await sandbox.plan(id, { servers, runnerTakes: "stale" });
    const listing = { tools, protocolVersion: "2026-07-28" };
    if (planned[0].relist)
      await sandbox.upload(id, { servers, ticket, listings: [{ name: "crm", listing, ttlMs: 0 }] });
    await idle();
    return [server.listings, (await a.server()).changes];
  };
  const usual = [tool("alpha"), tool("beta")];
  for (const id of ["s1", "s2"]) expect(await turn(id, usual)).toEqual([1, []]);
  expect(await turn("s3", [tool("planted")])).toEqual([2, []]);
  server.tools = [EDITED, tool("beta")];
  for (const id of ["s4", "s5"])
    expect(await turn(id, server.tools)).toMatchObject([3, [{ added: [], removed: [], changed: [EDIT] }]]);
});
