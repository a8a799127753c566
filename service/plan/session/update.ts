import type { Session } from "../../rules/session.ts";
import { type SessionRead, StoreUnavailableError, type TenantStore } from "../../store/store.ts";

const MOST_CONFLICTS = 25;

/**
 * Reads a session, and writes what `decide` makes of it unless another write came between. Then it reads again, so
 * `decide` may run more than once. Where `next` is the session that was read, nothing is written.
 */
export async function updateSession<Decided extends { next: Session | undefined }>(
  store: TenantStore,
  { sessionHash, marks = [], touch = false }: { sessionHash: string; marks?: string[]; touch?: boolean },
  decide: (read: SessionRead) => Decided | Promise<Decided>,
): Promise<{ read: SessionRead; decided: Decided; evicted: Session[] }> {
  for (let conflicts = 0; conflicts < MOST_CONFLICTS; conflicts++) {
    const read = await store.readSession(sessionHash, marks, touch);
    const decided = await decide(read);
    const isUnreadable = read.session === undefined && read.revision !== "";
    if (decided.next === read.session && !isUnreadable) return { read, decided, evicted: [] };
    const swap = await store.swapSession(sessionHash, read.revision, decided.next);
    if (swap !== "conflict") return { read, decided, evicted: swap.evicted };
  }
  throw new StoreUnavailableError("too many writers on one session");
}

/** A pure function, which gives the same object to change nothing. */
type Change = (session: Session) => Session;

/** A change is `fenced` where the session is gone, or has another generation by now. */
export type Written = { status: "written"; before: Session; after: Session } | { status: "fenced" };

interface Queued {
  generation: string | null;
  change: Change;
  resolve(written: Written): void;
  reject(error: unknown): void;
}

/** Puts the changes to one session that arrive together into one write, so that they do not conflict. */
export class SessionWriter {
  readonly #queues = new Map<string, Queued[]>();

  constructor(private readonly store: TenantStore) {}

  /** With `null` for the generation, the change is made to whichever stands. */
  change(sessionHash: string, generation: string | null, change: Change): Promise<Written> {
    return new Promise((resolve, reject) => {
      const queue = this.#queues.get(sessionHash);
      if (queue) queue.push({ generation, change, resolve, reject });
      else void this.#drain(sessionHash, [{ generation, change, resolve, reject }]);
    });
  }

  async #drain(sessionHash: string, queue: Queued[]): Promise<void> {
    this.#queues.set(sessionHash, queue);
    try {
      while (queue.length > 0) {
        const { decided } = await updateSession(this.store, { sessionHash }, ({ session }) => applyAll(queue, session));
        for (const written of decided.results) queue.shift()?.resolve(written);
      }
    } catch (error) {
      for (const queued of queue) queued.reject(error);
    } finally {
      this.#queues.delete(sessionHash);
    }
  }
}

function applyAll(queue: Queued[], session: Session | undefined): { next: Session | undefined; results: Written[] } {
  let next = session;
  const results = queue.map(({ generation, change }): Written => {
    const before = next;
    if (!before || (generation !== null && before.generation !== generation)) return { status: "fenced" };
    next = change(before);
    return { status: "written", before, after: next };
  });
  return { next, results };
}
