/** The caps on listings already bound the sum of those this small, so they are never refused. */
const SMALL_BYTES = 256 * 1024;
/** The share of the budget that one token or tenant may take. */
const SHARE = 3 / 4;

/**
 * Bounds the bytes of the listings and uploads that are being read, since each takes many times its size to parse. The
 * one that passes the budget is refused, which frees its bytes, so that the others finish.
 */
export class ByteBudget {
  readonly #byOwner = new Map<string, number>();
  #total = 0;

  constructor(private readonly maxBytes: number) {}

  get bytes(): number {
    return this.#total;
  }

  /** `work` calls `admits` with the size of each chunk that it reads, and stops where that gives false. */
  async run<T>(owner: string, work: (admits: (bytes: number) => boolean) => Promise<T>): Promise<T> {
    let [read, held, isOver] = [0, 0, false];
    const hold = (bytes: number): void => {
      const owned = (this.#byOwner.get(owner) ?? 0) + bytes - held;
      if (owned === 0) this.#byOwner.delete(owner);
      else this.#byOwner.set(owner, owned);
      this.#total += bytes - held;
      held = bytes;
    };
    const end = (): false => {
      isOver = true;
      hold(0);
      return false;
    };
    const admits = (bytes: number): boolean => {
      read += bytes;
      if (isOver || read <= SMALL_BYTES) return !isOver;
      hold(read);
      const fits = this.#total <= this.maxBytes && (this.#byOwner.get(owner) ?? 0) <= this.maxBytes * SHARE;
      // A listing that is alone always goes through, whatever the setting.
      return fits || this.#total === held || end();
    };
    return work(admits).finally(end);
  }
}
