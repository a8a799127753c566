import { ListingError, OVERLOADED } from "../../core/api/failure.ts";
import type { Caller } from "../rules/caller.ts";

const TICK_MS = 10;
/** In servers a tick. The rate is halved after a tick in which the event loop hardly rested, and otherwise grows by a step. */
const RATE = { least: 0.2, most: 16 };
/** `burst` is how many servers may start at once, and `first` the rate after that. */
const PACE = { burst: 64, first: 2, step: 0.1 };
/** A new process is still compiling the cold path, on threads whose load the event loop does not show. */
const YOUNG = { untilServers: 500, burst: 16, first: 0.2, step: 0.01 };
/** The room for plans that wait for CPU time, in servers. It is apart from `maxQueue`, since many will only borrow a listing. */
const PLAN_PLACES = 3_072;
const REST_MS = 2;
const LONGEST_WAIT_MS = 10_000;

export interface WorkLimits {
  maxListings: number;
  maxListingsPerOrigin: number;
  maxQueue: number;
}

type Party = Pick<Caller, "tenant" | "token">;

/** A cold plan claims CPU time for its `servers`, and a listing claims a slot at its `url`. */
export interface Claim extends Party {
  needs: { servers: number } | { url: URL };
  /** Whether a plan is still waiting for the work. */
  isAwaited(): boolean;
  /** Whether the work is still of use, to its plan or to the store. */
  isWanted(): boolean;
}

/** A claim's place, from its arrival until its work has ended. */
export interface Place {
  hasToWait: boolean;
  /** False where the claim is refused: the queue is full, or the claim has waited too long or is no longer wanted. */
  started: Promise<boolean>;
  /** Aborted when a listing that nobody waits for must end, to free its slot. */
  givesWay: AbortSignal;
  /** Frees the slot. */
  leave(): void;
}

/** The name of a count, and the most that it may reach. */
type Cap = [name: string, most: number];

interface Entry extends Omit<Claim, "needs"> {
  /** For a plan. A listing has 0, since its plan has paid. */
  servers: number;
  endpoint?: string;
  slots: Cap[];
  places: Cap[];
  since: number;
  control: AbortController;
  tell(hasStarted: boolean): void;
}

/**
 * The one queue for cold work. No endpoint, token or tenant can have all of its slots or places, and tenants take turns.
 *
 * Plans start at the pace that the event loop can bear, since a cold plan costs it many times a warm one. Node accepts
 * one connection for each turn of the loop, so a loop that never rests leaves new connections waiting for seconds.
 */
export class Queue {
  readonly #waiting: Entry[] = [];
  readonly #listing = new Set<Entry>();
  readonly #counts = new Map<string, number>();
  #credit = YOUNG.burst;
  #rate = YOUNG.first;
  #serversStarted = 0;
  #idleMs = 0;
  #timer: NodeJS.Timeout | undefined;

  /** `idleMs` gives how long the event loop has rested in all. */
  constructor(
    private readonly limits: WorkLimits,
    private readonly idleMs = (): number => performance.eventLoopUtilization().idle,
  ) {}

