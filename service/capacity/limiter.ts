import { ListingError, OVERLOADED } from "../../core/api/failure.ts";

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

/** How many listings a party has, and how many entries refer to that count. */
interface Count {
  party: string;
  listings: number;
  entries: number;
}

/** The count itself and not its name, since a full queue is gone through whenever a listing ends. */
type Cap = { count: Count; most: number };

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
  readonly #counts = new Map<string, Count>();

  constructor(private readonly limits: WorkLimits) {}

  get load(): { running: number; queued: number } {
    return { running: this.#running.size, queued: this.#queue.size };
  }

  /** `work` is given the signal with which it has to give way. */
  async run<T>(claim: Claim, work: (givesWay: AbortSignal) => Promise<T>): Promise<T> {
    const entry = this.#entryOf(claim);
    try {
      if (haveRoom(entry.slots)) this.#start(entry);
      else {
        claim.onQueue(true);
        await this.#wait(entry).finally(() => claim.onQueue(false));
      }
      if (!claim.isWanted()) throw new GaveWayError();
      return await work(entry.control.signal);
    } finally {
      this.#end(entry);
    }
  }

  #end(entry: Entry): void {
    for (const { count } of [...entry.slots, ...entry.places])
      if (--count.entries === 0) this.#counts.delete(count.party);
    if (!this.#running.delete(entry)) return;
    add(entry.slots, -1);
    for (const isAwaited of [true, false]) {
      for (const [{ claim, slots }, admit] of this.#queue)
        if (haveRoom(slots) && claim.isAwaited() === isAwaited) admit();
    }
  }

  #capOf(party: string, most: number): Cap {
    const count = this.#counts.get(party) ?? { party, listings: 0, entries: 0 };
    this.#counts.set(party, count);
    count.entries++;
    return { count, most: Math.ceil(most) };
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
    const sharesOf = (whole: number, where: string): Cap[] =>
      parties.map(([party, share]) => this.#capOf(`${party} ${where}`, whole * share));
    return {
      claim,
      endpoint,
      slots: [
        ...sharesOf(maxListings, "running"),
        ...sharesOf(maxListingsPerOrigin, `at ${origin}`),
        this.#capOf(`running at ${endpoint}`, maxListingsPerOrigin / 2),
      ],
      places: [...sharesOf(maxQueue, "queued"), this.#capOf(`queued for ${endpoint}`, maxQueue / 2)],
      control: new AbortController(),
    };
  }

  #start(entry: Entry): void {
    this.#running.add(entry);
    add(entry.slots, 1);
  }

  #wait(entry: Entry): Promise<void> {
    return new Promise((resolve, reject) => {
      const refuse = (): void => reject(new OverloadedError());
      if (!haveRoom(entry.places)) return refuse();
      const leave = (): void => {
        clearTimeout(timer);
        this.#queue.delete(entry);
        add(entry.places, -1);
      };
      const timer = setTimeout(() => {
        leave();
        refuse();
      }, LONGEST_WAIT_MS);
      add(entry.places, 1);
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
    const full = slots.filter((cap) => !haveRoom([cap]));
    for (const other of this.#running) {
      if (other.claim.isAwaited() || other.control.signal.aborted || other.endpoint === endpoint) continue;
      if (!full.every(({ count }) => other.slots.some((theirs) => theirs.count === count))) continue;
      other.control.abort(new GaveWayError());
      return;
    }
  }
}

class OverloadedError extends ListingError {
  constructor() {
    super("overloaded", OVERLOADED.message, OVERLOADED);
  }
}

/** A listing was ended for one that a plan waits for. That says nothing about its server. */
export class GaveWayError extends OverloadedError {}

function haveRoom(caps: Cap[]): boolean {
  return caps.every(({ count, most }) => count.listings < most);
}

function add(caps: Cap[], change: number): void {
  for (const { count } of caps) count.listings += change;
}
