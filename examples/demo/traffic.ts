// Made-up conversations, which now and then do each of the things that cost a listing.
import { setTimeout as pause } from "node:timers/promises";
import { legacyServer, mcpServer } from "../../test/support/mcp-servers.ts";
import { seeded } from "../../test/support/random.ts";

const SESSIONS = 30;

/** Gives what stops it. A call that fails is one turn less. */
export async function keepBusy(store, pauseMs = 40) {
  const upstreams = {
    crm: await mcpServer({ delayMs: 60 }),
    docs: await mcpServer({ delayMs: 40, cacheScope: "public" }),
    tickets: await mcpServer({ delayMs: 80, ttlMs: 45_000 }),
    wiki: await legacyServer({ delayMs: 50 }),
    billing: await mcpServer({ refuse: () => 503 }),
  };
  const random = seeded(1);
  const chats = Array.from({ length: SESSIONS }, (_, i) => ({ id: `chat-${i + 1}`, speaker: 1, allowed: null }));

  const takeTurn = async () => {
    const chat = random.pick(chats);
    if (random.chance(0.02)) chat.speaker++;
    if (random.chance(0.02)) chat.allowed = chat.allowed ? null : ["alpha"];
    if (random.chance(0.01)) await store.invalidate({ session: chat.id });
    const servers = [
      { name: "crm", url: upstreams.crm.url, allowedTools: chat.allowed, refresh: random.chance(0.01) },
      { name: "docs", url: upstreams.docs.url },
      { name: "tickets", url: upstreams.tickets.url, disabled: random.chance(0.01) },
      ...(random.chance(0.015) ? [] : [{ name: "wiki", url: upstreams.wiki.url }]),
      ...(chat.id === "chat-1" ? [{ name: "billing", url: upstreams.billing.url }] : []),
    ];
    await store.plan(chat.id, { scope: { speaker: `u${chat.speaker}` }, servers });
    for (const { requests } of Object.values(upstreams)) requests.length = 0;
  };

  const control = new AbortController();
  const running = (async () => {
    while (!control.signal.aborted) await Promise.allSettled([takeTurn(), pause(pauseMs)]);
  })();
  return () => {
    control.abort();
    return running;
  };
}
