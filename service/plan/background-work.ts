import type { Caller } from "../rules/caller.ts";
import type { Listener } from "./events.ts";

/** The work that may outlast its plan, so that a shutdown can wait for it. */
export class BackgroundWork {
  readonly #underWay = new Set<Promise<void>>();

  constructor(private readonly emit: Listener) {}

  /** A fault in the work is reported, and not thrown. */
  track(work: Promise<unknown>, { requestId }: Caller): Promise<void> {
    const tracked = work
      .then(
        () => {},
        (error: unknown) => this.emit({ type: "fault", requestId, error }),
      )
      .finally(() => this.#underWay.delete(tracked));
    this.#underWay.add(tracked);
    return tracked;
  }

  async idle(): Promise<void> {
    while (this.#underWay.size > 0) await Promise.all(this.#underWay);
  }
}
