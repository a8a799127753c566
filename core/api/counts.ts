import type { Cause } from "./causes.ts";
import { type ErrorCode, type KeyPart, type Reason, STATUSES, type Status } from "./codes.ts";

/** What is counted, of a tenant or of one of its servers. These names are a stored format, and have no space. */
export type Field =
  | "turns"
  /** Turns that waited for a listing: of any server, or of this one. */
  | "waited"
  | "withoutStore"
  | `status:${Status}`
  | `reason:${Reason}`
  /** Why a turn waited for a server that did not fail. */
  | `wait:${Cause}`
  | `error:${ErrorCode}`
  | `part:${KeyPart}`
  /** A server's times are those of its listings, and the tenant's those of its turns' waits. */
  | `ms:${number}`
  /** Relists, by whether they found the digest that their session had. */
  | "unchanged"
  | "differed"
  /** Changes to its tools. */
  | "changed"
  | "restless"
  | "uploads"
  | "wrong";

export type Counts = Record<string, number>;

/** Times are counted in steps of a sixth of a doubling, so a quantile, given to two digits, is within about 10%. */
const STEPS = 6;
const TURN_FIELDS = STATUSES.filter((status) => status !== "skipped").map((status) => `status:${status}`);

export function sum(counts: (number | undefined)[]): number {
  return counts.reduce<number>((total, count) => total + (count ?? 0), 0);
}

export function addTo(sums: Counts, counts: Counts): Counts {
  for (const field in counts) sums[field] = (sums[field] ?? 0) + (counts[field] ?? 0);
  return sums;
}

/** The counts of one kind, such as `error`, by their codes. */
export function among(counts: Counts, kind: string): Counts {
  const [found, prefix]: [Counts, string] = [{}, `${kind}:`];
  for (const field in counts) if (field.startsWith(prefix)) found[field.slice(prefix.length)] = counts[field] ?? 0;
  return found;
}

export function countOf(counts: Counts, kind: string): number {
  return sum(Object.values(among(counts, kind)));
}

/** The turns in which a server was enabled. */
export function turnsOf(counts: Counts): number {
  return sum(TURN_FIELDS.map((field) => counts[field]));
}

export function timeField(ms: number): Field {
  return `ms:${Math.round(STEPS * Math.log2(Math.max(1, ms)))}`;
}

export function countFrom(counts: Counts, ms: number): number {
  return sum(Object.entries(among(counts, "ms")).map(([step, count]) => (msOfStep(step) >= ms ? count : 0)));
}

/** Returns undefined where no time was counted. */
export function quantileMs(counts: Counts, share: number): number | undefined {
  let left = share * countOf(counts, "ms");
  // An object's whole-number keys come in rising order.
  for (const [step, count] of Object.entries(among(counts, "ms"))) {
    left -= count;
    if (left <= 0) return msOfStep(step);
  }
  return undefined;
}

function msOfStep(step: string): number {
  return Number((2 ** (Number(step) / STEPS)).toPrecision(2));
}
