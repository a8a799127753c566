// Made-up conversations with ten servers, of which one fails, one is slow and one is never reused.
import { setTimeout as pause } from "node:timers/promises";
import { legacyServer, mcpServer } from "../../test/support/mcp-servers.ts";
import { seeded } from "../../test/support/random.ts";

const SESSIONS = 12;

/** `takeTurn` plans one turn, which now and then does one of the things that cost a listing. */
export async function conversations() {
  const upstreams = {
    crm: await mcpServer({ delayMs: 60 }),
    docs: await mcpServer({ delayMs: 40, cacheScope: "public" }),
    tickets: await mcpServer({ delayMs: 80 }),
    wiki: await legacyServer({ delayMs: 30 }),
    calendar: await mcpServer({ delayMs: 50 }),
    mail: await legacyServer({ delayMs: 20 }),
    maps: await mcpServer({ delayMs: 30, cacheScope: "public" }),
    warehouse: await mcpServer({ delayMs: 2100 }),
    search: await mcpServer({ delayMs: 70, ttlMs: 0 }),
    billing: await mcpServer({ refuse: () => 503 }),
  };
  const random = seeded(1);
  const chats = Array.from({ length: SESSIONS }, (_, i) => ({ id: `chat-${i + 1}`, speaker: 1, allowed: null }));

  const takeTurn = async (store, chat = random.pick(chats)) => {
    if (random.chance(0.02)) chat.speaker++;
    if (random.chance(0.02)) chat.allowed = chat.allowed ? null : ["alpha"];
    if (random.chance(0.01)) await store.invalidate({ session: chat.id });
    const isUsed = (name) => (name === "search" || name === "billing" ? chats.indexOf(chat) < 3 : true);
    const servers = Object.entries(upstreams)
      .filter(([name]) => isUsed(name))
      .map(([name, { url }]) => ({ name, url, allowedTools: name === "crm" ? chat.allowed : null }));
    for (const { requests } of Object.values(upstreams)) requests.length = 0;
    return store.plan(chat.id, { scope: { speaker: `u${chat.speaker}` }, servers });
  };
  return { upstreams, chats, takeTurn };
}

/** Gives what stops it. A call that fails is one turn less. */
export async function keepBusy(store, pauseMs = 300) {
  const { chats, takeTurn } = await conversations();
  const control = new AbortController();
  const running = chats.map(async (chat) => {
    while (!control.signal.aborted) await Promise.allSettled([takeTurn(store, chat), pause(pauseMs)]);
  });
  return () => {
    control.abort();
    return Promise.all(running);
  };
}
