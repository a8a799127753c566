const QUIET_MS = 1_000;

export type HealthListener = (change: { up: true } | { up: false; cause: string }) => void;

/** Turns the outcomes of many commands into a few changes, so that an outage is told once. */
export class Health {
  #up = true;
  #failedAt = 0;
  #succeededAt = Number.NEGATIVE_INFINITY;

  constructor(private readonly listener: HealthListener) {}

  get isUp(): boolean {
    return this.#up;
  }

  /** Whether recent commands already vouch for Redis. */
  get isProven(): boolean {
    return this.#up && performance.now() - this.#succeededAt < QUIET_MS;
  }

  failed(cause: string): void {
    this.#failedAt = performance.now();
    if (this.#up) this.listener({ up: false, cause });
    this.#up = false;
  }

  succeeded(): void {
    this.#succeededAt = performance.now();
    // With one master of a Cluster down, successes and failures alternate.
    if (this.#up || this.#succeededAt - this.#failedAt < QUIET_MS) return;
    this.#up = true;
    this.listener({ up: true });
  }
}
