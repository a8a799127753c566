import { ListingError } from "../../core/failure.ts";

const LONGEST_WAIT_MS = 10_000;

export interface WorkLimits {
  maxListings: number;
  maxListingsPerOrigin: number;
  maxQueue: number;
}

/** Caps the listings under way, in all and for each origin. An origin that is full does not hold up the others. */
export class Limiter {
  readonly #byOrigin = new Map<string, number>();
  readonly #queue = new Set<{ origin: string; admit(): void }>();
  #running = 0;

  constructor(private readonly limits: WorkLimits) {}

  get load(): { running: number; queued: number } {
    return { running: this.#running, queued: this.#queue.size };
  }

  async run<T>(origin: string, work: () => Promise<T>, onQueue: (isQueued: boolean) => void): Promise<T> {
    if (this.#hasRoom(origin)) this.#count(origin, 1);
    else {
      onQueue(true);
      await this.#wait(origin).finally(() => onQueue(false));
    }
    try {
      return await work();
    } finally {
      this.#count(origin, -1);
      for (const waiter of this.#queue) if (this.#hasRoom(waiter.origin)) waiter.admit();
    }
  }

  #wait(origin: string): Promise<void> {
    return new Promise((resolve, reject) => {
      const refuse = (): void => reject(new ListingError("overloaded", "The service has too many listings under way."));
      if (this.#queue.size >= this.limits.maxQueue) return refuse();
      const timer = setTimeout(() => {
        this.#queue.delete(waiter);
        refuse();
      }, LONGEST_WAIT_MS);
      const waiter = {
        origin,
        admit: (): void => {
          clearTimeout(timer);
          this.#queue.delete(waiter);
          this.#count(origin, 1);
          resolve();
        },
      };
      this.#queue.add(waiter);
    });
  }

  #hasRoom(origin: string): boolean {
    const { maxListings, maxListingsPerOrigin } = this.limits;
    return this.#running < maxListings && (this.#byOrigin.get(origin) ?? 0) < maxListingsPerOrigin;
  }

  #count(origin: string, change: number): void {
    const count = (this.#byOrigin.get(origin) ?? 0) + change;
    if (count === 0) this.#byOrigin.delete(origin);
    else this.#byOrigin.set(origin, count);
    this.#running += change;
  }
}
