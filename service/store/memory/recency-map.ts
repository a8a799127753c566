/** A map in order of last use, whose owner decides what to evict. */
export class RecencyMap<T> {
  readonly #entries = new Map<string, { value: T; usedAt: number }>();

  get size(): number {
    return this.#entries.size;
  }

  get(key: string): T | undefined {
    return this.#entries.get(key)?.value;
  }

  /** Sets a value and makes it the most recently used. */
  use(key: string, value: T, now: number): void {
    this.#entries.delete(key);
    this.#entries.set(key, { value, usedAt: now });
  }

  delete(key: string): void {
    this.#entries.delete(key);
  }

  /** Removes the least recently used for as long as `shouldGo` says so, and gives them. */
  shed(shouldGo: (usedAt: number, value: T) => boolean): T[] {
    const gone: T[] = [];
    for (const [key, { value, usedAt }] of this.#entries) {
      if (!shouldGo(usedAt, value)) break;
      this.#entries.delete(key);
      gone.push(value);
    }
    return gone;
  }
}
