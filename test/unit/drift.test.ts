import { expect, test } from "vitest";
import { driftOf } from "../../client/turn/drift.ts";
import { PolicyCheck } from "../../client/turn/policy-check.ts";
import { policyOf } from "../../core/listing/policy.ts";
import { tool } from "../support/mcp-servers.ts";

const SEED = {
  tools: [tool("a"), tool("b", { description: "Its own." })],
  resources: [{ uri: "r:1", name: "r" }],
  prompts: [{ name: "p" }],
  instructions: "Be brief.",
};
const CHECK = new PolicyCheck(policyOf({ deniedTools: ["rm"] }, false), undefined, () => []);
const FAILED = { prompts: [], warnings: [{ code: "prompts_failed" }] };

test.each([
  ["another order", { tools: SEED.tools.toReversed() }, false],
  ["a withheld tool, a repeat and a bad one", { tools: [...SEED.tools, tool("rm"), tool("a"), { name: "x" }] }, false],
  ["lists that were not asked for", { resources: undefined, prompts: undefined }, false],
  ["prompts that failed", FAILED, false],
  ["templates that the seed lacks", { resourceTemplates: [{ name: "t" }] }, false],
  [
    "the other era's fields",
    { protocolVersion: "2026-07-28", tools: [tool("a", { outputSchema: {} }), SEED.tools[1]] },
    false,
  ],
  ["a new tool", { tools: [...SEED.tools, tool("c")] }, true],
  ["another description", { tools: [tool("a"), tool("b")] }, true],
  ["no resources", { resources: [] }, true],
  ["no prompts", { prompts: [] }, true],
  ["other instructions", { instructions: "Be long." }, true],
])("a connection that shows %s", (_, shown, expected) => {
  expect(driftOf(SEED, { ...SEED, ...shown }, CHECK, true).length > 0).toBe(expected);
});

test("prompts that the seed could not have prove nothing either", () => {
  expect(driftOf({ ...SEED, ...FAILED }, SEED, CHECK, true)).toEqual([]);
});
