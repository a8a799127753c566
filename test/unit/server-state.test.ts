import fc from "fast-check";
import { expect, test } from "vitest";
import { observationOf } from "../../client/turn/report.ts";
import { firstState, nextState } from "../../client/turn/server-state.ts";
import { takeOverOf } from "../../service/rules/who-lists.ts";

const LISTING = { tools: [{ name: "a" }], resources: [], prompts: [], capabilities: {}, warnings: [] };
const SERVED = { name: "crm", digest: "d", listedAt: 0, expiresAt: 0, cacheScope: "private" };
const failure = (code) => ({ code, message: "" });
const answer = (fields, listing) => ({
  type: "answered",
  answer: { name: "crm", ...fields, takeOver: takeOverOf(fields) },
  listing,
});
const unavailable = (code) => answer({ status: "unavailable", reason: "expired", error: failure(code) });
const pending = (queued, hung, takeOver) => ({
  type: "still_listing",
  pending: { name: "crm", reason: "expired", queued, takeOver },
  hung,
});

const EVENTS = {
  reused: answer({ status: "reused", source: "session", ...SERVED }, LISTING),
  doubted: answer({ status: "reused", source: "session", ...SERVED, check: true }, LISTING),
  empty: answer({ status: "reused", source: "session", ...SERVED }, { ...LISTING, tools: [] }),
  otherClient: { type: "other_capabilities" },
  unsent: answer({ status: "reused", source: "session", ...SERVED }),
  stale: answer({ status: "stale", reason: "expired", ...SERVED, relist: true }, LISTING),
  relist: answer({ status: "relist", reason: "first_seen" }),
  hungRelist: { ...answer({ status: "relist", reason: "first_seen" }), hung: true },
  egress: unavailable("egress_denied"),
  unreachable: unavailable("unreachable"),
  overloaded: unavailable("overloaded"),
  incomplete: unavailable("incomplete"),
  unauthorized: unavailable("auth_required"),
  forbidden: unavailable("forbidden"),
  listing: pending(false),
  queued: pending(true),
  warmingLate: pending(true, false, "fallback"),
  hung: pending(false, true),
  down: { type: "service_lost", isLate: false },
  silent: { type: "service_lost", isLate: true },
  deadline: { type: "deadline" },
  admitted: { type: "admitted" },
  listed: { type: "listed", planned: { status: "listed", ...SERVED }, listing: LISTING, listMs: 5 },
  notListed: { type: "not_listed", failure: failure("unreachable") },
  supplied: { type: "supplied", digest: "a", listMs: 5 },
  suppliedOther: { type: "supplied", digest: "b", listMs: 5 },
  suppliedWrong: { type: "supplied", digest: "b", listMs: 5, isWrong: true },
  uploaded: { type: "uploaded" },
  changed: { type: "checked", sign: "changed" },
  unknownTool: { type: "checked", sign: "unknown_tool" },
  same: { type: "checked" },
  refused: { type: "failed", code: "auth_required" },
  timedOut: { type: "failed", code: "timeout" },
  called: { type: "called" },
};

/** Half a second passes between two events. */
function play(words, names) {
  const [mode, ...flags] = words.split(" ");
  const traits = {
    mode,
    isCommand: flags.includes("command"),
    hasConnectUrl: flags.includes("connectUrl"),
    isHandedOver: mode === "in_process" || flags.includes("early"),
    canRenew: flags.includes("renews"),
    connectsOnlyToCall: flags.includes("lazy"),
  };
  const steps = [{ state: firstState(traits, "store_unavailable", flags.includes("disabled")) }];
  for (const name of names) steps.push(nextState(steps.at(-1).state, EVENTS[name], steps.length * 500));
  return steps;
}

