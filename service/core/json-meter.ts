import { LIMITS } from "./limits.ts";

const [NEWLINE, QUOTE, COMMA, OPEN_ARRAY, BACKSLASH, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] =
  Buffer.from('\n",[\\]{}');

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
    let depth = 0;
    let inString = false;
    let escaped = false;
    return (chunk) => {
      this.#bytes += chunk.length;
      if (this.#bytes > this.maxBytes) return "bytes";
      for (let at = 0; at < chunk.length; at++) {
        const byte = chunk[at];
        if (escaped) escaped = false;
        else if (inString) {
          escaped = byte === BACKSLASH;
          // No JSON string spans lines, so a stray quote in an event stream's comment ends with its line.
          inString = byte !== QUOTE && byte !== NEWLINE;
        } else if (byte === QUOTE) inString = true;
        else if (byte === COMMA) this.#values++;
        else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) {
          this.#values++;
          if (++depth > this.maxDepth) return "depth";
        } else if ((byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) && depth > 0) depth--;
      }
      return this.#values > LIMITS.jsonValues ? "values" : undefined;
    };
  }
}
