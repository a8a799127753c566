import type { Caller } from "../events.ts";

const TICK_MS = 10;
/** So many servers may start at once. */
const BURST = 64;
/** In servers a tick. It is halved after a tick in which the event loop hardly rested, and otherwise grows by a step. */
const RATE = { least: 0.2, first: 2, most: 16, step: 0.1 };
const REST_MS = 2;
/** How many servers may wait. */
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
 * A plan is admitted whole. Tenants take turns, and so do a tenant's tokens.
 */
export class Admission {
  readonly #queue: Waiting[] = [];
  /** The servers that wait, by tenant and by token. */
  readonly #taken = new Map<string, number>();
  #credit = BURST;
  #rate = RATE.most;
  #idleMs = 0;
  #timer: NodeJS.Timeout | undefined;

  /** `idleMs` gives how long the event loop has rested in all. */
  constructor(private readonly idleMs = (): number => performance.eventLoopUtilization().idle) {}

  get waiting(): number {
    return this.#queue.length;
  }

  isFull({ tenant, token }: Party): boolean {
    return (this.#taken.get(tenant) ?? 0) >= PLACES.tenant || (this.#taken.get(token ?? "") ?? 0) >= PLACES.token;
  }

  /** Whether the plan may list. That is a promise only where it has to wait. */
  enter({ tenant, token }: Party, servers: number): boolean | Promise<boolean> {
    if (!this.#timer) {
      [this.#rate, this.#idleMs] = [RATE.first, this.idleMs()];
      this.#timer = setInterval(() => this.#tick(), TICK_MS);
    }
    if (this.#credit > 0) return this.#charge(servers);
    if (this.isFull({ tenant, token })) return false;
    const count = (change: number): void => {
      for (const party of token === undefined ? [tenant] : [tenant, token]) {
        const taken = (this.#taken.get(party) ?? 0) + change;
        if (taken === 0) this.#taken.delete(party);
        else this.#taken.set(party, taken);
      }
    };
    count(servers);
    return new Promise<boolean>((end) => {
      this.#queue.push({ tenant, token, servers, since: performance.now(), end });
    }).finally(() => count(-servers));
  }

  close(): void {
    for (const { end } of this.#queue.splice(0)) end(false);
  }

  /** A large plan is charged less than it costs, or the next one would wait long. The rate makes up for that. */
  #charge(servers: number): true {
    this.#credit -= Math.min(servers, RATE.most);
    return true;
  }

  #tick(): void {
    const before = this.#idleMs;
    this.#idleMs = this.idleMs();
    const hasRested = this.#idleMs - before >= REST_MS;
    this.#rate = hasRested ? Math.min(RATE.most, this.#rate + RATE.step) : Math.max(RATE.least, this.#rate / 2);
    this.#credit = Math.min(BURST, this.#credit + this.#rate);
    while (this.#credit > 0 && this.#queue.length > 0) {
      const next = this.#queue.shift() as Waiting;
      next.end(performance.now() - next.since < LONGEST_WAIT_MS && this.#charge(next.servers));
      const kinship = ({ tenant, token }: Party): number => (tenant !== next.tenant ? 0 : token !== next.token ? 1 : 2);
      this.#queue.sort((a, b) => kinship(a) - kinship(b));
    }
    if (this.#credit < BURST) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
