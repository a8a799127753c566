import { randomUUID } from "node:crypto";
import { Agent, request } from "node:http";
import { setTimeout as pause } from "node:timers/promises";
import { pino } from "pino";
import { Dialer } from "../core/mcp/dialer.ts";
import { readConfig } from "./config.ts";
import { readUpload } from "./http/read-upload.ts";
import { clean, type Preflighter, preflighterOn } from "./plan/listing/preflighter.ts";
import { startService } from "./service.ts";
import { MemoryStore } from "./store/memory/memory-store.ts";

const CALLERS = 16;
const SERVERS = 5;
/** One plan in so many is a new session's. */
const COLD_EVERY = 3;

/**
 * Has V8 compile the plans' path before the replica takes traffic. Until then a plan costs several times as much, and a
 * burst leaves warm plans waiting for seconds. It plans against a replica of its own on loopback, which keeps everything
 * in memory, dials no server, and has its own log and metrics.
 */
export async function warmUp(ms: number): Promise<void> {
  const key = randomUUID();
  const env = { PORT: "0", TOOL_STORE_KEYS: `warm-up:runner:${key}`, TOOL_STORE_DRAIN_MS: "0" };
  const config = readConfig(env);
  const take: Preflighter["take"] = async (order) => {
    await pause(1);
    return { ...(await clean({ tools: [] }, order)), hints: { cacheScope: "private" }, era: undefined };
  };
  const service = await startService(config, {
    log: pino({}, { write: () => {} }),
    openStore: async () => new MemoryStore(config.limits),
    openPreflighter: async () => ({ ...preflighterOn(new Dialer({ rules: config.egress, env })), take, readUpload }),
  });

  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const servers = Array.from({ length: SERVERS }, (_, i) => ({ name: `${i}`, url: `https://${i}.invalid`, headers }));
  const body = JSON.stringify({ scope: { speaker: "u1" }, servers });
  const agent = new Agent({ keepAlive: true });
  const plan = (count: number): Promise<unknown> =>
    new Promise((resolve, reject) => {
      const url = `${service.url}/v1/sessions/${count % COLD_EVERY === 0 ? count : "warm"}/plan`;
      const accept = count % 2 === 0 ? "application/json" : "application/x-ndjson";
      request(url, { method: "POST", agent, headers: { ...headers, accept } }, (reply) =>
        reply.resume().on("end", resolve),
      )
        .on("error", reject)
        .end(body);
    });
  const endsAt = performance.now() + ms;
  let count = 0;
  const call = async (): Promise<void> => {
    while (performance.now() < endsAt) await plan(count++);
  };
  try {
    await Promise.all(Array.from({ length: CALLERS }, call));
  } finally {
    agent.destroy();
    await service.drain();
  }
}
