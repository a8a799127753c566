import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { until } from "../support/net.ts";
import { outputOf } from "../support/processes.ts";
import { toolsOf } from "./catalogue.ts";
import { interleaved, quantile, show } from "./figures.ts";
import { hugeServer } from "./size.ts";
import { requestFor, SCOPE, stage, upstreamsOf } from "./stage.ts";

const MiB = 2 ** 20;

/** Many 10 MiB listings at once, and many such uploads, on a 512 MB heap. The peak is read from Linux's /proc. */
export async function flood() {
  const servers = [{ name: "huge", url: await hugeServer(10 * MiB) }];
  await measure("listings", 64, async (_, i) => [`s${i}/plan`, { scope: { i }, servers, deadlineMs: 60_000 }]);

  const request = { scope: SCOPE, servers: [{ name: "huge", url: "stdio:huge" }] };
  const listings = [{ name: "huge", listing: { tools: toolsOf(10 * MiB) } }];
  await measure("uploads", 24, async ({ client }, i) => [
    `s${i}/listings`,
    { ...request, ticket: (await client.plan(`s${i}`, request)).ticket, listings },
  ]);
}

async function measure(label, count, requestOf) {
  const ours = await stage({}, ["--max-old-space-size=512"]);
  const peak = () => Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${ours.pid}/status`, "utf8"))[1]) / 1024;
  const requests = await Promise.all(Array.from({ length: count }, (_, i) => requestOf(ours, i)));
  const bodies = requests.map(([path, json]) => [path, Buffer.from(JSON.stringify(json))]);
  const idle = peak();
  const heads = await Promise.all(
    bodies.map(async ([path, body]) => {
      const reply = await fetch(`${ours.url}/v1/sessions/${path}`, { method: "POST", headers: ours.headers, body });
      return Buffer.from(await reply.arrayBuffer()).toString("utf8", 0, 500);
    }),
  );
  const [finished, refused] = ['"listed"', '"overloaded"'].map(
    (word) => heads.filter((head) => head.includes(word)).length,
  );
  if (finished + refused !== count) throw new Error(heads.find((head) => !/"listed"|"overloaded"/.test(head)));
  show(`${count} ${label} of 10 MiB at once: finished`, finished);
  show("  refused as overloaded", refused);
  show("  the service's peak memory", peak(), "MiB");
  show("  its peak before them", idle, "MiB");
  show("  times that Redis was thought down", await ours.metric("store_outages_total"));
}

/** A hundred warm plans a second, with servers that take 300 ms a request, while Redis is frozen for 3 s. */
export async function freeze({ lists, rounds }) {
  const [ours, upstreams] = [await stage(), await upstreamsOf(lists, 300)];
  const request = requestFor(upstreams);
  await ours.fill(request, 1000);
  const known = Object.keys((await ours.client.plan("s1", request)).listings);
  const unavailable = async (signal) => {
    await until(() => ours.client.getStats());
    const plans = [];
    for (
      const begun = performance.now();
      plans.length < 300;
      await pause(begun + plans.length * 10 - performance.now())
    ) {
      if (plans.length === 0) ours.signalRedis(signal);
      plans.push(ours.client.plan(`s${plans.length + 1}`, { ...request, known }));
    }
    ours.signalRedis("SIGCONT");
    const servers = (await Promise.all(plans)).flatMap((plan) => plan.servers);
    return (100 * servers.filter(({ status }) => status === "unavailable").length) / servers.length;
  };
  const shares = await interleaved(rounds, {
    idle: () => unavailable("SIGCONT"),
    frozen: () => unavailable("SIGSTOP"),
  });
  show("servers that were unavailable", shares.idle, "%");
  show("  while Redis was frozen", shares.frozen, "%");
}

/** Two thousand new sessions in 4 s, with servers that take 50 ms a request. Each probe comes on a new connection. */
export async function stampede({ lists }) {
  const [ours, upstreams] = [await stage(), await upstreamsOf(lists, 50)];
  const request = requestFor(upstreams);
  const known = Object.keys((await ours.client.plan("warm", request)).listings);
  const script = join(import.meta.dirname, "probes.js");
  const probes = async () => {
    const given = JSON.stringify({ url: ours.url, headers: ours.headers, request: { ...request, known }, ms: 4000 });
    return JSON.parse(await outputOf(process.execPath, [script, given]));
  };
  await probes();
  const [idle, probing, plans] = [await probes(), probes(), []];
  for (
    const begun = performance.now();
    plans.length < 2000;
    await pause(begun + plans.length * 2 - performance.now())
  ) {
    const unanswered = () => ({ servers: upstreams.map(() => ({ status: "no answer in time" })) });
    plans.push(ours.client.plan(`new${plans.length}`, { ...request, known }).catch(unanswered));
  }
  const [busy, servers] = [await probing, (await Promise.all(plans)).flatMap((plan) => plan.servers)];
  for (const [kind, label] of Object.entries({ plan: "a warm plan", ready: "/readyz" })) {
    show(`${label}, idle`, idle[kind], "ms");
    show("  in the stampede", busy[kind], "ms");
    for (const [name, all] of Object.entries({ idle, "in the stampede": busy }))
      show(`  its p99, ${name}`, quantile(all[kind], 0.99), "ms");
  }
  for (const answer of new Set(servers.map(({ status, error }) => error?.code ?? status)))
    show(`servers: ${answer}`, servers.filter(({ status, error }) => (error?.code ?? status) === answer).length);
}
