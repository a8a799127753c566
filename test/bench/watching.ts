import { ERROR_CODES, REASONS, STATUSES } from "../../core/api/codes.ts";
import { MOST_NAMES, TIERS } from "../../service/store/tallies.ts";
import { serveHttp } from "../support/net.ts";
import { redisPair } from "../support/world.ts";
import { interleaved, show, showRatio, timed } from "./figures.ts";
import { requestFor, stage, upstreamsOf } from "./stage.ts";
import { wrk } from "./wrk.ts";

/** What a week of stats costs, and what tracing does. */
export async function watching({ lists, rounds, seconds }) {
  const times = (count) => Array.from({ length: count }, (_, i) => `ms:${40 + i}`);
  const usual = [
    "status:reused",
    "status:listed",
    "waited",
    "unchanged",
    "reason:expired",
    "wait:expired",
    ...times(14),
  ];
  const kinds = { status: STATUSES, reason: REASONS, wait: REASONS, error: ERROR_CODES };
  const all = [
    ...Object.entries(kinds).flatMap(([kind, codes]) => codes.map((code) => `${kind}:${code}`)),
    ...times(55),
  ];
  await week("10 servers with 20 counts each", 10, usual, rounds);
  await week(`${MOST_NAMES} servers with ${all.length} each`, MOST_NAMES, all, rounds);

  const request = requestFor(await upstreamsOf(lists));
  const endpoint = await serveHttp((incoming, response) => incoming.resume().on("end", () => response.end()));
  const sideOf = async (env) => {
    const ours = await stage(env);
    await ours.fill(request, 1000);
    const load = async () => (await wrk(ours.url, request, { seconds })).rate;
    await load();
    return load;
  };
  const rates = await interleaved(rounds, {
    off: await sideOf({}),
    on: await sideOf({ OTEL_EXPORTER_OTLP_ENDPOINT: endpoint }),
  });
  showRatio("warm plans a second with every one traced, beside none", rates.on, rates.off);
}

async function week(label, count, fields, rounds) {
  const ours = await stage();
  const limits = { maxSessions: 1, maxBytes: 1, idleMs: 60_000, maxAgeMs: 60_000, markLifeMs: 60_000 };
  const [store] = await redisPair({ REDIS_URL: ours.redis.url, TOOL_STORE_REDIS_PREFIX: "mts" }, limits);
  const counts = Object.fromEntries(fields.map((field) => [field, 1000]));
  const servers = new Map(Array.from({ length: count }, (_, i) => [`server${i}`, counts]));
  const ages = TIERS.flatMap(({ bucketMs, kept }) => Array.from({ length: kept }, (_, i) => i * bucketMs));
  for (const [i, ageMs] of ages.entries())
    await store
      .tenant("acme")
      .tally({ sender: "bench", serial: i + 1, ageMs, basic: { reused: 1 }, totals: { turns: 1 }, servers });

  // Counts that come late also leave fine buckets that no look reads, and those are left out.
  let bytes = 0;
  for (const { bucketMs, kept } of TIERS) {
    const last = Math.floor(Date.now() / bucketMs);
    for (let n = last - kept; n <= last; n++)
      bytes += await ours.redis.memory("USAGE", `mts:v1:{acme:0}:t:${bucketMs / 60_000}:${n}`, "SAMPLES", 0);
  }
  show(`Redis memory for a week of ${label}`, bytes / 1024, "KiB");
  const read = async () => {
    const state = { isOver: false, longest: 0 };
    const reading = timed(() => ours.client.getStats({ hours: 168 })).finally(() =>
      Object.assign(state, { isOver: true }),
    );
    while (!state.isOver)
      state.longest = Math.max(
        state.longest,
        await timed(() => fetch(`${ours.url}/readyz`).then((reply) => reply.text())),
      );
    return [await reading, state.longest];
  };
  const { reads } = await interleaved(rounds, { reads: read });
  show(
    "  reading the week",
    reads.map(([ms]) => ms),
    "ms",
  );
  show(
    "  the longest /readyz meanwhile",
    reads.map(([, longest]) => longest),
    "ms",
  );
}
