import { expect, test } from "vitest";
import { mcpServer } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { world } from "../support/world.ts";

test("beyond the caps and the queue a server is overloaded, with no backoff, while warm plans go on", async () => {
  const { a } = await world("redis", {
    TOOL_STORE_MAX_LISTINGS: "2",
    TOOL_STORE_MAX_LISTINGS_PER_ORIGIN: "1",
    TOOL_STORE_MAX_QUEUE: "1",
  });
  const [slow, other, third] = [await mcpServer(), await mcpServer(), await mcpServer()];
  await a.one("warm", { url: slow.url });

  const held = slow.hold();
  const running = a.one("running", { url: slow.url });
  await held.arrived;
  const waiting = a.one("waiting", { url: slow.url });
  await until(async () => (await a.metric('preflights_in_flight{state="queued"}')) === 1);
  expect((await a.one("refused", { url: slow.url })).error).toEqual({
    code: "overloaded",
    message: expect.any(String),
  });
  expect((await a.one("warm", { url: slow.url })).status).toBe("reused");

  const heldToo = other.hold();
  const elsewhere = a.one("elsewhere", { url: other.url });
  await heldToo.arrived;
  expect((await a.one("third", { url: third.url })).error.code).toBe("overloaded");

  held.release();
  heldToo.release();
  expect((await Promise.all([running, waiting, elsewhere])).map(({ status }) => status)).toEqual([
    "listed",
    "listed",
    "listed",
  ]);
  expect((await a.one("refused", { url: slow.url })).status).toBe("listed");
});

test("128 servers of one origin are all listed and kept", async () => {
  const [{ a, b }, { url }] = [await world(), await mcpServer()];
  const servers = Array.from({ length: 128 }, (_, i) => ({ name: `s${i}`, url }));
  const statuses = async (replica) =>
    new Set((await replica.plan("s", { servers, deadlineMs: 30_000 })).servers.map(({ status }) => status));
  expect([await statuses(a), await statuses(b)]).toEqual([new Set(["listed"]), new Set(["reused"])]);
});
