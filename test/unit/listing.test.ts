import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ListingError } from "../../core/api/failure.ts";
import { Listing } from "../../core/api/replies.ts";
import { cleanListing } from "../../core/listing/clean-listing.ts";
import { contentOf } from "../../core/listing/content.ts";
import { hintsOf } from "../../core/listing/freshness.ts";
import { policyOf } from "../../core/listing/policy.ts";
import { isObject } from "../../core/text/json.ts";
import { tool } from "../support/mcp-servers.ts";

const digestOf = (listing) => contentOf(listing).digest;
const clean = (sent, lists = {}) => cleanListing(sent, policyOf(lists, lists.unattended ?? false));
const withHeader = (properties) => tool("x", { inputSchema: { type: "object", properties } });

describe("the clean-up", () => {
  test("leaves out a bad tool, and nothing else", () => {
    const tools = [
      null,
      { inputSchema: {} },
      tool("a", { inputSchema: [] }),
      tool("ok"),
      tool("ok", { title: "second" }),
      { name: "bare", inputSchema: {} },
    ];
    expect(clean({ tools })).toMatchObject({
      tools: [tool("ok"), { name: "bare" }],
      warnings: [
        { code: "duplicate_tool", tool: "ok" },
        { code: "invalid_tool" },
        { code: "invalid_tool" },
        { code: "invalid_tool", tool: "a" },
      ],
    });
  });

  test.each([
    [1, { a: { type: "string", "x-mcp-header": "Region" } }],
    [1, { a: { type: "object", properties: { b: { type: "integer", "x-mcp-header": "B" } } } }],
    [1, { "x-mcp-header": { type: "string", default: { "x-mcp-header": 5 } } }],
    [0, { a: { type: "string", "x-mcp-header": "two words" } }],
    [0, { a: { type: "number", "x-mcp-header": "A" } }],
    [0, { a: { type: "string", "x-mcp-header": "A" }, b: { type: "string", "x-mcp-header": "a" } }],
    [0, { a: { type: "array", items: { type: "string", "x-mcp-header": "A" } } }],
    [0, { a: { anyOf: [{ properties: { b: { type: "string", "x-mcp-header": "A" } } }] } }],
  ])("keeps %i of a tool with the arguments %j", (kept, properties) => {
    const sent = { tools: [withHeader(properties)], protocolVersion: "2026-07-28" };
    expect(clean(sent).tools).toHaveLength(kept);
    // The rule is for the new era, over HTTP.
    expect(clean({ ...sent, protocolVersion: "2025-11-25" }).tools).toHaveLength(1);
    expect(cleanListing(sent, policyOf({}, false), false).tools).toHaveLength(1);
  });

  test("removes optional nulls, and keeps every other null and the order of keys", () => {
    const schema = { required: null, type: "object", properties: { a: { default: null } } };
    const sent = {
      z: null,
      description: null,
      inputSchema: schema,
      name: "a",
      annotations: { title: null },
      _meta: { k: null },
    };
    expect(JSON.stringify(clean({ tools: [sent] }).tools[0])).toBe(
      '{"z":null,"inputSchema":{"type":"object","properties":{"a":{"default":null}}},"name":"a","annotations":{},"_meta":{"k":null}}',
    );
  });

  test("applies the policy by exact name, and names what it withholds", () => {
    const tools = ["read", "Read", "write", "drop", "other"].map((name) => tool(name));
    const lists = {
      allowedTools: ["read", "write", "drop", "gone"],
      deniedTools: ["drop"],
      askTools: ["write", "drop"],
    };
    expect(clean({ tools }, lists).tools).toEqual([tool("read"), tool("write")]);
    expect(clean({ tools }, { ...lists, unattended: true })).toMatchObject({
      tools: [tool("read")],
      warnings: [
        { code: "allowed_tool_missing", tool: "gone" },
        { code: "ask_unattended", tool: "write" },
        { code: "tool_denied", tool: "drop" },
      ],
    });
    expect(clean({ tools }, { allowedTools: [] }).tools).toEqual([]);
  });

  test("turns any input into a valid listing or a named refusal (fuzz)", () => {
    const junk = fc.jsonValue({ maxDepth: 4 });
    const schema = fc.oneof(
      junk,
      fc.record(
        { type: fc.constant("object"), properties: junk, items: junk, "x-mcp-header": junk },
        { requiredKeys: [] },
      ),
    );
    const item = fc.oneof(
      junk,
      fc.record({ name: fc.oneof(fc.string(), junk), inputSchema: schema, annotations: junk, arguments: junk }),
    );
    const sent = fc.record({ tools: fc.array(item), resources: fc.array(item), prompts: fc.array(item) });
    const check = (given) => {
      const { bytes } = contentOf(clean(given));
      expect(Listing.safeParse(JSON.parse(String(bytes))).error).toBeUndefined();
    };
    fc.assert(fc.property(sent, check), { seed: 2, numRuns: 1000 });
    expect(() => clean({ tools: [JSON.parse(`${"[".repeat(5000)}${"]".repeat(5000)}`)] })).toThrow(ListingError);
  });
});

