// Two planners on one store, with stand-in MCP servers, driven one step at a time.
import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { setImmediate as tick } from "node:timers/promises";
import { contentOf } from "../../core/listing/content.ts";
import { BackgroundWork } from "../../service/plan/background-work.ts";
import { preflighterOn } from "../../service/plan/listing/preflighter.ts";
import { Planner } from "../../service/plan/planner.ts";
import { markLifeMs } from "../../service/rules/marks.ts";
import { MemoryStore } from "../../service/store/memory/memory-store.ts";
import { RedisStore } from "../../service/store/redis/redis-store.ts";
import { gate } from "./net.ts";

export const MAX_AGE_MS = 5000;
const LIMITS = {
  maxAgeMs: MAX_AGE_MS,
  markLifeMs: markLifeMs(MAX_AGE_MS),
  idleMs: 365 * 86_400_000,
  maxSessions: 100,
  maxBytes: 2 ** 20,
};
const current = new AsyncLocalStorage();

/** Notes a plan's work that outlasts its answer. */
class NotedWork extends BackgroundWork {
  track(...args) {
    const work = super.track(...args);
    // An upload is no plan.
    const plan = current.getStore() ?? {};
    plan.work = [...(plan.work ?? []), work];
    return work;
  }
}

/** `take(plan)` is a server being listed: it gives the listing's id and hints. `sessions` are hashes. */
export async function simulation(redis, take, sessions) {
  const prefix = `m${randomUUID().slice(0, 8)}`;
  const settings = { urls: [new URL(process.env.TEST_REDIS_URL)], mode: "standalone", prefix };
  const clock = { now: Date.now() + 86_400_000 };
  const memory = new MemoryStore(LIMITS, () => clock.now);
  const stores = redis
    ? [await RedisStore.open(settings, LIMITS, () => {}), await RedisStore.open(settings, LIMITS, () => {})]
    : [memory, memory];
  const [running, faults] = [new Set(), []];

  const list = async () => {
    const plan = current.getStore();
    const { listing, hints } = take(plan);
    if (plan.slow) {
      plan.gate = gate();
      await plan.gate.opened;
    }
    return { ...contentOf(listing), warnings: [], hints, era: undefined };
  };
  const emit = (event) => event.type === "fault" && faults.push(event.error);
  // Only to compare listings, which needs no way out.
  const preflighter = preflighterOn(undefined);
  const place = {
    hasToWait: false,
    started: Promise.resolve(true),
    givesWay: new AbortController().signal,
    leave() {},
  };
  const queue = { enter: () => place, close() {} };
  const onJob = (job) => Object.assign(current.getStore(), { job });
  const parts = { queue, list, preflighter, emit, onJob, maxAgeMs: MAX_AGE_MS };
  const planners = stores.map((store) => new Planner({ ...parts, store, work: new NotedWork(emit) }));
  const held = () => [...running].filter((plan) => plan.gate);
  const isAtRest = ({ gate, job }) =>
    gate || (job?.phase === "waiting" && held().some((other) => other.job.flight === job.flight));

  return {
    clock,
    planners,
    running,
    held,
    start(plan, work) {
      running.add(plan);
      current
        .run(plan, work)
        .catch((error) => faults.push(error))
        .finally(() => running.delete(plan));
    },
    release(plan) {
      plan.gate.open();
      Object.assign(plan, { gate: undefined, slow: false });
    },
    async settle() {
      while (![...running].every(isAtRest)) await tick();
      if (faults.length > 0) throw faults[0];
    },
    async pass(ms) {
      clock.now += ms;
      await redis?.zadd(`${prefix}:v1:{t:0}:marks`, "GT", clock.now * 1000, "#clock");
    },
    /** On Redis, any one key or all. In memory, only a session can be lost. */
    async lose(pick) {
      if (!redis) {
        const [tenant, session] = [memory.tenant("t"), sessions[pick % sessions.length]];
        return tenant.swapSession(session, (await tenant.readSession(session, [], false)).revision, undefined);
      }
      const all = (await redis.keys(`${prefix}:v1:{t:0}:*`)).sort();
      const lost = [all, all.filter((key) => key.endsWith("marks")), all.filter((key) => key.includes(":s:"))][
        pick % 6
      ] ?? [all[pick % all.length]];
      // In one step, since the clock that the test moves lives among the marks.
      await redis
        .multi()
        .del("none", ...lost)
        .zadd(`${prefix}:v1:{t:0}:marks`, "GT", clock.now * 1000 + 500, "#clock")
        .exec();
    },
    /** A replica's copy of the store, as of now. */
    async copy() {
      if (!redis) {
        const tenant = memory.tenant("t");
        return Promise.all(sessions.map(async (name) => [name, (await tenant.readSession(name, [], false)).session]));
      }
      const keys = await redis.keys(`${prefix}:v1:{t:0}:*`);
      return Promise.all(keys.map(async (key) => [key, await redis.dumpBuffer(key), await redis.pttl(key)]));
    },
    /** Puts a copy in the primary's place, so that all later writes are lost. In memory only the sessions go back. */
    async promote(copy) {
      if (!redis) {
        const tenant = memory.tenant("t");
        for (const [name, session] of copy)
          await tenant.swapSession(name, (await tenant.readSession(name, [], false)).revision, session);
        return;
      }
      const marks = `${prefix}:v1:{t:0}:marks`;
      const step = redis.multi().del("none", ...(await redis.keys(`${prefix}:v1:{t:0}:*`)));
      // A lease's TTL runs on Redis's own clock, which the test does not move, so those that have run out are left out.
      for (const [key, value, ttl] of copy)
        if (value && (ttl < 0 || ttl > 5000)) step.restore(key, Math.max(0, ttl), value);
      step.zadd(marks, "GT", clock.now * 1000 + 500, "#clock").zadd(marks, "XX", 8e15, "#own");
      await step.exec();
      await stores[0].tenant("t").readRecords([], []);
      // Invalidations would sleep until the former primary is surely out of use. Here it is so at once.
      await redis.zrem(marks, "#settled");
    },
    async close() {
      for (const plan of running) Object.assign(plan, { slow: false }).gate?.open();
      await Promise.all(planners.map((planner) => planner.close()));
      await Promise.all(stores.map((store) => store.close()));
      await redis?.del("none", ...(await redis.keys(`${prefix}:*`)));
    },
  };
}
