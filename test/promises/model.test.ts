// Random histories against a model that knows only what was asked and when. MODEL_STEPS and MODEL_SEED make a long run.
import fc from "fast-check";
import { expect, test } from "vitest";
import { PlanRequest, UploadRequest } from "../../core/api/requests.ts";
import { cleanUpload } from "../../service/plan/listing/clean-upload.ts";
import { hashSessionId } from "../../service/rules/keyed-request.ts";
import { readTicket } from "../../service/rules/ticket.ts";
import { connectTo } from "../support/redis.ts";
import { MAX_AGE_MS, simulation } from "../support/simulation.ts";
import { STORES } from "../support/world.ts";

const STEPS = Number(process.env.MODEL_STEPS ?? 8000);
const STEPS_A_HISTORY = 100;
const SESSIONS = ["s1", "s2", "s3"];
const CALLER = { tenant: "t", requestId: "r", hasToken: false };

/** `reach` is how far a listing of it may go. */
const SERVERS = [
  { name: "private", reach: "session", hints: { cacheScope: "private" } },
  { name: "open", reach: "anyone", hints: { cacheScope: "public", ttlMs: 2000 } },
  {
    name: "signed-in",
    reach: "scope",
    hints: { cacheScope: "public", ttlMs: 2000 },
    fields: { headers: { authorization: "t" } },
  },
  { name: "consenting", reach: "scope", hints: { cacheScope: "private", ttlMs: 0 }, fields: { share: "scope" } },
  { name: "local", reach: "session", hints: { cacheScope: "public" }, fields: { listBy: "runner" } },
  { name: "hopeful", reach: "scope", hints: { cacheScope: "private", ttlMs: 2000 }, fields: { optimistic: true } },
  {
    name: "hopeful-and-unshared",
    reach: "session",
    hints: { cacheScope: "private", ttlMs: 0 },
    fields: { optimistic: true, share: "never" },
  },
  {
    name: "hopeful-and-local",
    reach: "scope",
    hints: { cacheScope: "public", ttlMs: 2000 },
    fields: { optimistic: true, listBy: "runner" },
  },
];
/** For how long a promoted replica that may have missed an invalidation trusts no listing. */
const SETTLE_MS = 4001;
const DAY_MS = 86_400_000;
const urlOf = ({ name }) => `https://${name}.example/mcp`;

const session = fc.constantFrom(...SESSIONS);
const speaker = fc.constantFrom("u1", "u1", "u1", "u2");
const replica = fc.nat(1);
const rarely = fc.nat(5).map((n) => n === 0);
const targetOf = (server) =>
  fc.oneof(
    fc.record({ session }),
    fc.record({ session, server: fc.constant(server.name) }),
    fc.record({ scope: fc.record({ speaker }) }),
    fc.constantFrom({ all: true }, { url: urlOf(server) }, { url: "https://other.example/" }),
  );
const step = (weight, kind, fields) => ({ weight, arbitrary: fc.record({ kind: fc.constant(kind), ...fields }) });
const histories = fc.constantFrom(...SERVERS).chain((server) => {
  const steps = fc.oneof(
    step(12, "plan", {
      replica,
      session,
      speaker: fc.option(speaker, { freq: 20 }),
      slow: rarely,
      hasToken: fc.nat(3).map((n) => n === 0),
      shares: fc.boolean(),
      refresh: fc.nat(15).map((n) => n === 0),
    }),
    step(4, "finish", { replica, pick: fc.nat(20) }),
    step(2, "invalidate", { replica, target: targetOf(server) }),
    step(1, "delete", { replica, session }),
    step(2, "pass", { ms: fc.constantFrom(500, 1990, MAX_AGE_MS, ...(server.fields?.optimistic ? [DAY_MS / 2] : [])) }),
    step(1, "lose", { pick: fc.nat(1000) }),
    step(1, "replicate", {}),
    step(1, "failOver", {}),
  );
  return fc.tuple(fc.constant(server), fc.array(steps, { minLength: STEPS_A_HISTORY, maxLength: STEPS_A_HISTORY }));
});

