// The service as it is deployed: its own process, on real Redis, with a key and its log on.
import { randomUUID } from "node:crypto";
import { ToolStoreClient } from "../../client/index.ts";
import { hashSessionId } from "../../service/rules/keyed-request.ts";
import { api, bearer } from "../support/api.ts";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { serviceProcess } from "../support/processes.ts";
import { connectTo, redisProcess } from "../support/redis.ts";
import { KEYS, redisPair, WITH_KEYS } from "../support/world.ts";

const HOUR_MS = 3_600_000;
export const SCOPE = { speaker: "u1", space: "s1", permissionVersion: 4 };

/** One server for each list of tools. Three in five speak both eras, and the others only the legacy one. */
export function upstreamsOf(lists, delayMs = 0) {
  return Promise.all(
    lists.map((tools, i) => (i % 5 < 3 ? mcpServer : legacyServer)({ tools, delayMs, ttlMs: HOUR_MS })),
  );
}

export function requestFor(upstreams, headers = {}) {
  const servers = upstreams.map(({ url }, i) => ({
    name: `server${i}`,
    url,
    headers: { ...bearer(randomUUID()), ...headers },
  }));
  return { scope: SCOPE, servers };
}

export async function stage(more = {}, nodeArgs = [], clone = undefined) {
  const redis = await redisProcess();
  const env = {
    ...WITH_KEYS,
    REDIS_URL: redis.url,
    TOOL_STORE_REDIS_PREFIX: "mts",
    TOOL_STORE_MAX_AGE_MS: String(HOUR_MS),
    ...more,
  };
  const service = await serviceProcess(env, { nodeArgs, keepsOutput: false, clone });
  const admin = connectTo(redis.url);
  const { call, metric } = api(service.url, KEYS.admin);
  const client = new ToolStoreClient({ url: service.url, apiKey: KEYS.admin });
  const cold = async () =>
    (await metric('plan_duration_seconds_count{kind="cold"}')) + (await metric("store_outages_total"));
  return {
    url: service.url,
    pid: service.child.pid,
    signalRedis: redis.signal,
    redis: Object.assign(admin, { url: redis.url }),
    client,
    headers: { "content-type": "application/json", ...bearer(KEYS.admin) },
    call,
    metric,
    redisInfo: async (field) => Number(new RegExp(`^${field}:(.*)`, "m").exec(await admin.info())[1]),
    processMetric: async (name) =>
      Number(new RegExp(`^${name} (.*)`, "m").exec((await call("GET", "/metrics")).text)[1]),

    /** Plans `s1`, and stores what it then holds under `s2`... too, which is far quicker than listing for each. */
    async fill(request, sessions) {
      await client.plan("s1", request);
      const [store] = await redisPair(env, {
        maxSessions: 1e6,
        maxBytes: 2 ** 30,
        idleMs: 24 * HOUR_MS,
        maxAgeMs: HOUR_MS,
        markLifeMs: 24 * HOUR_MS,
      });
      const tenant = store.tenant("acme");
      const { session } = await tenant.readSession(hashSessionId("s1"), [], false);
      for (let from = 2; from <= sessions; from += 500) {
        const ids = Array.from({ length: Math.min(500, sessions - from + 1) }, (_, i) => `s${from + i}`);
        await Promise.all(ids.map((id) => tenant.swapSession(hashSessionId(id), "", session)));
      }
    },

    /** Throws unless every plan during `work` was warm. */
    async allWarm(work) {
      const before = await cold();
      const result = await work();
      if ((await cold()) !== before) throw new Error("A plan that was to be warm was not.");
      return result;
    },
  };
}
