import type { Wanted } from "../core/ask.ts";
import type { Stamp } from "../core/marks.ts";
import type { Warning } from "../core/schemas/replies.ts";
import type { Held, Listed } from "../core/session.ts";
import type { Circle } from "../core/sharing.ts";
import type { Lane, Places } from "./board.ts";

export type Obtained =
  | { from: "server"; listed: Listed; bytes: Buffer; warnings: Warning[] }
  | { from: "another_plan" | Circle["source"]; listed: Listed; bytes: Buffer };

export interface Need {
  wanted: Wanted;
  previous: Held | undefined;
  /** When the plan read its session. */
  since: Stamp;
  /** Puts the listing in the plan's session. */
  keep(obtained: Obtained): Promise<void>;
}

/** One plan's search for a listing that its session lacks. */
export interface Search extends Need {
  places: Places;
  /** Narrowed each time that waiting turns out to have been in vain. */
  lanes: Lane[];
  /** Listings and flights, by their stamps, that were tried and were of no use. */
  tried: Set<Stamp>;
  maxAgeMs: number;
}
