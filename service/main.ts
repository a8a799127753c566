import { type Config, readConfig } from "./config.ts";
import type { Listener } from "./plan/events.ts";
import { PreflightThread } from "./plan/listing/preflight-thread.ts";
import { startService } from "./service.ts";
import { MemoryStore } from "./store/memory/memory-store.ts";
import { RedisStore } from "./store/redis/redis-store.ts";
import type { Store } from "./store/store.ts";
import { openLog } from "./telemetry/log.ts";

const LAST_LINES_MS = 1_000;

/** Runs the service until SIGTERM or SIGINT, then drains it. A second signal ends the process at once. */
export async function serve(env: NodeJS.ProcessEnv): Promise<void> {
  const config = readConfig(env);
  const log = openLog(config.logLevel);
  for (const variable of config.unknown) log.warn({ variable }, "not a setting, and ignored");
  if (config.hasOtherPropagators)
    log.warn({ variable: "OTEL_PROPAGATORS" }, "not supported: traceparent is always passed on, and no other header");
  const stopped = new Promise<void>((resolve) => {
    const stop = (): void => {
      // Not left to the signals' default, which a container's first process does not have.
      for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => process.exit(1));
      resolve();
    };
    process.on("SIGTERM", stop).on("SIGINT", stop);
  });

  const service = await startService(config, {
    log,
    openPreflighter: (emit) => startThread(env, emit),
    openStore: (emit) => openStore(config, emit),
  });
  log.info({ url: service.url, store: config.redis ? `redis ${config.redis.mode}` : "memory" }, "listening");
  await stopped;
  log.info("draining");
  await service.drain();
  log.info("stopped");
  // A log that nobody reads would keep the process alive.
  setTimeout(() => process.exit(), LAST_LINES_MS).unref();
}

async function openStore({ redis, limits }: Config, emit: Listener): Promise<Store> {
  return redis
    ? RedisStore.open(redis, limits, (change) => emit({ type: "store", ...change }))
    : new MemoryStore(limits);
}

async function startThread(env: NodeJS.ProcessEnv, emit: Listener): Promise<PreflightThread> {
  const script = new URL("preflight-worker.js", import.meta.url);
  const thread = new PreflightThread(script, env, (error) => emit({ type: "fault", requestId: undefined, error }));
  await thread.start();
  return thread;
}
