import { ListingError } from "../../../core/api/failure.ts";
import { ListingMeter } from "../../../core/mcp/listing-meter.ts";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import { parseExactly } from "../../../core/text/long-numbers.ts";

/** Half of the longest text that Node can hold. */
export const MOST_MESSAGE_BYTES = 256 * 2 ** 20;

/**
 * Splits a stream into lines. Not `readline`, which also ends a line at U+2028, and JSON may hold that. Throws at a
 * listing's limits, unless the stream `lasts` for calls. Each line's nesting is measured by itself, since a log line
 * need not close its brackets.
 */
export function lineReader(onLine: (line: string) => void, lasts: boolean): (chunk: Buffer) => void {
  const meter = lasts ? undefined : new ListingMeter();
  const parts: Buffer[] = [];
  let [check, bytes] = [meter?.body(), 0];
  return (chunk) => {
    for (let rest = chunk; rest.length > 0; ) {
      const end = rest.indexOf("\n") + 1;
      const part = end === 0 ? rest : rest.subarray(0, end);
      check?.(part);
      bytes += part.length;
      if (bytes > MOST_MESSAGE_BYTES) throw new ListingError("too_large", "A message is larger than 256 MiB.");
      parts.push(part);
      rest = rest.subarray(part.length);
      if (end === 0) return;
      [check, bytes] = [meter?.body(), 0];
      onLine(Buffer.concat(parts.splice(0)).toString());
    }
  };
}

/** The JSON-RPC messages on a line. Revision 2025-03-26 allows several, and servers print banners and logs too. */
export function messagesIn(line: string): JsonObject[] {
  try {
    return [parseExactly(line.trimStart())]
      .flat()
      .filter(
        (message) => isObject(message) && message.jsonrpc === "2.0" && typeof (message.method ?? "") === "string",
      ) as JsonObject[];
  } catch {
    return [];
  }
}
