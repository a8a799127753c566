import type { Failure } from "../api/replies.ts";

const FIRST_MS = 2_000;
const LONGEST_MS = 60_000;
const LONGEST_RETRY_AFTER_MS = 300_000;
const JITTER = 0.2;

/** A refusal of our own says nothing about the server. */
export function startsBackoff({ code }: Failure): boolean {
  return code !== "overloaded" && code !== "egress_denied";
}

/** How long to leave a server alone after `failures` in a row. `random` is in [0, 1). */
export function backoffMs(failures: number, retryAfterMs: number | undefined, random: number): number {
  if (retryAfterMs) return Math.min(retryAfterMs, LONGEST_RETRY_AFTER_MS);
  return Math.round(Math.min(FIRST_MS * 2 ** (failures - 1), LONGEST_MS) * (1 - JITTER * random));
}
