import { setTimeout as pause } from "node:timers/promises";
import { serveHttp, textOf } from "../support/net.ts";
import { toolsOf } from "./catalogue.ts";
import { interleaved, show, showRatio, timed } from "./figures.ts";
import { requestFor, SCOPE, stage, upstreamsOf } from "./stage.ts";
import { wrk } from "./wrk.ts";

const MiB = 2 ** 20;

/** Ten times the servers and the bytes, in a service with a 256 MB heap. */
export async function growth({ lists, rounds }) {
  const tenfold = Array.from({ length: 10 }, (_, i) =>
    lists.map((tools) => tools.map((tool) => ({ ...tool, title: `${i}` }))),
  );
  const sideOf = async (given) => {
    const [ours, request] = [await stage({}, ["--max-old-space-size=256"]), requestFor(await upstreamsOf(given))];
    const resident = () => ours.processMetric("process_resident_memory_bytes");
    const [atRest, redisAtRest] = [await resident(), await ours.redisInfo("used_memory")];
    return async (round) => ({
      cold: await timed(() => ours.client.plan(`s${round}`, request)),
      warm: await ours.allWarm(() => timed(() => ours.client.plan(`s${round}`, request))),
      service: ((await resident()) - atRest) / MiB,
      redis: ((await ours.redisInfo("used_memory")) - redisAtRest) / MiB,
    });
  };
  const { usual, large } = await interleaved(rounds * 3, {
    usual: await sideOf(lists),
    large: await sideOf(tenfold.flat()),
  });
  const labels = {
    cold: "a cold plan",
    warm: "a warm plan",
    service: "the service's added memory",
    redis: "Redis's added memory",
  };
  for (const [field, label] of Object.entries(labels)) {
    const [ofUsual, ofLarge] = [usual, large].map((all) => all.map((each) => each[field]));
    show(`${label}, ten times the usual size`, ofLarge, label.includes("memory") ? "MiB" : "ms");
    showRatio("  beside the usual size", ofLarge, ofUsual);
  }
}

/** Warm plans, while listings just under the limit come in one after another: from a server, and from a runner. */
export async function intake({ lists, rounds, seconds }) {
  const [ours, request] = [await stage(), requestFor(await upstreamsOf(lists))];
  await ours.fill(request, 1000);
  const huge = {
    scope: SCOPE,
    deadlineMs: 30_000,
    servers: [{ name: "huge", url: await hugeServer(), refresh: true }],
  };
  const files = { scope: SCOPE, servers: [{ name: "huge", url: "stdio:huge" }] };
  const { ticket } = await ours.client.plan("files", files);
  const upload = { ...files, ticket, listings: [{ name: "huge", listing: { tools: toolsOf(15.9 * MiB) } }] };

  const load = async () => (await wrk(ours.url, request, { seconds, connections: 4 })).p99;
  const loadBeside = (path, json, times) => {
    const body = Buffer.from(JSON.stringify(json));
    const takeIn = async () => {
      const reply = await fetch(`${ours.url}/v1/sessions/${path}`, { method: "POST", headers: ours.headers, body });
      // Only its head is looked at: parsing it here would take a core from the service.
      const head = Buffer.from(await reply.arrayBuffer()).toString("utf8", 0, 500);
      if (!head.includes('"listed"')) throw new Error(head);
    };
    return async () => {
      const state = { isOver: false };
      const keepTaking = async () => {
        while (!state.isOver) times.push(await timed(takeIn));
      };
      const [ms] = await Promise.all([load().finally(() => Object.assign(state, { isOver: true })), keepTaking()]);
      return ms;
    };
  };

  await load();
  const took = { listings: [], uploads: [] };
  const p99 = await interleaved(rounds, {
    quiet: load,
    listings: loadBeside("huge/plan", huge, took.listings),
    uploads: loadBeside("files/listings", upload, took.uploads),
  });
  show("warm p99", p99.quiet, "ms");
  for (const kind of ["listings", "uploads"]) {
    show(`warm p99 while 16 MiB ${kind} are taken in`, p99[kind], "ms");
    showRatio("  beside the idle one", p99[kind], p99.quiet);
    show("  taking one in", took[kind], "ms");
  }
  show("times that Redis was thought down", await ours.metric("store_outages_total"));
}

export function hugeServer(bytes = 15.9 * MiB) {
  let serial = 0;
  return cheapServer(toolsOf(bytes), { firstName: () => `new${++serial}` });
}

/** By hand, with its page ready in bytes, so that the server takes next to no CPU. */
export function cheapServer(list, { firstName = () => "first", delayMs = 0 }) {
  const tools = Buffer.from(JSON.stringify(list).slice(1));
  return serveHttp(async (request, response) => {
    const { id, method } = JSON.parse(await textOf(request));
    if (delayMs > 0) await pause(delayMs);
    if (method === "initialize") return response.writeHead(400).end();
    response.writeHead(200, { "content-type": "application/json" }).write(`{"jsonrpc":"2.0","id":${id},"result":`);
    if (method !== "tools/list")
      return response.end('{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}}');
    response.write(`{"tools":[{"name":"${firstName()}","inputSchema":{}},`);
    response.write(tools);
    response.end("}}");
  });
}
