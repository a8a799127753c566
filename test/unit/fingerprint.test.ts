import fc from "fast-check";
import { expect, test } from "vitest";
import { fingerprint } from "../../core/listing/fingerprint.ts";
import vectors from "../fixtures/fingerprints.json" with { type: "json" };

const text = fc.string({ minLength: 1, unit: "grapheme" });
const server = fc.record({ name: text, url: fc.webUrl(), allowedTools: fc.option(fc.array(text)) });
const toolset = fc.record({
  scope: fc.dictionary(text, fc.oneof(text, fc.integer())),
  servers: fc.uniqueArray(server, { minLength: 1, selector: ({ name }) => name }),
});
const holds = (check) => fc.assert(fc.property(toolset, check), { seed: 1 });

test.each(vectors)("is the value that harnesses compute: $fingerprint", (vector) => {
  expect(fingerprint(vector)).toBe(vector.fingerprint);
});

test("ignores order, repeats and every other field", () => {
  holds(({ scope, servers }) => {
    const noisy = servers.toReversed().map((each) => ({
      ...each,
      headers: { a: "b" },
      allowedTools: each.allowedTools && [...each.allowedTools.toReversed(), ...each.allowedTools],
    }));
    const reordered = Object.fromEntries(Object.entries(scope).reverse());
    expect(fingerprint({ scope: reordered, servers: noisy })).toBe(fingerprint({ scope, servers }));
  });
});

test("changes with the scope, a name, a URL or an allowlist", () => {
  holds(({ scope, servers: [first, ...rest] }) => {
    const edits = [
      {},
      { name: `${first.name}\0` },
      { url: `${first.url}x` },
      { allowedTools: first.allowedTools ? null : [] },
    ];
    const prints = edits.map((edit) => fingerprint({ scope, servers: [{ ...first, ...edit }, ...rest] }));
    prints.push(fingerprint({ scope: { ...scope, "": 1 }, servers: [first, ...rest] }));
    expect(new Set(prints).size).toBe(5);
  });
});