async function play(redis, server, steps, seen) {
  const listings = [];
  const invalidations = [];
  const tickets = [];
  /** By session: the step of its last change of scope, the listing that it must now reuse, and the one that each speaker last had. */
  const sessions = new Map(
    SESSIONS.map((id) => [id, { speaker: undefined, changedAt: -1, sure: undefined, known: new Map() }]),
  );
  const isOptimistic = server.fields?.optimistic === true;
  const callerOf = ({ hasToken, shares }) => ({ ...CALLER, hasToken, sharesInScope: hasToken && shares });
  const life = server.hints.ttlMs ?? MAX_AGE_MS;
  let [now, lostAt, standby] = [0, -1, undefined];

  const take = (plan, step = now, at = sim.clock.now) => {
    const id = listings.push({ plan, step, at }) - 1;
    const tools = [{ name: String(id), inputSchema: {} }];
    return { hints: server.hints, listing: { tools, resources: [], prompts: [], capabilities: {}, warnings: [] } };
  };
  const sim = await simulation(redis, take, SESSIONS.map(hashSessionId));
  const covers = ({ target }, plan) =>
    target.all ||
    target.url === urlOf(server) ||
    target.session === plan.session ||
    (target.scope && target.scope.speaker === plan.speaker);
  const invalidatedSince = (step, plan) => invalidations.filter((each) => each.step > step && covers(each, plan));
  const requestOf = ({ speaker, refresh }) => ({
    scope: { speaker },
    deadlineMs: 60_000,
    servers: [{ name: server.name, url: urlOf(server), refresh, ...server.fields }],
  });
  const servedBy = ({ servers: [entry], content }) => listings[JSON.parse(content.get(entry.digest)).tools[0].name];

  const check = (plan, reply) => {
    const [{ status }] = reply.servers;
    seen[status] = (seen[status] ?? 0) + 1;
    if (plan.mustNotWait) expect(["reused", "stale"], "needless wait").toContain(status);
    if (plan.mustReuse) expect([status, servedBy(reply)], "needless relist").toEqual(["reused", plan.mustReuse]);
    if (status === "relist") return tickets.push({ plan, ticket: reply.ticket });
    if (reply.ticket) tickets.push({ plan, ticket: reply.ticket });
    const listing = servedBy(reply);
    if (server.reach !== "anyone" || plan.speaker === null || listing.plan.hasToken)
      expect(listing.plan.speaker, "crossed scopes").toBe(plan.speaker);
    if (server.reach === "session" || (listing.plan.hasToken && !listing.plan.shares))
      expect(listing.plan.session, "crossed sessions").toBe(plan.session);
    seen.fromToken += Number(listing.plan.hasToken && listing.plan.session !== plan.session);
    if (plan.refresh || plan.speaker === null) expect(listing.plan, "not its own").toBe(plan);
    if (status === "reused") expect(plan.at, "overstayed").toBeLessThan(listing.at + life);
    else if (status === "stale") expect(plan.at, "too old").toBeLessThan(listing.at + (isOptimistic ? DAY_MS : 0));
    else expect(listing.plan.endedAt ?? now, "from an earlier turn").toBeGreaterThanOrEqual(plan.step);
    expect(
      invalidatedSince(listing.step, plan).filter(({ step }) => step < plan.step),
      "outlived an invalidation",
    ).toEqual([]);
    if (plan.step !== now || sim.running.size > 1 || plan.speaker === null) return;
    const state = sessions.get(plan.session);
    state.known.set(plan.speaker, listing);
    if (status !== "stale") state.sure = listing;
  };

  const act = {
    plan(asked) {
      const plan = { ...asked, step: now, at: sim.clock.now };
      const state = sessions.get(plan.session);
      const { sure } = state;
      const isGood = sure && state.speaker === plan.speaker && !plan.refresh && plan.at < sure.at + life;
      if (isGood && invalidatedSince(sure.step, plan).length === 0 && lostAt < sure.step) plan.mustReuse = sure;
      const known = isOptimistic && !plan.refresh && state.known.get(plan.speaker);
      plan.mustNotWait =
        known && plan.at < known.at + DAY_MS && invalidatedSince(known.step, plan).length === 0 && lostAt < known.step;
      seen.returned += Number(Boolean(plan.mustNotWait) && state.speaker !== plan.speaker);
      if (plan.speaker === null) state.known.clear();
      else if (plan.refresh) state.known.delete(plan.speaker);
      seen.certain += Number(Boolean(plan.mustReuse));
      Object.assign(
        state,
        { sure: undefined, speaker: plan.speaker },
        state.speaker !== plan.speaker && { changedAt: now },
      );
      sim.start(plan, async () => {
        check(
          plan,
          await sim.planners[plan.replica].plan(callerOf(plan), plan.session, PlanRequest.parse(requestOf(plan))),
        );
        // A stale listing is checked in the background, and the plan is at rest only with that.
        await Promise.all(plan.work ?? []);
        plan.endedAt = now;
      });
    },
    async finish({ replica, pick }) {
      const held = sim.held();
      if (held.length > 0) return sim.release(held[pick % held.length]);
      const [{ plan, ticket } = {}] = tickets.splice(Math.max(0, tickets.length - 1 - (pick % 3)), 1);
      if (!plan) return;
      const upload = {
        ...requestOf(plan),
        ticket,
        listings: [{ name: server.name, listing: take(plan, plan.step, plan.at).listing, ...server.hints }],
      };
      const reply = await sim.planners[replica].upload(
        callerOf(plan),
        plan.session,
        await cleanUpload(UploadRequest.parse(upload)),
        readTicket(ticket),
      );
      const state = Object.assign(sessions.get(plan.session), { sure: undefined });
      const hasMoved = state.changedAt > plan.step;
      const isStale = plan.speaker !== null && (hasMoved || invalidatedSince(plan.step, plan).length > 0);
      if (isStale || (lostAt < plan.step && sim.clock.now < plan.at + DAY_MS))
        expect(reply === "stale_ticket", "the ticket's staleness").toBe(isStale);
      seen[isStale ? "refused" : "uploaded"]++;
    },
    async invalidate({ replica, target }) {
      await sim.planners[replica].invalidate(CALLER, target);
      invalidations.push({ target, step: now });
    },
    async delete({ replica, session }) {
      await sim.planners[replica].delete(CALLER, session);
      invalidations.push({ target: { session }, step: now });
    },
    pass: ({ ms }) => sim.pass(ms),
    lose({ pick }) {
      lostAt = now;
      return sim.lose(pick);
    },
    async replicate() {
      const scopes = [...sessions].map(([id, { speaker, changedAt }]) => [id, { speaker, changedAt }]);
      standby = { copy: await sim.copy(), scopes, step: now };
    },
    async failOver() {
      if (!standby) return;
      const hasAll = invalidations.every(({ step }) => step < standby.step);
      await sim.promote(standby.copy);
      await sim.pass(SETTLE_MS);
      // A change of scope that the replica never saw is undone, and older tickets are of the session's scope again.
      for (const [id, scope] of standby.scopes) Object.assign(sessions.get(id), scope);
      [standby, lostAt] = [undefined, now];
      seen[hasAll ? "failedOver" : "failedOverBehind"]++;
    },
  };

  const advance = async (each) => {
    now++;
    await sim.pass(1);
    await act[each.kind](each);
    await sim.settle();
  };
  try {
    for (const each of steps) await advance(each);
    while (sim.held().length > 0) await advance({ kind: "finish", pick: 0 });
  } finally {
    await sim.close();
  }
}

test.each(STORES)("random histories keep the promises on %s", { timeout: 60_000 + STEPS * 20 }, async (store) => {
  const redis = store === "redis" ? connectTo(process.env.TEST_REDIS_URL) : undefined;
  const seen = { certain: 0, returned: 0, uploaded: 0, refused: 0, fromToken: 0, failedOver: 0, failedOverBehind: 0 };
  const property = fc.asyncProperty(histories, ([server, steps]) => play(redis, server, steps, seen));
  await fc.assert(property, {
    seed: Number(process.env.MODEL_SEED ?? 7),
    numRuns: STEPS / STEPS_A_HISTORY,
    unbiased: true,
    endOnFailure: true,
  });
  if (process.env.MODEL_STEPS) console.log(store, seen);
  for (const kind of [
    "reused",
    "listed",
    "stale",
    "relist",
    "certain",
    "returned",
    "uploaded",
    "refused",
    "fromToken",
    "failedOver",
    "failedOverBehind",
  ])
    expect(seen[kind], kind).toBeGreaterThan(10);
});
