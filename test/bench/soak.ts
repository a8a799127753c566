import { setTimeout as pause } from "node:timers/promises";
import { seeded } from "../support/random.ts";
import { show } from "./figures.ts";
import { requestFor, stage, upstreamsOf } from "./stage.ts";

const MiB = 2 ** 20;
const SAMPLE_MS = 2000;

/** Mixed traffic, with ever new sessions and listings. The budgets are small, so that all caches fill early on. */
export async function soak({ lists, minutes }) {
  const ours = await stage({
    TOOL_STORE_MAX_SESSIONS: "300",
    TOOL_STORE_MAX_BYTES: String(16 * MiB),
    TOOL_STORE_MAX_AGE_MS: "60000",
  });
  const upstreams = await upstreamsOf(lists);
  const usual = requestFor(upstreams);
  const random = seeded(3);
  const state = { calls: 0, isOver: false };
  Object.assign(upstreams[0], { tools: () => [...lists[0], `new${state.calls}`] });
  Object.assign(upstreams[1], { refuse: () => random.chance(0.05) && 503 });
  const files = { name: "files", url: "stdio:files" };

  const step = async () => {
    const id = random.chance(0.01) ? `new${state.calls}` : `s${random.below(100)}`;
    const request = {
      ...usual,
      scope: { speaker: random.chance(0.003) ? "guest" : id },
      servers: [...usual.servers, files],
    };
    if (random.chance(0.003)) await ours.client.invalidate({ session: id });
    if (random.chance(0.001)) await ours.client.deleteSession(id);
    if (random.chance(0.01)) await ours.call("POST", "/v1/sessions/bad/plan", { servers: 1 });
    const { ticket, servers } = await ours.client.plan(id, request);
    state.calls++;
    if (servers.at(-1).status !== "relist") return;
    const listings = [{ name: "files", listing: { tools: lists[1] } }];
    await ours.client
      .upload(id, { ...request, ticket, listings })
      .catch((error) => error.status === 409 || Promise.reject(error));
  };
  const workers = Array.from({ length: 4 }, async () => {
    while (!state.isOver) await step();
  });

  for (let minute = 1; minute <= minutes; minute++) {
    const samples = [];
    for (const end = Date.now() + 60_000; Date.now() < end; await Promise.race([pause(SAMPLE_MS), ...workers])) {
      const names = ["process_resident_memory_bytes", "nodejs_heap_size_used_bytes"];
      samples.push([...(await Promise.all(names.map(ours.processMetric))), await ours.redisInfo("used_memory")]);
      for (const { requests } of upstreams) requests.length = 0;
    }
    const column = (i) => samples.map((sample) => sample[i] / MiB);
    show(`minute ${minute}: resident`, column(0), "MiB");
    show("  least heap in use", Math.min(...column(1)), "MiB");
    show("  Redis", column(2), "MiB");
  }
  state.isOver = true;
  await Promise.all(workers);
  show("plans in all", state.calls);
  show("listings taken", await ours.metric('preflights_total{outcome="ok"}'));
  show("faults", await ours.metric("faults_total"));
}