test.each([
  // The agent, the events, and then the status, the lister and the actions.
  ["ahead", "reused", "seeded service"],
  ["ahead disabled", "down deadline", "switched_off service"],
  ["ahead", "listing listing", "pending service"],
  ["ahead", "unsent", "pending runner list"],
  ["ahead", "relist listed", "seeded runner list"],
  ["ahead command", "relist notListed", "unavailable runner list"],
  ["ahead", "queued queued", "pending service"],
  ["ahead", "warmingLate", "pending runner list"],
  ["ahead", "warmingLate warmingLate reused", "seeded runner list"],
  ["ahead", "warmingLate forbidden", "pending runner list"],
  ["ahead", "queued overloaded", "pending runner list"],
  ["ahead", "forbidden", "unavailable service"],
  ["ahead", "incomplete", "unavailable service"],
  ["ahead", "hung", "unavailable service"],
  ["ahead command", "hungRelist", "unavailable runner list"],
  ["ahead", "listing deadline reused", "seeded service"],
  ["ahead", "stale", "seeded runner list"],
  ["beside", "down", "pending runner list"],
  ["beside", "egress", "pending runner list"],
  ["beside", "silent", "left_to_agent agent"],
  ["beside", "unreachable supplied", "left_to_agent agent upload"],
  ["beside", "silent reused", "seeded service"],
  ["beside", "silent supplied reused", "seeded agent upload"],
  ["beside", "listing deadline", "unavailable agent"],
  ["beside", "reused supplied", "seeded service"],
  ["beside connectUrl", "unreachable supplied", "pending runner list"],
  ["beside connectUrl", "listing deadline", "unavailable runner list"],
  ["beside command", "relist", "pending agent enter_gate"],
  ["beside command", "relist admitted", "left_to_agent agent enter_gate"],
  ["beside command", "relist notListed", "unavailable agent enter_gate"],
  ["beside command", "hungRelist", "left_to_agent agent"],
  ["beside command", "stale", "seeded agent"],
  ["beside command lazy", "stale", "seeded runner list"],
  ["beside command", "relist admitted supplied suppliedOther", "left_to_agent agent enter_gate upload upload"],
  ["beside command", "relist admitted supplied uploaded suppliedOther", "left_to_agent agent enter_gate upload"],
  ["beside command early", "relist listed", "seeded runner list"],
  ["beside command early", "stale", "seeded agent"],
  ["beside command", "stale called suppliedWrong", "seeded agent"],
  ["in_process", "unauthorized", "unavailable service"],
  ["in_process renews", "unauthorized", "pending runner list"],
  ["in_process command", "relist", "pending runner list"],
  ["in_process", "incomplete", "pending runner list"],
  ["in_process", "hung", "unavailable runner list"],
  ["in_process", "stale", "seeded agent"],
  ["in_process", "doubted", "seeded agent"],
  ["in_process", "doubted otherClient otherClient", "seeded runner list"],
  ["in_process", "reused otherClient", "seeded service"],
  ["beside", "empty", "seeded agent"],
  ["beside lazy", "doubted", "seeded runner list"],
  ["ahead", "doubted", "seeded runner list"],
  ["in_process connectUrl", "stale", "seeded runner list"],
])("%s, %s: %s", (agent, events, expected) => {
  const steps = play(agent, events.split(" "));
  const { status, lister } = steps.at(-1).state;
  expect([status, lister, ...steps.flatMap(({ action }) => action ?? [])].join(" ")).toBe(expected);
});

test.each([
  ["reused changed", { sign: "changed" }],
  ["reused changed same", {}],
  ["reused refused same", { sign: "refused", error: "auth_required" }],
  ["reused unknownTool same", { sign: "unknown_tool" }],
  ["listing changed", {}],
  ["listing deadline", { error: "timeout" }],
  ["overloaded timedOut", {}],
  ["silent timedOut", {}],
  ["warmingLate deadline", {}],
  ["listing deadline reused", {}],
  ["reused timedOut", {}],
  ["silent supplied uploaded suppliedOther", { listMs: 5, sign: "changed", digest: "a" }],
  ["silent supplied refused", { listMs: 5, sign: "refused", error: "auth_required" }],
])("after %s, the service is told %j", (events, seen) => {
  expect(play("beside", events.split(" ")).at(-1).state.seen).toEqual(seen);
});

test.each([
  ["doubted same", { checked: true, digest: "d" }],
  ["doubted changed", { sign: "changed", digest: "d", called: true }],
  ["doubted", { sign: "unchecked", digest: "d" }],
  ["doubted timedOut", { sign: "unchecked", digest: "d" }],
  ["empty same", {}],
  ["reused same", {}],
])("the outcome of a check: after %s, the report has %j", (events, seen) => {
  expect(observationOf("crm", play("beside", events.split(" ")).at(-1).state, false)).toEqual({ name: "crm", ...seen });
});

test("whatever the order of events, a server is settled by the deadline, and has one lister at a time", () => {
  const agents = fc
    .tuple(
      fc.constantFrom("ahead", "beside", "in_process"),
      fc.subarray(["command", "connectUrl", "lazy", "early", "renews"]),
    )
    .map((words) => words.flat().join(" "));
  const events = fc.array(fc.constantFrom(...Object.keys(EVENTS)), { maxLength: 8 });
  const holds = (agent, before, after) => {
    const steps = play(agent, [...before, "deadline", ...after]);
    expect(steps.slice(before.length + 1).map(({ state }) => state.status)).not.toContain("pending");
    expect(steps.filter(({ action }) => action === "list").length).toBeLessThan(2);
    for (const [i, { state, action }] of steps.slice(1).entries()) {
      const last = steps[i].state;
      // The runner never hands a listing on, and the agent not once it has supplied one.
      if (last.lister === "runner" || last.supplied) expect(state.lister).toBe(last.lister);
      if (action === "list") expect([last.lister === "runner", state.lister]).toEqual([false, "runner"]);
      else if (action) expect(state.lister).toBe("agent");
      if (last.status === "seeded") expect(state.planned).toBe(last.planned);
      if (agent.startsWith("ahead") || agent.includes("connectUrl")) expect(state.lister).not.toBe("agent");
    }
  };
  fc.assert(fc.property(agents, events, events, holds), { seed: 1, numRuns: 3000 });
});
