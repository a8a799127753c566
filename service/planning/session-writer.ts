import type { Session } from "../core/session.ts";
import { StoreUnavailableError, type TenantStore } from "../store/store.ts";

export const MOST_CONFLICTS = 25;

/** Gives the same object to change nothing. It may be called again, on a newer session. */
type Change = (session: Session) => Session;

interface Queued {
  generation: string;
  change: Change;
  resolve(session: Session | undefined): void;
  reject(error: unknown): void;
}

/** Changes a tenant's sessions by compare-and-set. Changes that arrive together go in one write, and do not collide. */
export class SessionWriter {
  readonly #queues = new Map<string, Queued[]>();

  constructor(private readonly store: TenantStore) {}

  /** Gives the session as written, or `undefined`, with nothing changed, if it is of another generation by now. */
  change(name: string, generation: string, change: Change): Promise<Session | undefined> {
    return new Promise((resolve, reject) => {
      const queue = this.#queues.get(name);
      if (queue) queue.push({ generation, change, resolve, reject });
      else void this.#drain(name, [{ generation, change, resolve, reject }]);
    });
  }

  async #drain(name: string, queue: Queued[]): Promise<void> {
    this.#queues.set(name, queue);
    try {
      for (let conflicts = 0; queue.length > 0; ) {
        if (await this.#write(name, queue)) conflicts = 0;
        else if (++conflicts === MOST_CONFLICTS) throw new StoreUnavailableError("too many writers on one session");
      }
    } catch (error) {
      for (const queued of queue) queued.reject(error);
    } finally {
      this.#queues.delete(name);
    }
  }

  async #write(name: string, queue: Queued[]): Promise<boolean> {
    const { session, revision } = await this.store.readSession(name, [], false);
    const batch = [...queue];
    const isCurrent = (queued: Queued): boolean => queued.generation === session?.generation;
    const next = session && batch.filter(isCurrent).reduce((sofar, { change }) => change(sofar), session);
    if (next !== session && (await this.store.swapSession(name, revision, next)) === "conflict") return false;
    for (const queued of queue.splice(0, batch.length)) queued.resolve(isCurrent(queued) ? next : undefined);
    return true;
  }
}
