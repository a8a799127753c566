import { describe, expect, test, vi } from "vitest";
import { PlanRequest } from "../../core/api/requests.ts";
import { Queue } from "../../service/capacity/queue.ts";
import { U1 } from "../support/api.ts";
import { atEnd } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { gate, until } from "../support/net.ts";
import { KEYS, STORES, WITH_KEYS, world } from "../support/world.ts";

const CAPS = { TOOL_STORE_MAX_LISTINGS: "16", TOOL_STORE_MAX_LISTINGS_PER_ORIGIN: "8", TOOL_STORE_MAX_QUEUE: "32" };

/** A replica, and gateways whose paths under /hung never answer. */
async function setUp(store, env = {}) {
  const [{ a, replica }, end] = [await world(store, { ...WITH_KEYS, ...CAPS, ...env }), gate()];
  const gateway = () => mcpServer({ refuse: ({ url }) => url.startsWith("/hung") && end.opened.then(() => 503) });
  const gateways = [await gateway(), await gateway(), await gateway(), await gateway()];
  const plans = [];
  atEnd(() => end.open() ?? Promise.all(plans));
  const load = async () => [
    await a.metric('preflights_in_flight{state="running"}'),
    await a.metric('preflights_in_flight{state="queued"}'),
  ];
  return {
    a,
    replica,
    load,
    healthy: { url: gateways[0].url },
    hung: (count, urlOf) =>
      Array.from({ length: count }, (_, i) => ({
        name: `s${i}`,
        url: urlOf(
          gateways.map(({ url }) => new URL(url).origin),
          i,
        ),
      })),
    async flood(caller, id, servers, expected) {
      plans.push(caller.plan(id, { servers, deadlineMs: 60_000 }));
      await until(async () => String(await load()) === String(expected));
    },
  };
}
const everywhere = (origins, i) => `${origins[i % 4]}/hung/${i}`;

describe.each(STORES)("on %s", (store) => {
  test("a path of a gateway that hangs leaves room for its other servers", async () => {
    const { a, hung, flood, healthy } = await setUp(store);
    await flood(
      a,
      "flood",
      hung(128, ([origin]) => `${origin}/hung`),
      [4, 16],
    );
    expect((await a.one("s", healthy)).status).toBe("listed");
  });

  test("a token's hanging servers leave room for its tenant", async () => {
    const { a, hung, flood, healthy } = await setUp(store);
    await flood(a.as(await a.token("flood")), "flood", hung(128, everywhere), [4, 8]);
    expect((await a.one("s", healthy)).status).toBe("listed");
    expect((await a.as(await a.token("t")).one("t", healthy)).status).toBe("listed");
  });

  test("a tenant's hanging servers leave room for the others", async () => {
    const { a, hung, flood, healthy } = await setUp(store);
    await flood(a, "flood", hung(128, everywhere), [12, 24]);
    expect((await a.as(KEYS.other).one("s", healthy)).status).toBe("listed");
  });

  test("a listing that no plan waits for gives way to one that a plan does, and starts no backoff", async () => {
    const { a, hung, load, healthy } = await setUp(store);
    const servers = hung(12, everywhere);
    await a.plan("gone", { servers, deadlineMs: 300 });
    await until(async () => String(await load()) === "12,0");
    expect((await a.one("s", healthy)).status).toBe("listed");
    expect([await load(), await a.metric('preflights_total{outcome="overloaded"}')]).toEqual([[11, 0], 1]);
  });

  test("a listing that is still queued at the deadline is overloaded, which staleIfErrorMs covers", async () => {
    const { a, hung, flood, healthy } = await setUp(store, { TOOL_STORE_MAX_AGE_MS: "1" });
    await a.one("known", healthy);
    await flood(a, "flood", hung(12, everywhere), [12, 0]);
    const error = { code: "overloaded", retryAfterMs: 1000 };
    expect(await a.one("new", healthy, { deadlineMs: 500 })).toMatchObject({ status: "unavailable", error });
    const covered = await a.one("known", { ...healthy, staleIfErrorMs: 60_000 }, { deadlineMs: 500 });
    expect(covered).toMatchObject({ status: "stale", error, tools: ["alpha", "beta"] });
  });

  test("a listing that is queued on one replica holds up no plan on another", async () => {
    const { a, replica, hung, flood, healthy } = await setUp(store);
    await flood(a, "flood", hung(12, everywhere), [12, 0]);
    await flood(a, "s", [{ name: "crm", ...healthy }], [12, 1]);
    expect((await a.one("s", healthy, { deadlineMs: 300 })).error.code).toBe("overloaded");
    expect((await (await replica()).one("s", healthy)).status).toBe("listed");
  });
});

