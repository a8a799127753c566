import type { Socket } from "node:net";

const TICK_MS = 100;
const LONGEST_MS = 10_000;
/** In one tick. Less is the trickle of a Redis that is in trouble. */
const BUSY_BYTES = 64 * 1024;

interface Watched {
  socket: Socket | undefined;
  bytesRead: number;
  sentAt: number;
  heardAt: number;
  onTimeout(): void;
}

/**
 * Times out commands by ticks, not by the clock. While the event loop is blocked, Redis's answers wait unread; such a
 * stall costs one tick, however long, and so is not mistaken for a silent Redis. Nor is a command that waits behind
 * large content on a slow link: its time counts from when that content last arrived.
 */
export class Watchdog {
  readonly #watched = new Set<Watched>();
  readonly #timer = setInterval(() => this.#tick(), TICK_MS).unref();
  #nowMs = 0;

  constructor(private readonly patienceMs: number) {}

  /** Returns the function that calls the watch off. */
  watch(socket: Socket | undefined, onTimeout: () => void): () => void {
    const entry = { socket, bytesRead: socket?.bytesRead ?? 0, sentAt: this.#nowMs, heardAt: this.#nowMs, onTimeout };
    this.#watched.add(entry);
    return () => this.#watched.delete(entry);
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #tick(): void {
    this.#nowMs += TICK_MS;
    for (const entry of this.#watched) {
      const bytesRead = entry.socket?.bytesRead ?? 0;
      if (bytesRead - entry.bytesRead >= BUSY_BYTES) entry.heardAt = this.#nowMs;
      entry.bytesRead = bytesRead;
      if (this.#nowMs - entry.heardAt < this.patienceMs && this.#nowMs - entry.sentAt < LONGEST_MS) continue;
      this.#watched.delete(entry);
      entry.onTimeout();
    }
  }
}
