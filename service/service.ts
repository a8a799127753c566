import { setTimeout as pause } from "node:timers/promises";
import type { Logger } from "pino";
import { ByteBudget } from "./capacity/byte-budget.ts";
import { Queue } from "./capacity/queue.ts";
import { type Config, SettingError } from "./config.ts";
import { createApp, listenerFor } from "./http/app.ts";
import { DEFAULT_TENANT } from "./http/auth/access.ts";
import { Keyring } from "./http/auth/keyring.ts";
import { listen } from "./http/listen.ts";
import { BackgroundWork } from "./plan/background-work.ts";
import { broadcast, type Listener } from "./plan/events.ts";
import type { UploadReader } from "./plan/listing/clean-upload.ts";
import { createLister } from "./plan/listing/lister.ts";
import type { Preflighter } from "./plan/listing/preflighter.ts";
import { Planner } from "./plan/planner.ts";
import type { Store } from "./store/store.ts";
import { logListener } from "./telemetry/log.ts";
import { Metrics } from "./telemetry/metrics.ts";
import { StatsKeeper } from "./telemetry/stats.ts";

interface Surroundings {
  log: Logger;
  /** How long the event loop has rested in all. Default: as Node counts it. */
  idleMs?(): number;
  openPreflighter(emit: Listener): Promise<Preflighter & { readUpload: UploadReader }>;
  openStore(emit: Listener): Promise<Store>;
}

export interface Service {
  url: string;
  planner: Planner;
  /** Fails readiness, finishes the plans in flight, frees the leases, and lets go of everything. */
  drain(): Promise<void>;
}

/** Puts one replica together. Throws `SettingError` if it cannot start. */
export async function startService(
  config: Config,
  { log, idleMs, openPreflighter, openStore }: Surroundings,
): Promise<Service> {
  const keyring = await openKeyring(config, log);
  const tracing = config.isTracing ? new (await import("./telemetry/tracing.ts")).Tracing() : undefined;
  const metrics = new Metrics(config.metricServers);
  const listeners = [logListener(log), metrics.listener, ...(tracing ? [tracing.listener] : [])];
  const emit: Listener = (event) => broadcast(listeners, event);
  const [store, preflighter] = await Promise.all([openStore(emit), openPreflighter(emit)]);
  const stats = new StatsKeeper(store);
  listeners.push(stats.listener);
  const queue = new Queue(config.work, idleMs);
  const budget = new ByteBudget(config.maxBytesInFlight);
  const list = createLister(preflighter, budget);
  const planner = new Planner({
    store: tracing?.store(store, config.redis ? "redis" : "memory") ?? store,
    emit,
    preflighter,
    queue,
    work: new BackgroundWork(emit),
    list: tracing?.lister(list) ?? list,
    maxAgeMs: config.limits.maxAgeMs,
  });

  let draining = false;
  const app = createApp({
    planner,
    queue,
    budget,
    readLargeUpload: preflighter.readUpload,
    emit,
    traceRequest: tracing?.request,
    maxTokenRequests: config.maxTokenRequests,
    loopbackOnly: config.isLocal,
    keys: () => keyring.keys,
    isDraining: () => draining,
    health: () => ({ status: draining ? "draining" : "ok", store: store.isUp() ? "up" : "down" }),
    stats: (tenant, hours) => stats.read(tenant, hours),
    metrics: () => {
      const tenants =
        keyring.keys.length > 0 ? [...new Set(keyring.keys.map(({ tenant }) => tenant))] : [DEFAULT_TENANT];
      return metrics.render({
        store,
        tenants,
        limits: config.limits,
        load: queue.load,
        bytesInFlight: budget.bytes,
        keysAreStale: keyring.isStale,
      });
    },
  });

  const release = async (): Promise<void> => {
    keyring.close();
    await planner.close();
    await stats.close();
    await Promise.all([store.close(), preflighter.close(), tracing?.close()]);
  };
  const server = await listen(listenerFor(app), config).catch(async ({ code }: NodeJS.ErrnoException) => {
    await release();
    if (code === "EADDRINUSE") throw new SettingError("PORT", `${config.port} is already in use`);
    throw new SettingError(code === "EACCES" ? "PORT" : "HOST", `cannot listen there (${code})`);
  });

  return {
    url: server.url,
    planner,
    async drain() {
      draining = true;
      // Requests are still served until the balancer has seen readiness fail.
      await pause(config.drainMs);
      await server.close();
      await release();
    },
  };
}

async function openKeyring({ keys, keysFile }: Config, log: Logger): Promise<Keyring> {
  const keyring = new Keyring(keys);
  if (keysFile === undefined) return keyring;
  await keyring
    .follow(keysFile, (change) => {
      if ("keys" in change) log.info(change, "keys reloaded");
      else log.error(change, "TOOL_STORE_KEYS_FILE is broken; the last good keys stay in force");
    })
    .catch((error: Error) => {
      throw new SettingError("TOOL_STORE_KEYS_FILE", error.message);
    });
  return keyring;
}
