import type { Counts } from "../../core/api/counts.ts";

const MINUTE_MS = 60_000;

/** Each count goes into one bucket of each tier. A longer look reads a coarser tier, and so never many buckets. */
export const TIERS = [
  { bucketMs: MINUTE_MS, kept: 60 },
  { bucketMs: 60 * MINUTE_MS, kept: 24 },
  { bucketMs: 360 * MINUTE_MS, kept: 28 },
] as const;
export type Tier = (typeof TIERS)[number];

/** Names are the callers', so a bucket has only so many. The counts of any more go under `OTHERS`. */
export const MOST_NAMES = 256;
/** No server has the empty name. */
export const OTHERS = "";

export interface Tally {
  /** Each status, and each `drop:<reason>`. */
  basic: Counts;
  totals: Counts;
  servers: Map<string, Counts>;
}

/** A batch may be sent again, since the store passes over a `serial` that it has had from the `sender`. */
export interface Batch extends Tally {
  sender: string;
  serial: number;
  /** How long ago it was counted. */
  ageMs: number;
}

export interface Tallies {
  /** Epoch ms of the first count that the store has had. */
  since: number | undefined;
  /** Oldest first. `at` is in epoch ms. */
  buckets: (Tally & { at: number })[];
}

export function emptyTally(): Tally {
  return { basic: {}, totals: {}, servers: new Map() };
}

export function countsOf({ servers }: Pick<Tally, "servers">, name: string): Counts {
  const known = servers.get(name);
  if (known) return known;
  if (name !== OTHERS && servers.size - Number(servers.has(OTHERS)) >= MOST_NAMES) return countsOf({ servers }, OTHERS);
  const counts: Counts = {};
  servers.set(name, counts);
  return counts;
}
