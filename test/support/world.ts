// Replicas of the service in this process, on one store, with a clock that the test can move.
import { randomUUID } from "node:crypto";
import { pino } from "pino";
import { Dialer } from "../../core/mcp/dialer.ts";
import { readConfig } from "../../service/config.ts";
import { readUpload } from "../../service/http/read-upload.ts";
import { preflighterOn } from "../../service/plan/listing/preflighter.ts";
import { startService } from "../../service/service.ts";
import { MemoryStore } from "../../service/store/memory/memory-store.ts";
import { RedisStore } from "../../service/store/redis/redis-store.ts";
import { api } from "./api.ts";
import { atEnd } from "./cleanup.ts";
import { until } from "./net.ts";
import { connectTo } from "./redis.ts";

export const STORES = ["memory", "redis"];

export const KEYS = {
  admin: "acme-admin-0123456789abcdef",
  runner: "acme-runner-0123456789abcdef",
  other: "globex-admin-0123456789abcdef",
};
export const WITH_KEYS = {
  TOOL_STORE_KEYS: `acme:admin:${KEYS.admin},acme:runner:${KEYS.runner},globex:admin:${KEYS.other}`,
  TOOL_STORE_ALLOW_HOSTS: "127.0.0.1",
};

export function redisEnv() {
  return { REDIS_URL: process.env.TEST_REDIS_URL, TOOL_STORE_REDIS_PREFIX: `t${randomUUID().slice(0, 8)}` };
}

export async function world(kind = "redis", env = {}, { resolve, onLog, idleMs = () => performance.now() } = {}) {
  const settings = { PORT: "0", TOOL_STORE_DRAIN_MS: "0", ...(kind === "redis" && redisEnv()), ...env };
  const redis = kind === "redis" ? connectTo(process.env.TEST_REDIS_URL) : undefined;
  const prefix = settings.TOOL_STORE_REDIS_PREFIX;
  let frozenAt = 0;
  const memory = new MemoryStore(readConfig(settings).limits, () => Math.max(Date.now(), frozenAt));
  const logs = [];
  const replicas = [];

  const replica = async (more = {}) => {
    const config = readConfig({ ...settings, ...more });
    const recordReads = { count: 0 };
    const openStore = async (emit) => {
      const store = config.redis
        ? await RedisStore.open(config.redis, config.limits, (change) => emit({ type: "store", ...change }))
        : memory;
      return watched(store, recordReads);
    };
    const log = pino({ level: config.logLevel }, { write: onLog ?? ((line) => logs.push(JSON.parse(line))) });
    const service = await startService(config, {
      log,
      // The tests' own servers share this event loop.
      idleMs,
      openStore,
      openPreflighter: async () => ({
        ...preflighterOn(new Dialer({ rules: config.egress, env: settings, resolve })),
        readUpload,
      }),
    });
    let draining: Promise<void> | undefined;
    const drain = () => (draining ??= service.drain());
    atEnd(drain);
    replicas.push(service);
    const key = config.keys.length > 0 ? KEYS.admin : undefined;
    return { ...api(service.url, key), drain, planner: service.planner, recordReads };
  };

  return {
    a: await replica(),
    replica,
    logs,
    redis,
    prefix,
    settings,
    keys: () => redis.keys(`${prefix}:v1:{*:*}:*`),
    /** Resolves when no listing is under way. */
    idle: () => Promise.all(replicas.map(({ planner }) => planner.idle())),
    /** Moves the store's clock forward, to epoch ms. It stands still there until real time catches up. */
    async setTime(ms) {
      frozenAt = ms;
      for (const tenant of ["default", "acme", "globex"])
        await redis?.zadd(`${prefix}:v1:{${tenant}:0}:marks`, "GT", ms * 1000, "#clock");
    },
  };
}

/** A world with a second replica, `b`. */
export async function twoReplicas(...args) {
  const all = await world(...args);
  return { ...all, b: await all.replica() };
}

/** Counts finished reads of the board, so that a test can tell when a plan has joined the queue for a listing. */
function watched(store, recordReads) {
  const tenant = (name) =>
    new Proxy(store.tenant(name), {
      get:
        (real, method) =>
        async (...args) => {
          const result = await real[method](...args);
          if (method === "readRecords" && args[0].length > 0 && args[1].length > 0) recordReads.count++;
          return result;
        },
    });
  return { tenant, isUp: () => store.isUp(), close: () => store.close() };
}

/** Starts a plan, and resolves once it has seen what is under way. Its reply is under `reply`. */
export async function queued(replica, start) {
  const before = replica.recordReads.count;
  const reply = start();
  await until(() => replica.recordReads.count > before);
  return { reply };
}

/** Two handles on one new part of the Redis that these settings name. */
export function redisPair(env, limits) {
  const { redis } = readConfig({ ...redisEnv(), ...env });
  const open = async () => {
    const store = await RedisStore.open(redis, limits, () => {});
    atEnd(() => store.close());
    return store;
  };
  return Promise.all([open(), open()]);
}
