import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { interleaved, quantile, show, showRatio, timed } from "./figures.ts";
import { requestFor, stage, upstreamsOf } from "./stage.ts";
import { wrk } from "./wrk.ts";

const DELAY_MS = 50;

/** Each side ends with the listings parsed, in the caller's hands. */
export async function latency({ lists, rounds }) {
  const [ours, upstreams] = [await stage(), await upstreamsOf(lists, DELAY_MS)];
  const request = requestFor(upstreams);
  await ours.fill(request, 1000);
  // A replica in use has its code compiled.
  await wrk(ours.url, request, { seconds: 2 });
  const known = Object.keys((await ours.client.plan("s1", request)).listings);
  let serial = 0;

  const plan = (status, id, given) =>
    timed(async () => {
      const { servers } = await ours.client.plan(id, given);
      if (servers.some((server) => server.status !== status)) throw new Error(JSON.stringify(servers));
    });
  const typical = async (given) => quantile((await interleaved(20, { ms: () => plan("reused", "s1", given) })).ms, 0.5);
  const sides = {
    official: () => listOfficially(request.servers),
    // A header of its own makes each server a stranger, whose era has to be found out.
    cold: () => plan("listed", `cold${++serial}`, requestFor(upstreams, { "x-run": String(serial) })),
    again: () => plan("listed", `again${++serial}`, request),
    relist: () => plan("listed", "relist", { ...request, servers: [{ ...request.servers[0], refresh: true }] }),
    warm: () => typical(request),
    known: () => typical({ ...request, known }),
  };
  await interleaved(5, sides);
  const ms = await interleaved(rounds * 3, sides);
  show(`the official client, ${DELAY_MS} ms a request`, ms.official, "ms");
  show("one warm plan", ms.warm, "ms");
  showRatio("  sooner by", ms.official, ms.warm);
  show("one warm plan, every digest known", ms.known, "ms");
  showRatio("  sooner by", ms.official, ms.known);
  show("a cold plan, servers never seen", ms.cold, "ms");
  showRatio("  beside the official client", ms.cold, ms.official);
  show("a cold plan, servers seen in another session", ms.again, "ms");
  showRatio("  beside the official client", ms.again, ms.official);
  show("a relist of a known 2026 server", ms.relist, "ms");
}

/** All servers side by side. Closing is not counted. */
async function listOfficially(servers) {
  const clients = servers.map(
    () => new Client({ name: "bench", version: "1" }, { versionNegotiation: { mode: "auto" } }),
  );
  const list = async ({ url, headers }, i) => {
    await clients[i].connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
    await clients[i].listTools();
  };
  const ms = await timed(() => Promise.all(servers.map(list)));
  await Promise.all(clients.map((client) => client.close()));
  return ms;
}
