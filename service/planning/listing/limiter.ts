import { ListingError, OVERLOADED } from "../../core/failure.ts";

const LONGEST_WAIT_MS = 10_000;

export interface WorkLimits {
  maxListings: number;
  maxListingsPerOrigin: number;
  maxQueue: number;
}

/** Whose listing it is, and where it goes. */
export interface Claim {
  tenant: string;
  /** Stands for the session token among all tenants', if the plan came with one. */
  token: string | undefined;
  url: URL;
  /** Whether its plan is still waiting. */
  isAwaited(): boolean;
  /** Whether it is still of use, to its plan or to the store. */
  isWanted(): boolean;
  /** Told when the listing has to wait for a free slot, and when that wait is over. */
  onQueue(isQueued: boolean): void;
}

/** A party, and the most listings that it may have. */
type Cap = [party: string, most: number];

interface Entry {
  claim: Claim;
  endpoint: string;
  slots: Cap[];
  places: Cap[];
  /** Ends a listing that has to give way. */
  control: AbortController;
}

/** Caps the listings under way and those that wait, so that no endpoint, token or tenant has all of either. */
export class Limiter {
  readonly #running = new Set<Entry>();
  readonly #queue = new Map<Entry, () => void>();
  readonly #slots = new Counts();
  readonly #places = new Counts();

  constructor(private readonly limits: WorkLimits) {}

  get load(): { running: number; queued: number } {
    return { running: this.#running.size, queued: this.#queue.size };
  }

  /** `work` is given the signal with which it has to give way. */
  async run<T>(claim: Claim, work: (givesWay: AbortSignal) => Promise<T>): Promise<T> {
    const entry = this.#entryOf(claim);
    if (this.#slots.fit(entry.slots)) this.#start(entry);
    else {
      claim.onQueue(true);
      await this.#wait(entry).finally(() => claim.onQueue(false));
    }
    try {
      if (!claim.isWanted()) throw new GaveWayError();
      return await work(entry.control.signal);
    } finally {
      this.#running.delete(entry);
      this.#slots.add(entry.slots, -1);
      for (const isAwaited of [true, false]) {
        for (const [{ claim: next, slots }, admit] of this.#queue) {
          if (next.isAwaited() === isAwaited && this.#slots.fit(slots)) admit();
        }
      }
    }
  }

  #entryOf(claim: Claim): Entry {
    const { maxListings, maxListingsPerOrigin, maxQueue } = this.limits;
    const { origin, pathname } = claim.url;
    const endpoint = origin + pathname;
    const parties: [party: string, share: number][] = [
      ["all", 1],
      [`tenant ${claim.tenant}`, 3 / 4],
      ...(claim.token === undefined ? [] : [[`token ${claim.token}`, 1 / 4] as [string, number]]),
    ];
    const sharesOf = (whole: number, where = ""): Cap[] =>
      parties.map(([party, share]) => [party + where, Math.ceil(whole * share)]);
    const slots = [...sharesOf(maxListings), ...sharesOf(maxListingsPerOrigin, ` at ${origin}`)];
    return {
      claim,
      endpoint,
      slots: [...slots, [endpoint, Math.ceil(maxListingsPerOrigin / 2)]],
      places: [...sharesOf(maxQueue), [endpoint, Math.ceil(maxQueue / 2)]],
      control: new AbortController(),
    };
  }

  #start(entry: Entry): void {
    this.#running.add(entry);
    this.#slots.add(entry.slots, 1);
  }

  #wait(entry: Entry): Promise<void> {
    return new Promise((resolve, reject) => {
      const refuse = (): void => reject(new ListingError("overloaded", OVERLOADED.message, OVERLOADED));
      if (!this.#places.fit(entry.places)) return refuse();
      const leave = (): void => {
        clearTimeout(timer);
        this.#queue.delete(entry);
        this.#places.add(entry.places, -1);
      };
      const timer = setTimeout(() => {
        leave();
        refuse();
      }, LONGEST_WAIT_MS);
      this.#places.add(entry.places, 1);
      this.#queue.set(entry, () => {
        leave();
        this.#start(entry);
        resolve();
      });
      if (entry.claim.isAwaited()) this.#makeRoomFor(entry);
    });
  }

  /** Ends the oldest listing in its way that no plan waits for. Not one of the same endpoint, or a slow one would never end. */
  #makeRoomFor({ slots, endpoint }: Entry): void {
    const full = slots.filter((cap) => !this.#slots.fit([cap]));
    for (const other of this.#running) {
      if (other.claim.isAwaited() || other.control.signal.aborted || other.endpoint === endpoint) continue;
      if (!full.every(([party]) => other.slots.some(([theirs]) => theirs === party))) continue;
      other.control.abort(new GaveWayError());
      return;
    }
  }
}

/** A listing was ended for one that a plan waits for. That says nothing about its server. */
export class GaveWayError extends ListingError {
  constructor() {
    super("overloaded", OVERLOADED.message, OVERLOADED);
  }
}

class Counts {
  readonly #counts = new Map<string, number>();

  fit(caps: Cap[]): boolean {
    return caps.every(([party, most]) => (this.#counts.get(party) ?? 0) < most);
  }

  add(caps: Cap[], change: number): void {
    for (const [party] of caps) {
      const count = (this.#counts.get(party) ?? 0) + change;
      if (count === 0) this.#counts.delete(party);
      else this.#counts.set(party, count);
    }
  }
}
