import { LIMITS } from "../api/limits.ts";

const NEWLINE = 0x0a;
const QUOTE = 0x22;
const COMMA = 0x2c;
const OPEN_ARRAY = 0x5b;
const BACKSLASH = 0x5c;
const CLOSE_ARRAY = 0x5d;
const OPEN_OBJECT = 0x7b;
const CLOSE_OBJECT = 0x7d;

export type Excess = "bytes" | "depth" | "values";

/** Measures JSON text as it arrives, so that text which would exhaust the heap is never parsed. */
export class JsonMeter {
  #bytes = 0;
  #values = 0;

  constructor(
    private readonly maxBytes: number,
    private readonly maxDepth: number,
  ) {}

  /** A gauge for one body, which names the limit that a chunk passes. Bytes and values add up over all bodies. */
  body(): (chunk: Uint8Array) => Excess | undefined {
    let place = { depth: 0, inString: false, skip: 0 };
    return (chunk) => {
      this.#bytes += chunk.length;
      if (this.#bytes > this.maxBytes) return "bytes";
      // In locals, since this loop sees every byte that the service takes in.
      let { depth, inString, skip: at } = place;
      for (; at < chunk.length; at++) {
        const byte = chunk[at];
        if (inString) {
          if (byte === BACKSLASH) at++;
          // No JSON string spans lines, so a stray quote in an event stream's comment ends with its line.
          else if (byte === QUOTE || byte === NEWLINE) inString = false;
        } else if (byte === QUOTE) inString = true;
        else if (byte === COMMA) this.#values++;
        else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) {
          this.#values++;
          if (++depth > this.maxDepth) return "depth";
        } else if ((byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) && depth > 0) depth--;
      }
      place = { depth, inString, skip: at - chunk.length };
      return this.#values > LIMITS.jsonValues ? "values" : undefined;
    };
  }
}
