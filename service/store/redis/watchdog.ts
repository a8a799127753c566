const TICK_MS = 100;

/**
 * Times out commands by ticks, not by the clock. While a large listing blocks the event loop, Redis's answers wait
 * unread; such a stall costs one tick, however long, and so is not mistaken for a silent Redis.
 */
export class Watchdog {
  readonly #watched = new Set<{ dueAt: number; onTimeout(): void }>();
  readonly #timer = setInterval(() => this.#tick(), TICK_MS).unref();
  #ticks = 0;

  constructor(private readonly patienceMs: number) {}

  /** Gives the function that calls the watch off. */
  watch(onTimeout: () => void): () => void {
    const entry = { dueAt: this.#ticks + this.patienceMs / TICK_MS, onTimeout };
    this.#watched.add(entry);
    return () => this.#watched.delete(entry);
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #tick(): void {
    this.#ticks++;
    for (const entry of this.#watched) {
      if (entry.dueAt > this.#ticks) break;
      this.#watched.delete(entry);
      entry.onTimeout();
    }
  }
}
