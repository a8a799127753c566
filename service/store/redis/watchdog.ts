import type { Transfers } from "./transfers.ts";

const TICK_MS = 100;
const LONGEST_MS = 10_000;

/**
 * Times out commands by ticks, not by the clock. While the event loop is blocked, Redis's answers wait unread; such a
 * stall costs one tick, however long, and so is not mistaken for a silent Redis. Nor is large content on a slow link:
 * patience counts from when that last moved.
 */
export class Watchdog {
  readonly #watched = new Set<{ key: string; sentAt: number; onTimeout(): void }>();
  readonly #timer = setInterval(() => this.#tick(), TICK_MS).unref();
  #ticks = 0;

  constructor(
    private readonly patienceMs: number,
    private readonly transfers: Transfers,
  ) {}

  /** Gives the function that calls the watch off. */
  watch(key: string, onTimeout: () => void): () => void {
    const entry = { key, sentAt: this.#ticks, onTimeout };
    this.#watched.add(entry);
    return () => this.#watched.delete(entry);
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #tick(): void {
    this.transfers.look(++this.#ticks);
    const msSince = (tick: number): number => (this.#ticks - tick) * TICK_MS;
    for (const entry of this.#watched) {
      if (msSince(entry.sentAt) < this.patienceMs) break;
      if (msSince(this.transfers.movedAt(entry.key)) < this.patienceMs && msSince(entry.sentAt) < LONGEST_MS) continue;
      this.#watched.delete(entry);
      entry.onTimeout();
    }
  }
}
