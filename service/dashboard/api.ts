import type { Problem } from "../../core/api/replies.ts";

const PATIENCE_MS = 5_000;

export type Answer<Body> = { ok: true; body: Body } | ({ ok: false } & Pick<Problem, "status" | "code" | "detail">);

/** One request at a time. The next one, or `cancel`, ends the last, so that a slow reply never lands on a later page. */
export class Requester {
  #control: AbortController | undefined;

  constructor(private readonly key: () => string) {}

  get isWaiting(): boolean {
    return this.#control !== undefined;
  }

  /** Returns undefined if it was ended. */
  async get<Body>(path: string, patienceMs = PATIENCE_MS): Promise<Answer<Body> | undefined> {
    this.cancel();
    const control = new AbortController();
    this.#control = control;
    const signal = AbortSignal.any([control.signal, AbortSignal.timeout(patienceMs)]);
    const answer = await fetch(path, { signal, headers: this.key() ? { authorization: `Bearer ${this.key()}` } : {} })
      .then(async (response): Promise<Answer<Body>> => {
        const body = await response.json();
        return response.ok ? { ok: true, body } : { detail: "The service refused.", ...body, ok: false };
      })
      .catch((): Answer<Body> => {
        const detail = `The service ${signal.aborted ? `gave no answer in ${patienceMs / 1000} s` : "cannot be reached"}.`;
        return { ok: false, status: 0, code: "no_answer", detail };
      });
    if (control.signal.aborted) return undefined;
    this.#control = undefined;
    return answer;
  }

  cancel(): void {
    this.#control?.abort();
    this.#control = undefined;
  }
}
