import { expect, test } from "vitest";
import { driftOf } from "../../client/turn/drift.ts";
import { PolicyCheck, pinsOf } from "../../client/turn/policy-check.ts";
import { policyOf } from "../../core/listing/policy.ts";
import { editsBetween } from "../../service/insight/edits.ts";

const listingOf = (x) => ({
  tools: [{ name: "t", inputSchema: { type: "object", properties: { x }, $defs: { enum: x } } }],
  resources: [],
  prompts: [],
  capabilities: {},
  warnings: [],
});

test.each([
  ["required", { required: ["p", "q"] }, { required: ["q", "p"] }, true],
  ["enum", { anyOf: [{ enum: [1, "a", null] }] }, { anyOf: [{ enum: [null, "a", 1] }] }, true],
  ["a list of types", { items: { type: ["string", "null"] } }, { items: { type: ["null", "string"] } }, true],
  ["an enum with labels", { enum: [1, 2], enumNames: ["a", "b"] }, { enum: [2, 1], enumNames: ["a", "b"] }, false],
  ["a default", { default: { required: ["p", "q"] } }, { default: { required: ["q", "p"] } }, false],
  ["one value of an enum", { enum: [{ type: ["a", "b"] }] }, { enum: [{ type: ["b", "a"] }] }, false],
  ["a tuple", { prefixItems: [{ type: "string" }, {}] }, { prefixItems: [{}, { type: "string" }] }, false],
])("the lock, the history and the check on connecting agree on another order of %s", (_, one, other, isSame) => {
  const [before, after, policy] = [listingOf(one), listingOf(other), policyOf({}, false)];
  expect([
    new PolicyCheck(policy, pinsOf(before), () => []).offered(after.tools).length === 1,
    editsBetween(before, after).edits.length === 0,
    driftOf(before, after, new PolicyCheck(policy, undefined, () => []), true).length === 0,
  ]).toEqual([isSame, isSame, isSame]);
});
