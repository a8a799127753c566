import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { until } from "../support/net.ts";
import { outputOf } from "../support/processes.ts";
import { toolsOf } from "./catalogue.ts";
import { interleaved, paced, quantile, show, showRatio } from "./figures.ts";
import { cheapServer, hugeServer } from "./size.ts";
import { requestFor, SCOPE, stage, upstreamsOf } from "./stage.ts";

import { wrk } from "./wrk.ts";

const MiB = 2 ** 20;
const UNANSWERED = { servers: [{ status: "unanswered" }] };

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
export async function stampede({ lists, rounds }) {
  const urls = await Promise.all(lists.map((tools) => cheapServer(tools, { delayMs: 50 })));
  const asked = requestFor(urls.map((url) => ({ url })));
  const script = join(import.meta.dirname, "probes.js");
  const replica = async () => {
    const ours = await stage();
    const request = { ...asked, known: Object.keys((await ours.client.plan("warm", asked)).listings) };
    const probes = async () => {
      const given = JSON.stringify({ url: ours.url, headers: ours.headers, request, ms: 4000 });
      return JSON.parse(await outputOf(process.execPath, [script, given]));
    };
    const crowd = async (idOf) => {
      const made = paced(2000, 2, (i) => ours.client.plan(idOf(i), request).catch(() => UNANSWERED));
      const [probed, plans] = await Promise.all([probes(), made]);
      const gauges = ["cold_plans_waiting", 'preflights_in_flight{state="running"}'];
      await until(async () => (await Promise.all(gauges.map(ours.metric))).every((count) => count === 0), 30_000);
      return { ...probed, plans };
    };
    return { ours, request, probes, crowd };
  };

  const { ours, request, probes, crowd } = await replica();
  await crowd((i) => `first.${i}`);
  await ours.fill(asked, 1000);
  await wrk(ours.url, request, { seconds: 5 });
  const times = await interleaved(rounds, {
    idle: probes,
    warm: () => crowd(() => "warm"),
    busy: (round) => crowd((i) => `${round}.${i}`),
    async fresh() {
      const fresh = await replica();
      return fresh.crowd(String).finally(() => process.kill(fresh.ours.pid, "SIGKILL"));
    },
  });

  for (const [kind, label] of Object.entries({ plan: "a warm plan", ready: "/readyz" })) {
    for (const [name, share] of Object.entries({ median: 0.5, p99: 0.99 })) {
      const of = (side) => times[side].map((round) => quantile(round[kind], share));
      show(`${label}, ${name}, idle`, of("idle"), "ms");
      show("  beside as many warm plans", of("warm"), "ms");
      show("  in the stampede", of("busy"), "ms");
      showRatio("    beside the idle one", of("busy"), of("idle"));
      show("  in one on a replica that has just said it is ready", of("fresh"), "ms");
      showRatio("    beside the idle one", of("fresh"), of("idle"));
      show("    in the worst round", Math.max(...of("fresh")), "ms");
    }
  }
  const plans = times.busy.flatMap((round) => round.plans);
  const outcomes = plans.map(({ servers }) => {
    const all = new Set(servers.map(({ status, error }) => error?.code ?? status));
    return all.size === 1 ? `all ${[...all]}` : "only some listed";
  });
  for (const outcome of new Set(outcomes))
    show(`sessions with ${outcome}`, (100 * outcomes.filter((each) => each === outcome).length) / plans.length, "%");
}
