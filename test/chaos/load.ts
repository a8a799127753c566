// Plans and invalidations, against a server whose tools' names tell whose they are and how old.
import { setTimeout as pause } from "node:timers/promises";
import { bearer } from "../support/api.ts";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { seeded } from "../support/random.ts";

const WORKERS = 12;
const SPEAKERS = ["u0", "u1", "u2", "u3"];
export const DEADLINE_MS = 2000;

/** Gives what ends the load, which then gives every plan that was made. Times are `performance.now()`. */
export async function startLoad(replicas, primaryAnswers) {
  const random = seeded(4);
  const world = { version: 0, isOver: false };
  const tools = ({ authorization }) => [`${authorization.split(" ")[1]}_${world.version}`];
  const upstreams = [
    await mcpServer({ tools, delayMs: 20, cacheScope: "public" }),
    await legacyServer({ tools, delayMs: 20 }),
    await mcpServer({ tools, delayMs: 20, ttlMs: 1000 }),
  ];
  const hung = await legacyServer({ refuse: () => new Promise(() => {}) });
  const [plans, invalidations, refusals, underWay] = [[], [], [], []];

  const plan = async () => {
    const [session, replica] = [random.below(24), random.pick(replicas)];
    const speaker = random.chance(0.05) ? random.pick(SPEAKERS) : SPEAKERS[session % SPEAKERS.length];
    const servers = upstreams.map(({ url }, i) => ({
      name: `server${i}`,
      url,
      headers: bearer(speaker),
      share: "scope",
      // So its listings are served stale, parked and shared.
      optimistic: i === 2,
    }));
    if (random.chance(0.01)) servers.push({ name: "hung", url: hung.url, refresh: true });
    const made = { session: `s${session}`, speaker, replica, begun: performance.now(), listings: [] };
    try {
      const reply = await replica.client.plan(
        made.session,
        { scope: { speaker }, servers, deadlineMs: DEADLINE_MS },
        { timeoutMs: 20_000 },
      );
      made.listings = reply.servers.slice(0, upstreams.length).map(({ digest, status, reason, error }, i) => {
        const [owner, version] = reply.listings[digest]?.tools[0].name.split("_") ?? [];
        return { url: upstreams[i].url, status, reason, error: error?.code, owner, version: Number(version) };
      });
    } catch (error) {
      made.error = error;
    }
    plans.push({ ...made, ended: performance.now() });
  };

  const invalidate = () => {
    const targets = [
      { session: `s${random.below(24)}` },
      { scope: { speaker: random.pick(SPEAKERS) } },
      { url: random.pick(upstreams).url },
    ];
    const target = random.chance(0.05) ? { all: true } : random.pick(targets);
    const version = ++world.version;
    for (const { requests } of upstreams) requests.length = 0;
    const acknowledged = () => invalidations.push({ target, version, at: performance.now() });
    const [replica, begun, hadPrimary] = [random.pick(replicas), performance.now(), primaryAnswers()];
    const refused = async () => {
      const ended = performance.now();
      refusals.push({ replica, begun, ended, hadPrimary: (await hadPrimary) && (await primaryAnswers()) });
    };
    // Not awaited, so that as many are tried while a failover holds them up.
    const sent = replica.client.invalidate(target);
    underWay.push(sent.then(acknowledged, refused));
  };

  const repeat = async (step, everyMs) => {
    while (!world.isOver) await Promise.all([step(), pause(everyMs)]);
  };
  const running = [repeat(invalidate, 250), ...Array.from({ length: WORKERS }, () => repeat(plan, 40))];
  return async () => {
    world.isOver = true;
    await Promise.all(running);
    await Promise.all(underWay);
    return { plans, invalidations, refusals };
  };
}
