import { ListingError, OVERLOADED } from "../api/failure.ts";
import { LIMITS } from "../api/limits.ts";
import { listingTooLarge } from "../listing/content.ts";
import { JsonMeter } from "../text/json-meter.ts";

/** Room for the handshake and for the JSON-RPC around each page. The listing's exact size is checked later. */
const FRAMING = { bytes: 256 * 1024, depth: 2 };

/** Holds all that one connection sends to the limits of a listing. */
export class ListingMeter {
  readonly #meter = new JsonMeter(LIMITS.listingBytes + FRAMING.bytes, LIMITS.depth + FRAMING.depth);

  constructor(private readonly admits = (_bytes: number): boolean => true) {}

  /** A check for the chunks of one body, which throws at the first that passes a limit. */
  body(): (chunk: Uint8Array) => void {
    const gauge = this.#meter.body();
    return (chunk) => {
      const excess = gauge(chunk);
      if (excess === "bytes") throw listingTooLarge();
      if (excess === "depth")
        throw new ListingError("too_large", `The listing nests deeper than ${LIMITS.depth} levels.`);
      if (excess) throw new ListingError("too_large", `The listing has more than ${LIMITS.jsonValues} JSON values.`);
      if (!this.admits(chunk.length)) throw noRoomForBytes();
    };
  }
}

export function noRoomForBytes(): ListingError {
  return new ListingError("overloaded", "The service is reading too many large listings.", OVERLOADED);
}
