import type { KeyedServer } from "../core/keyed-request.ts";
import type { Stamp } from "../core/marks.ts";
import type { Warning } from "../core/schemas/replies.ts";
import type { HeldListing, ListingInfo } from "../core/session.ts";
import type { ShareGroup } from "../core/sharing.ts";
import type { LeaseKey, Places } from "./board.ts";

export type Obtained =
  | { from: "server"; listed: ListingInfo; bytes: Buffer; warnings: Warning[] }
  | { from: "another_plan" | ShareGroup["source"]; listed: ListingInfo; bytes: Buffer };

export interface Need {
  keyed: KeyedServer;
  previous: HeldListing | undefined;
  /** When the plan read its session. */
  since: Stamp;
  /** Puts the listing in the plan's session. */
  keep(obtained: Obtained): Promise<void>;
}

/** One plan's search for a listing that its session lacks. */
export interface Search extends Need {
  places: Places;
  /** Narrowed each time that waiting turns out to have been in vain. */
  leaseKeys: LeaseKey[];
  /** Listings and flights, by their stamps, that were tried and were of no use. */
  tried: Set<Stamp>;
  maxAgeMs: number;
}
