import type { Caller } from "../rules/caller.ts";

const TICK_MS = 10;
/** In servers a tick. It is halved after a tick in which the event loop hardly rested, and otherwise grows by a step. */
const RATE = { least: 0.2, most: 16 };
/** `burst` is how many servers may start at once, and `first` the rate after that. */
const PACE = { burst: 64, first: 2, step: 0.1 };
/**
 * Until so many servers have been admitted, V8 is still compiling the listings' path, on threads whose load the event loop
 * does not show. So the pace is gentler.
 */
const YOUNG = { servers: 500, burst: 16, first: 0.2, step: 0.01 };
const REST_MS = 2;
/** How many servers may wait in a queue. */
const PLACES = { tenant: 2_048, token: 256 };
const LONGEST_WAIT_MS = 10_000;

type Party = Pick<Caller, "tenant" | "token">;

interface Waiting extends Party {
  servers: number;
  since: number;
  end(isAdmitted: boolean): void;
}

/**
 * Lets cold plans start at the pace that the event loop can bear, since each costs it many times a warm plan. Node
 * accepts one connection for each turn of the loop, so a loop that never rests leaves new ones waiting for seconds.
 * A plan is admitted whole, and one that only revalidates in the background comes after all the others.
 */
export class Admission {
  readonly #awaited = new Queue();
  readonly #background = new Queue();
  #credit = YOUNG.burst;
  #rate = YOUNG.first;
  #idleMs = 0;
  #admitted = 0;
  #timer: NodeJS.Timeout | undefined;

  /** `idleMs` gives how long the event loop has rested in all. */
  constructor(private readonly idleMs = (): number => performance.eventLoopUtilization().idle) {}

  get waiting(): number {
    return this.#awaited.length + this.#background.length;
  }

  isFull(party: Party): boolean {
    return this.#awaited.isFull(party);
  }

  /** Whether the plan may list. That is a promise only where it has to wait, so that the plan can tell its runner. */
  enter({ tenant, token }: Party, servers: number, isAwaited: boolean): boolean | Promise<boolean> {
    if (!this.#timer) {
      [this.#rate, this.#idleMs] = [this.#pace.first, this.idleMs()];
      this.#timer = setInterval(() => this.#tick(), TICK_MS);
    }
    if (this.#credit > 0) {
      this.#charge(servers);
      return true;
    }
    const queue = isAwaited ? this.#awaited : this.#background;
    if (queue.isFull({ tenant, token })) return false;
    return new Promise((end) => queue.add({ tenant, token, servers, since: performance.now(), end }));
  }

  close(): void {
    while (this.waiting > 0) this.#next()?.end(false);
  }

  get #pace(): typeof PACE {
    return this.#admitted < YOUNG.servers ? YOUNG : PACE;
  }

  #next(): Waiting | undefined {
    return this.#awaited.take() ?? this.#background.take();
  }

  /** A large plan is charged less than it costs, or the next one would wait long. The rate makes up for that. */
  #charge(servers: number): void {
    this.#credit -= Math.min(servers, RATE.most);
    this.#admitted += servers;
  }

  #tick(): void {
    const before = this.#idleMs;
    this.#idleMs = this.idleMs();
    const hasRested = this.#idleMs - before >= REST_MS;
    this.#rate = hasRested ? Math.min(RATE.most, this.#rate + this.#pace.step) : Math.max(RATE.least, this.#rate / 2);
    this.#credit = Math.min(this.#pace.burst, this.#credit + this.#rate);
    while (this.#credit > 0 && this.waiting > 0) {
      const { servers, since, end } = this.#next() as Waiting;
      const isInTime = performance.now() - since < LONGEST_WAIT_MS;
      if (isInTime) this.#charge(servers);
      end(isInTime);
    }
    if (this.#credit < this.#pace.burst) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}

/** Plans in their order, but that tenants take turns, and so do a tenant's tokens. */
class Queue {
  readonly #plans: Waiting[] = [];
  /** The servers that wait, by tenant and by token. */
  readonly #places = new Map<string, number>();

  get length(): number {
    return this.#plans.length;
  }

  isFull({ tenant, token = "" }: Party): boolean {
    return (this.#places.get(tenant) ?? 0) >= PLACES.tenant || (this.#places.get(token) ?? 0) >= PLACES.token;
  }

  add(plan: Waiting): void {
    this.#plans.push(plan);
    this.#count(plan, plan.servers);
  }

  take(): Waiting | undefined {
    const first = this.#plans.shift();
    if (!first) return undefined;
    this.#count(first, -first.servers);
    // Its tenant goes to the back, and its token to the very back. The sort is stable, so the rest keep their order.
    const place = ({ tenant, token }: Party): number => (tenant !== first.tenant ? 0 : token !== first.token ? 1 : 2);
    this.#plans.sort((a, b) => place(a) - place(b));
    return first;
  }

  #count({ tenant, token }: Party, change: number): void {
    for (const party of token === undefined ? [tenant] : [tenant, token]) {
      const taken = (this.#places.get(party) ?? 0) + change;
      if (taken === 0) this.#places.delete(party);
      else this.#places.set(party, taken);
    }
  }
}
