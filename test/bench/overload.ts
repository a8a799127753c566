import { readFileSync } from "node:fs";
import { toolsOf } from "./catalogue.ts";
import { show } from "./figures.ts";
import { hugeServer } from "./size.ts";
import { SCOPE, stage } from "./stage.ts";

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