test("a token that sends too much is told to wait, and no other caller is", async () => {
  const { a } = await setUp("memory", { TOOL_STORE_MAX_TOKEN_REQUESTS: "3" });
  const plan = (caller, id) => caller.call("POST", `/v1/sessions/${id}/plan`, { scope: U1, servers: [] });
  const statuses = async (caller, id) =>
    (await Promise.all([1, 2, 3, 4].map(() => plan(caller, id)))).map(({ status }) => status).sort();
  expect(await statuses(a.as(await a.token("s")), "s")).toEqual([200, 200, 200, 429]);
  const { body, headers } = await plan(a.as(await a.token("s", U1, 5000)), "s");
  expect([body.code, headers.get("retry-after")]).toEqual(["too_many_requests", expect.stringMatching(/^([1-9]|10)$/)]);
  expect([(await plan(a.as(await a.token("t")), "t")).status, await statuses(a, "s")]).toEqual([
    200,
    Array(4).fill(200),
  ]);
});

test("on a busy loop a tenant's crowd of cold plans is shed whole, while warm plans and other tenants' go on", async () => {
  const [{ a }, { url }] = [await world("memory", WITH_KEYS, { idleMs: () => 0 }), await mcpServer()];
  const servers = Array.from({ length: 16 }, (_, i) => ({ name: `s${i}`, url, share: "never" }));
  await a.one("warm", { url });
  const files = { servers: [{ name: "files", url: "stdio:x" }] };
  const { ticket } = await a.plan("u", files);

  const caller = { tenant: "acme", requestId: "crowd", hasToken: false };
  const request = PlanRequest.parse({ scope: U1, servers, deadlineMs: 1000 });
  const crowd = Array.from({ length: 200 }, (_, i) => a.planner.plan(caller, `s${i}`, request));
  const shed = (await crowd.at(-1)).servers.map(({ error }) => `${error.code} ${error.retryAfterMs}`);
  expect(shed).toEqual(Array(16).fill("overloaded 1000"));
  expect(await a.metric("cold_plans_waiting")).toBeGreaterThan(30);
  expect((await a.inspect("s199")).failures).toEqual([]);
  expect([(await a.one("warm", { url })).status, (await a.as(KEYS.other).one("s", { url })).status]).toEqual([
    "reused",
    "listed",
  ]);

  const upload = () => a.upload("u", { ...files, ticket, listings: [{ name: "files", listing: { tools: [] } }] });
  const refill = setInterval(() => crowd.push(a.planner.plan(caller, `s${crowd.length}`, request)), 5);
  await until(() =>
    upload().then(
      () => false,
      ({ code }) => code === "overloaded",
    ),
  ).finally(() => clearInterval(refill));
  await Promise.all(crowd);
});

const LIMITS = { maxListings: 256, maxListingsPerOrigin: 64, maxQueue: 1024 };
const claim = (tenant, token, servers, isAwaited = true) => ({
  ...{ tenant, token, needs: { servers } },
  ...{ isAwaited: () => isAwaited, isWanted: () => true },
});

/** A queue on a loop that always rests, whose time the test moves. */
function restingQueue() {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  atEnd(() => vi.useRealTimers());
  let idleMs = 0;
  return new Queue(LIMITS, () => (idleMs += 10));
}

test("tenants take turns at being admitted, and so do a tenant's tokens, and revalidations come last and fill no place", async () => {
  const [queue, order] = [restingQueue(), []];
  while (!queue.enter(claim("first", undefined, 16)).hasToWait);
  const enter = (name, ...args) => queue.enter(claim(...args)).started.then((isIn) => order.push(isIn && name));
  const entered = [enter("background", "acme", undefined, 2304, false)];
  const refused = queue.enter(claim("acme", undefined, 1, false));
  expect([await refused.started, queue.isFull({ tenant: "acme" })]).toEqual([false, false]);
  for (const party of ["acme flood", "acme flood", "acme flood", "acme other", "globex", "globex"])
    entered.push(enter(party, party.split(" ")[0], party.split(" ")[1], 16));
  vi.runAllTimers();
  await Promise.all(entered);
  expect(order).toEqual(["acme flood", "globex", "acme other", "globex", "acme flood", "acme flood", "background"]);
});

test("2,000 plans can wait for a new replica, and take no place from a listing", async () => {
  const queue = restingQueue();
  const plans = Array.from({ length: 2000 }, () => queue.enter(claim("acme", undefined, 1)).started);
  const listing = () => queue.enter({ ...claim("acme"), needs: { url: new URL("https://crm.invalid") } });
  while (queue.load.running < 32) listing();
  expect([listing().hasToWait, queue.isFull({ tenant: "acme" })]).toEqual([true, false]);
  vi.advanceTimersByTime(9000);
  expect(new Set(await Promise.all(plans))).toEqual(new Set([true]));
});

test("a new replica starts 16 servers at once, and 64 once it has admitted 500", () => {
  const queue = restingQueue();
  const burst = () => {
    let servers = 0;
    while (!queue.enter(claim("acme", undefined, 1)).hasToWait) servers++;
    vi.runAllTimers();
    return servers;
  };
  const bursts = Array.from({ length: 32 }, burst);
  expect([bursts[0], bursts[28], bursts[31]]).toEqual([16, 16, 64]);
});
