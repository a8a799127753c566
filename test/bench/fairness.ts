// One party's trouble, at the default caps, beside what it costs the others.
import { setTimeout as pause } from "node:timers/promises";
import { openTools } from "../../client/agent/index.ts";
import { ToolStoreClient } from "../../client/index.ts";
import { atEnd, endAll, tempDir } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { serveHttp, slowLink, until } from "../support/net.ts";
import { redisProcess } from "../support/redis.ts";
import { KEYS } from "../support/world.ts";
import { paced, show, timed } from "./figures.ts";
import { hugeServer } from "./size.ts";
import { SCOPE, stage } from "./stage.ts";

const never = new Promise(() => {});
let serial = 0;

/** The times of cold plans of one healthy server, which all have to list it. */
async function coldPlans(client, url, count) {
  const times = [];
  while (times.length < count) {
    const plan = async () => {
      const [server] = (await client.plan(`c${++serial}`, { scope: { serial }, servers: [{ name: "crm", url }] }))
        .servers;
      if (server.status !== "listed") throw new Error(`A healthy server was ${JSON.stringify(server)}.`);
    };
    times.push(await timed(plan));
  }
  return times;
}

/** 128 servers that never answer, at four origins. */
async function hangingServers() {
  const origins = await Promise.all([1, 2, 3, 4].map(() => serveHttp(() => {})));
  return Array.from({ length: 128 }, (_, i) => ({ name: `s${i}`, url: `${origins[i % 4]}/${i}` }));
}

/** Sends a plan that nobody reads. */
function abandon(client, id, request) {
  const control = new AbortController();
  atEnd(() => control.abort());
  client.plan(id, { scope: SCOPE, deadlineMs: 60_000, ...request }, control).catch(() => {});
}

export async function fairness(options) {
  for (const part of [hungPath, greedyToken, fullService, flush, slowRedis])
    if (part.name.includes(options.only ?? "")) await part(options).finally(endAll);
}

async function hungPath({ lists }) {
  const ours = await stage();
  const gateway = await mcpServer({ tools: lists[0], delayMs: 50, refuse: ({ url }) => url === "/hung" && never });
  await coldPlans(ours.client, gateway.url, 10);
  show("a cold plan of a gateway's server, idle", await coldPlans(ours.client, gateway.url, 20), "ms");
  const servers = [{ name: "hung", url: new URL("/hung", gateway.url).href }];
  const users = setInterval(() => abandon(ours.client, `u${++serial}`, { scope: { serial }, servers }), 100);
  await pause(8000);
  const times = await coldPlans(ours.client, gateway.url, 20).finally(() => clearInterval(users));
  show("  while another path hangs, for 10 new users a second", times, "ms");
}

async function greedyToken({ lists }) {
  const [ours, { url }] = [await stage(), await mcpServer({ tools: lists[0], delayMs: 50 })];
  const clientOf = (apiKey) => new ToolStoreClient({ url: ours.url, apiKey });
  await coldPlans(ours.client, url, 10);
  show("a cold plan, idle", await coldPlans(ours.client, url, 20), "ms");
  const greedy = clientOf((await ours.client.createToken({ session: "greedy", scope: SCOPE })).token);
  for (const servers of [await hangingServers(), await hangingServers()]) abandon(greedy, "greedy", { servers });
  await until(async () => (await ours.metric('preflights_in_flight{state="queued"}')) === 192);
  show("  while a token has 256 hanging servers: its tenant's", await coldPlans(ours.client, url, 20), "ms");
  show("  another tenant's", await coldPlans(clientOf(KEYS.other), url, 20), "ms");
}

async function fullService({ lists, rounds }) {
  const [ours, { url }] = [await stage(), await mcpServer({ tools: lists[0], delayMs: 50 })];
  const turns = async () => {
    const times = [];
    while (times.length < rounds) {
      const [begun, config] = [performance.now(), { mcpServers: { crm: { url } } }];
      const options = { sessionId: `t${++serial}`, scope: { serial }, config, cacheDir: tempDir(), preconnect: false };
      const turn = await openTools({ store: ours.client, ...options });
      times.push(performance.now() - begun);
      if (turn.tools.length === 0) throw new Error("The turn lost a healthy server.");
      await turn.close();
    }
    return times;
  };
  await turns();
  show("a runner's cold turn, idle", await turns(), "ms");
  for (const id of ["a", "b"]) abandon(ours.client, id, { servers: await hangingServers() });
  await until(async () => (await ours.metric('preflights_in_flight{state="running"}')) === 192);
  show("  while all its tenant's slots are held", await turns(), "ms");
}

async function flush({ lists }) {
  const [ours, server] = [
    await stage(),
    await mcpServer({ tools: lists[0], delayMs: 300, cacheScope: "public", ttlMs: 3_600_000 }),
  ];
  const servers = [{ name: "docs", url: server.url }];
  const known = Object.keys((await ours.client.plan("first", { scope: SCOPE, servers })).listings);
  const crowd = async (label) => {
    const before = server.listings;
    const plans = await paced(2000, 2, (user) => ours.client.plan(`f${user}`, { scope: { user }, servers, known }));
    const lost = plans.filter((plan) => plan.servers[0].status === "unavailable");
    show(`listings of a public server for 2,000 sessions, ${label}`, server.listings - before);
    show("  sessions that were shed", lost.length);
  };
  await crowd("known");
  await ours.redis.flushall();
  await crowd("flushed");
}

async function slowRedis() {
  const servers = [{ name: "huge", url: await hugeServer() }];
  for (const [label, reach] of Object.entries({ loopback: (url) => url, "25 MB/s": (url) => slowLink(url, 25e6) })) {
    const ours = await stage({ REDIS_URL: await reach((await redisProcess()).url) });
    const plans = [1, 2, 3, 4].map((i) => ours.client.plan(`h${i}`, { scope: { i }, servers, deadlineMs: 30_000 }));
    show(`four 16 MiB listings at once, to Redis over ${label}`, await timed(() => Promise.all(plans)), "ms");
    show("  times that Redis was thought down", await ours.metric("store_outages_total"));
  }
}