describe("the digest", () => {
  const tools = fc.uniqueArray(
    fc.record({ name: fc.string({ minLength: 1 }), inputSchema: fc.constant({}), extra: fc.jsonValue() }),
    {
      minLength: 1,
      selector: ({ name }) => name,
    },
  );
  const keysReversed = (value) => {
    if (Array.isArray(value)) return value.map(keysReversed);
    return isObject(value)
      ? Object.fromEntries(
          Object.entries(value)
            .reverse()
            .map(([key, member]) => [key, keysReversed(member)]),
        )
      : value;
  };
  const holds = (check) => fc.assert(fc.property(tools, check), { seed: 3 });

  test("ignores the order of keys and of the three lists, withheld tools included", () => {
    holds((list) => {
      const policy = { deniedTools: list.slice(0, 2).map(({ name }) => name) };
      const turned = keysReversed(list).reverse();
      expect(digestOf(clean({ tools: turned, resources: turned, prompts: turned }, policy))).toBe(
        digestOf(clean({ tools: list, resources: list, prompts: list }, policy)),
      );
    });
  });

  test("ignores nothing else", () => {
    holds(([first, ...rest]) => {
      const variants = [
        { tools: [first, ...rest] },
        { tools: rest },
        { tools: rest, resources: [first] },
        { tools: rest, prompts: [first] },
        { tools: [{ ...first, extra: [first.extra, "a", "b"] }, ...rest] },
        { tools: [{ ...first, extra: [first.extra, "b", "a"] }, ...rest] },
        { tools: [first, ...rest], instructions: "" },
        { tools: [first, ...rest], serverInfo: {} },
      ];
      expect(new Set(variants.map((sent) => digestOf(clean(sent)))).size).toBe(variants.length);
    });
  });
});

const list = (items, ...pages) => ({ items: Array(items).fill({}), pages });
const open = (ttlMs) => ({ ttlMs, cacheScope: "public" });
test.each([
  ["no hint", list(1, {}), [], undefined, "private"],
  ["the smallest page", list(2, open(900), open(500)), [], 500, "public"],
  ["a negative one", list(1, open(-5)), [], 0, "public"],
  ["one that is no number", list(1, open("60")), [], undefined, "public"],
  ["a shorter one on another list", list(1, open(900)), [list(1, open(200))], 200, "public"],
  ["a zero on another list", list(1, open(900)), [list(1, open(0))], 900, "public"],
  ["one private page", list(2, open(900), { ttlMs: 900 }), [], 900, "private"],
  ["a private list with items", list(1, open(900)), [list(1, {})], 900, "private"],
  ["a private empty list", list(1, open(900)), [list(0, {})], 900, "public"],
])("hints: %s", (_, tools, others, ttlMs, cacheScope) => {
  expect(hintsOf(tools, others)).toEqual({ ttlMs, cacheScope });
});
