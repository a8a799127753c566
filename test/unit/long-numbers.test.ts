import fc from "fast-check";
import { expect, test } from "vitest";
import { exactEvents } from "../../core/mcp/framing.ts";
import { parseExactly, rounded, stringifyExactly } from "../../core/text/long-numbers.ts";

test.each([
  '{"row":1234567890123456789}',
  "[-9007199254740993,0.12345678901234567890123,1e400,123456789012345678901234567890]",
  '{"text":"1234567890123456789 \\" 1234567890123456789","1234567890123456789":[1234567890123456789]}',
])("%s is written as it was read, and rounded as JSON.parse does", (json) => {
  expect(stringifyExactly(parseExactly(json))).toBe(json);
  expect(rounded(parseExactly(json))).toEqual(JSON.parse(json));
});

test("any JSON keeps its long integers, and all else is read as JSON.parse reads it", () => {
  const holds = (value, big) => {
    const json = JSON.stringify(value);
    expect(parseExactly(json)).toEqual(JSON.parse(json));
    expect(stringifyExactly(parseExactly(`[${json},${big}]`))).toBe(`[${JSON.stringify(JSON.parse(json))},${big}]`);
  };
  fc.assert(fc.property(fc.jsonValue(), fc.bigInt(), holds), { seed: 26, numRuns: 500 });
});

test("an event stream keeps its digits however it is cut, and the digits of an endpoint stay text", async () => {
  const endpoint = "event: endpoint\ndata: messages?sessionId=1234567890123456789\n\n";
  const bytes = Buffer.from(`${endpoint}data: {"é":"a/b","row":1234567890123456789}\r\n\r\n`);
  for (let cut = 1; cut < bytes.length; cut += 7) {
    const stream = ReadableStream.from([bytes.subarray(0, cut), bytes.subarray(cut)]).pipeThrough(
      exactEvents(() => {}),
    );
    const text = await new Response(stream).text();
    expect(text.slice(0, endpoint.length)).toBe(endpoint);
    expect(stringifyExactly(JSON.parse(text.slice(endpoint.length + 5)))).toBe('{"é":"a/b","row":1234567890123456789}');
  }
});
