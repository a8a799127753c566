// Prints what this version stores, as a fixture for later ones: tsx test/store/record-dump.ts > test/fixtures/dump-vN.json
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { KeptListings } from "../../client/turn/kept-listings.ts";
import { bearer, U1, U2 } from "../support/api.ts";
import { endAll, tempDir } from "../support/cleanup.ts";
import { legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { startRedis } from "../support/redis.ts";
import { WITH_KEYS, world } from "../support/world.ts";

process.env.TEST_REDIS_URL = (await startRedis()).url;
const { a, redis, keys, setTime, idle } = await world("redis", { ...WITH_KEYS, TOOL_STORE_REDIS_PREFIX: "mts" });
// The store's clock never runs backward, so whoever loads the dump finds it standing here.
await setTime(Date.UTC(2100, 0, 1, 0, 0, 30));

const servers = [
  {
    name: "crm",
    url: (await legacyServer()).url,
    headers: { ...bearer("first-token"), "X-Region": "eu" },
    deniedTools: ["beta"],
  },
  { name: "docs", url: (await mcpServer({ cacheScope: "public" })).url },
  { name: "files", url: "stdio:files", allowedTools: ["ls"] },
  { name: "bills", url: (await mcpServer({ refuse: () => 503 })).url },
];
const request = { scope: U1, servers, clientCapabilities: { roots: {} } };
await a.plan("chat", { ...request, scope: U2 });
const { ticket } = await a.plan("chat", request);
await a.upload("chat", {
  ...request,
  ticket,
  listings: [{ name: "files", listing: { tools: [{ name: "ls", inputSchema: {} }] } }],
});
const plan = await a.plan("chat", request);

const invalidated = {
  bySession: { session: "bySession" },
  byServer: { session: "byServer", server: "crm" },
  byScope: { scope: { speaker: "byScope" } },
  byUrl: { url: `${servers[0].url}?old` },
};
const voided = {};
for (const [id, target] of Object.entries(invalidated)) {
  voided[id] = { scope: { speaker: id }, servers: [{ name: "crm", url: target.url ?? servers[0].url }] };
  await a.plan(id, voided[id]);
  await a.invalidate(target);
}

// A parked scope, a shared upload, and the servers that a session has called.
const optimistic = { scope: U1, servers: [servers[0], servers[2]].map((each) => ({ ...each, optimistic: true })) };
await a.upload("parked", {
  ...optimistic,
  ticket: (await a.plan("parked", optimistic)).ticket,
  listings: [{ name: "files", listing: { tools: [{ name: "ls", inputSchema: {} }] } }],
});
await a.report("parked", { ...optimistic, observations: [{ name: "crm", called: true }] });
await a.plan("parked", { ...optimistic, scope: U2 });

// Repeated drops, and a listing that was never uploaded.
const unfinished = { servers: [{ name: "zero", url: (await mcpServer({ ttlMs: 0 })).url }, servers[2]] };
for (let turn = 0; turn < 4; turn++) await a.plan("unfinished", unfinished);

// What a token that shares has listed and uploaded, and a session that is being warmed.
const sharing = { ...optimistic, scope: { speaker: "sharing" } };
const sandbox = a.as(await a.token("sandbox", sharing.scope, undefined, "scope"));
await sandbox.upload("sandbox", {
  ...sharing,
  ticket: (await sandbox.plan("sandbox", sharing)).ticket,
  listings: [
    { name: "files", listing: { tools: [], resourceTemplates: [{ name: "file", uriTemplate: "file:///{path}" }] } },
  ],
});
await a.plan("warming", { servers: [servers[2]], warming: true });

// A change to a server's tools, and the part of a key that changed.
const edited = await mcpServer({ ttlMs: 0, tools: [tool("search", { description: "Before" })] });
await a.one("edited", { name: "edited", url: edited.url });
edited.tools = [tool("search", { description: "After" }), tool("export")];
await a.one("edited", { name: "edited", url: edited.url });
await a.one("edited", { name: "edited", url: edited.url, headers: { "X-Region": "eu" }, optimistic: true });

// A token that has been checked once, and a listing that echoes a credential.
const withToken = (token) => ({ servers: [{ ...servers[0], headers: bearer(token) }, servers[2]] });
const first = await a.plan("rotating", withToken("one"));
const echo = { name: "files", listing: { tools: [] }, credentialEchoed: true };
await a.upload("rotating", { ...withToken("one"), ticket: first.ticket, listings: [echo] });
const checked = { name: "crm", checked: true, digest: first.servers[0].digest };
await a.report("rotating", { ...withToken("two"), observations: [checked] });
await idle();

const expected = {
  edited: { history: (await a.call("GET", "/v1/servers/edited")).body, session: await a.inspect("edited") },
  rotating: withToken("three"),
  sharing,
  unfinished: await a.inspect("unfinished"),
  week: await a.stats(168),
  optimistic,
  request,
  plan,
  voided,
  session: await a.inspect("chat"),
  minute: (await a.call("GET", "/v1/stats")).body.minutes.at(-1),
};

const readers = {
  string: (key) => redis.get(key),
  // Baselines are compressed, and Latin-1 keeps each byte.
  hash: async (key) =>
    key.endsWith(":baselines")
      ? Object.fromEntries(
          Object.entries(await redis.hgetallBuffer(key)).map(([field, bytes]) => [field, bytes.toString("latin1")]),
        )
      : redis.hgetall(key),
  zset: (key) => redis.zrange(key, 0, -1, "WITHSCORES"),
};
const stored = {};
for (const key of (await keys()).sort()) stored[key.slice("mts:".length)] = await readers[await redis.type(key)](key);

const cacheDir = tempDir();
new KeptListings(cacheDir, "client", "chat").replace(plan.listings);
const [name] = readdirSync(join(cacheDir, "listings"));
console.log(
  JSON.stringify({ stored, kept: { name, text: readFileSync(join(cacheDir, "listings", name), "utf8") }, expected }),
);
await endAll();
