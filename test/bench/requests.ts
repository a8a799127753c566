// What an MCP server receives through us, beside what it receives from the official client alone.
import { randomUUID } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import { directTurn, KINDS, ourTurn, requestsFor } from "../support/counted-turns.ts";
import { until } from "../support/net.ts";
import { runner } from "../support/runner.ts";
import { KEYS } from "../support/world.ts";
import { clockOf, inOrder, tracesOf } from "./conversations.ts";
import { paced, show } from "./figures.ts";
import { stage } from "./stage.ts";

const SESSIONS = 200;
/** Long enough for a turn to preconnect. */
const THINK_MS = 700;
const WAYS = { "by default": false, optimistic: true };

async function staged(env) {
  const ours = await stage(env);
  const gauges = [
    "cold_plans_waiting",
    ...["running", "queued"].map((state) => `preflights_in_flight{state="${state}"}`),
  ];
  const idle = () =>
    until(async () => (await Promise.all(gauges.map(ours.metric))).every((count) => count === 0), 60_000);
  return { ours, idle, caller: runner(ours.url, KEYS.runner) };
}

/** 200 sessions of as many speakers begin in 4 s, on a server that takes 1 s a request. Then each has two more turns. */
export async function requests({ only = "" }) {
  const { idle, caller } = await staged();
  for (const [kind, start] of Object.entries(KINDS)) {
    for (const calls of [true, false]) {
      const work = () => pause(THINK_MS, calls);
      const label = `${kind}, ${calls ? "one call" : "no call"} a turn`;
      if (!label.match(only)) continue;
      const crowd = async (server, turn) => (await requestsFor(server, () => paced(SESSIONS, 20, turn), idle)).length;
      const alone = await start({ delayMs: 1000 });
      const direct = await crowd(alone, () => directTurn(alone, work));
      show(`${label}: direct`, direct / SESSIONS, "a turn");
      for (const [way, optimistic] of Object.entries(WAYS)) {
        const server = await start({ delayMs: 1000 });
        const turn = (i) => {
          const options = { sessionId: `${server.url} ${i}`, scope: { speaker: i }, optimistic, deadlineMs: 60_000 };
          return ourTurn(caller, server, options, work);
        };
        for (const which of ["first", "second", "third"])
          show(`  ${way}, ${which} turns`, (await crowd(server, turn)) / direct, "x");
      }
    }
  }
}

/** Sessions whose token is new on every turn, on a server that is never called and whose listing stays fresh. */
export async function newTokens() {
  const [{ caller }, turns] = [await staged(), 8];
  const laterListings = async (i) => {
    const server = await KINDS["a legacy server"]();
    for (let turn = 0; turn < turns; turn++) {
      if (turn === 1) server.listings = 0;
      const headers = { Authorization: `Bearer ${randomUUID()}` };
      await ourTurn(caller, server, { sessionId: `s${i}`, headers }, () => pause(THINK_MS, false));
    }
    return server.listings;
  };
  const counts = await Promise.all(Array.from({ length: 20 }, (_, i) => laterListings(i)));
  console.log(`  listings in a session's ${turns - 1} later turns: ${Math.min(...counts)} to ${Math.max(...counts)}`);
}

/** The same over whole conversations, where every turn calls the server. That is the worst case, since it must connect. */
export async function requestsInConversations({ trace }) {
  for (const [label, sessions] of Object.entries(tracesOf(trace))) {
    for (const [kind, start] of Object.entries(KINDS)) {
      const server = await start();
      const turns = inOrder(sessions);
      const direct = (await requestsFor(server, () => directTurn(server, () => true))).length * turns.length;
      for (const [way, optimistic] of Object.entries(WAYS)) {
        const { ours, idle, caller } = await staged({ TOOL_STORE_MAX_AGE_MS: "900000" });
        const setClock = clockOf(ours);
        const replay = async () => {
          for (const { at, id, speaker } of turns) {
            await setClock(at);
            await ourTurn(caller, server, { sessionId: `s${id}`, scope: { speaker }, optimistic }, () => true);
          }
        };
        show(`${label}, ${kind}, ${way}`, (await requestsFor(server, replay, idle)).length / direct, "x");
      }
    }
  }
}
