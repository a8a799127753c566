import { LIMITS } from "../../core/api/limits.ts";

/** The end of a turn waits 2 s at most: this long for listings under way, and then for the report. */
export const END_WAIT_MS = { listings: 1_200, report: 700 };

/** How long a turn waits for its servers. */
export class Deadline {
  readonly #begun = Date.now();

  constructor(readonly totalMs: number = LIMITS.defaultDeadlineMs) {
    if (!Number.isInteger(totalMs) || totalMs < 1 || totalMs > LIMITS.deadlineMs) {
      throw new RangeError(`deadlineMs must be a whole number of milliseconds from 1 to ${LIMITS.deadlineMs}.`);
    }
  }

  get spentMs(): number {
    return Date.now() - this.#begun;
  }

  /** What is left, less some margins, and never under 1 ms. A margin is room for an answer to travel, or for an upload. */
  leftMs(margins = 0): number {
    const marginMs = Math.min(500, this.totalMs / 10);
    return Math.max(1, Math.floor(this.totalMs - this.spentMs - margins * marginMs));
  }
}
