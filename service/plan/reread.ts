import { setTimeout as pause } from "node:timers/promises";
import type { KeyedServer } from "../rules/keyed-request.ts";
import { StoreUnavailableError } from "../store/store.ts";
import type { PlanContext } from "./context.ts";
import { type Answer, reusedAnswer } from "./reply.ts";
import { decideOn } from "./session/open.ts";

const POLL_MS = 250;
/** An outage that lasts longer is no hiccup, and a caller is better off knowing that the service is full. */
const LONGEST_MS = 5_000;

/**
 * For a plan that has missed the store. In a short outage every plan lists, which fills the queue, so a plan that is
 * still waiting reads its session again once the store is back. It changes nothing there.
 */
export class Reread {
  #answers: Promise<Map<KeyedServer, Answer> | undefined> | undefined;

  constructor(private readonly context: PlanContext) {}

  /** There is none where the store stays away, or holds no fresh listing of the server. */
  async answerFor(keyed: KeyedServer): Promise<Answer | undefined> {
    this.#answers ??= this.#poll();
    return (await this.#answers)?.get(keyed);
  }

  async #poll(): Promise<Map<KeyedServer, Answer> | undefined> {
    const { context } = this;
    const { tenant, request } = context;
    const isWanted = (): boolean => !context.answered && !tenant.stop.aborted;
    while (isWanted() && context.spentMs < LONGEST_MS) {
      await pause(POLL_MS);
      try {
        const read = await tenant.store.readSession(request.sessionHash, request.marks, false);
        const { decisions, content } = await decideOn(context, read);
        const fresh = decisions.filter((decision) => decision.action === "reuse");
        return new Map(fresh.map((each) => [each.keyed, reusedAnswer(each, content.get(each.held), tenant.maxAgeMs)]));
      } catch (error) {
        if (!(error instanceof StoreUnavailableError)) throw error;
      }
    }
    return undefined;
  }
}