  get load(): { running: number; queued: number; plans: number } {
    const plans = this.#waiting.filter(({ servers }) => servers > 0).length;
    return { running: this.#listing.size, queued: this.#waiting.length - plans, plans };
  }

  /** Whether a party's next cold plan would be refused. */
  isFull(party: Party): boolean {
    return this.#credit <= 0 && !this.#haveRoom(sharesOf(party, PLAN_PLACES, "waiting to plan"));
  }

  enter(claim: Claim): Place {
    const entry = this.#entryOf(claim);
    const started = new Promise<boolean>((resolve) => Object.assign(entry, { tell: resolve }));
    const [fits, mayWait] = [this.#fits(entry), this.#haveRoom(entry.places)];
    if (fits) this.#start(entry);
    else if (mayWait) this.#add(entry);
    else entry.tell(false);
    if (!this.#timer) {
      [this.#rate, this.#idleMs] = [this.#pace.first, this.idleMs()];
      this.#timer = setInterval(() => this.#tick(), TICK_MS);
    }
    return { hasToWait: !fits && mayWait, started, givesWay: entry.control.signal, leave: () => this.#leave(entry) };
  }

  close(): void {
    for (const entry of [...this.#waiting]) this.#remove(entry).tell(false);
  }

  get #pace(): typeof PACE {
    return this.#serversStarted < YOUNG.untilServers ? YOUNG : PACE;
  }

  /** Every tick reads every entry. Entries that were built by spreading made that slow enough to hold the pace down. */
  #entryOf(claim: Claim): Entry {
    const { tenant, token, isAwaited, isWanted } = claim;
    const { servers, endpoint, slots, places } = this.#needsOf(claim);
    const [since, control] = [performance.now(), new AbortController()];
    return { tenant, token, isAwaited, isWanted, servers, endpoint, slots, places, since, control, tell: () => {} };
  }

  #needsOf(claim: Claim): Pick<Entry, "servers" | "endpoint" | "slots" | "places"> {
    const { maxListings, maxListingsPerOrigin, maxQueue } = this.limits;
    // Checks of stale listings have places of their own, so that they cannot keep out a turn that waits.
    const line = claim.isAwaited() ? "waiting" : "waiting behind";
    if ("servers" in claim.needs)
      return { servers: claim.needs.servers, slots: [], places: sharesOf(claim, PLAN_PLACES, `${line} to plan`) };

    const { origin, pathname } = claim.needs.url;
    const endpoint = origin + pathname;
    const slots: Cap[] = [
      [`listing at ${endpoint}`, maxListingsPerOrigin / 2],
      ...sharesOf(claim, maxListingsPerOrigin, `listing at ${origin}`),
      ...sharesOf(claim, maxListings, "listing"),
    ];
    const places: Cap[] = [...sharesOf(claim, maxQueue, line), [`${line} for ${endpoint}`, maxQueue / 2]];
    return { servers: 0, endpoint, slots, places };
  }

  #fits({ servers, slots }: Entry): boolean {
    return servers > 0 ? this.#credit > 0 : this.#haveRoom(slots);
  }

  #start(entry: Entry): void {
    // A large plan is charged less than it costs, or the next one would wait long. The rate makes up for that.
    this.#credit -= Math.min(entry.servers, RATE.most);
    this.#serversStarted += entry.servers;
    if (entry.endpoint) this.#listing.add(entry);
    this.#count(entry.slots, 1);
    entry.tell(true);
  }

  #leave(entry: Entry): void {
    if (!this.#listing.delete(entry)) return;
    this.#count(entry.slots, -1);
    this.#serve();
  }

  #add(entry: Entry): void {
    this.#waiting.push(entry);
    this.#count(entry.places, entry.servers || 1);
    if (entry.endpoint && entry.isAwaited()) this.#makeRoomFor(entry);
  }

  #remove(entry: Entry): Entry {
    this.#waiting.splice(this.#waiting.indexOf(entry), 1);
    this.#count(entry.places, -(entry.servers || 1));
    return entry;
  }

  /** Starts all that fits, and first what a plan waits for. */
  #serve(): void {
    const oldest = performance.now() - LONGEST_WAIT_MS;
    for (const entry of this.#waiting.filter(({ since, isWanted }) => since < oldest || !isWanted()))
      this.#remove(entry).tell(false);
    for (;;) {
      const fitting = this.#waiting.filter((entry) => this.#fits(entry));
      const next = fitting.find(({ isAwaited }) => isAwaited()) ?? fitting[0];
      if (!next) return;
      this.#start(this.#remove(next));
      // The entry's tenant goes to the back, and its token to the very back. The sort is stable, so the rest keep their order.
      const { tenant, token } = next;
      const rank = (entry: Entry): number => (entry.tenant !== tenant ? 0 : entry.token !== token ? 1 : 2);
      this.#waiting.sort((a, b) => rank(a) - rank(b));
    }
  }

  #tick(): void {
    const before = this.#idleMs;
    this.#idleMs = this.idleMs();
    const hasRested = this.#idleMs - before >= REST_MS;
    this.#rate = hasRested ? Math.min(RATE.most, this.#rate + this.#pace.step) : Math.max(RATE.least, this.#rate / 2);
    this.#credit = Math.min(this.#pace.burst, this.#credit + this.#rate);
    this.#serve();
    if (this.#credit < this.#pace.burst || this.#waiting.length > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  /** Ends the oldest listing in the way that no plan waits for. Not one of the same endpoint, or a slow one would never end. */
  #makeRoomFor({ slots, endpoint }: Entry): void {
    const full = slots.filter((cap) => !this.#haveRoom([cap]));
    for (const other of this.#listing) {
      if (other.isAwaited() || other.control.signal.aborted || other.endpoint === endpoint) continue;
      if (!full.every(([name]) => other.slots.some(([theirs]) => theirs === name))) continue;
      other.control.abort(new ListingError("overloaded", OVERLOADED.message, OVERLOADED));
      return;
    }
  }

  #haveRoom(caps: Cap[]): boolean {
    return caps.every(([name, most]) => (this.#counts.get(name) ?? 0) < most);
  }

  #count(caps: Cap[], change: number): void {
    for (const [name] of caps) {
      const count = (this.#counts.get(name) ?? 0) + change;
      if (count === 0) this.#counts.delete(name);
      else this.#counts.set(name, count);
    }
  }
}

/** A tenant may have three quarters of a limit, and a token one quarter. */
function sharesOf({ tenant, token }: Party, limit: number, what: string): Cap[] {
  const ofToken: Cap[] = token === undefined ? [] : [[`token ${token} ${what}`, limit / 4]];
  return [...ofToken, [`tenant ${tenant} ${what}`, (limit * 3) / 4], [`all ${what}`, limit]];
}
