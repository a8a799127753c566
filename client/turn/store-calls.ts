import { randomUUID } from "node:crypto";
import type { PlanUpdate } from "../../core/api/replies.ts";
import type { Observation, PlanRequest, RawListing } from "../../core/api/requests.ts";
import type { Hints } from "../../core/listing/freshness.ts";
import { parseExactly } from "../../core/text/long-numbers.ts";
import { ToolStoreError } from "../errors.ts";
import { type CallOptions, PARSE } from "../tool-store-client.ts";
import type { CommonOptions } from "./options.ts";
import type { Seed } from "./server-state.ts";

/** One turn's calls to the service. A call that fails is told to `onError` and gives nothing, so the turn goes on. */
export class StoreCalls {
  readonly #common: CallOptions & { [PARSE]: typeof parseExactly };
  /** Uploads and reports repeat the plan's request. */
  #request: PlanRequest = { servers: [] };
  #ticket: string | undefined;

  constructor(
    private readonly turn: CommonOptions,
    private readonly onError: (error: ToolStoreError) => void,
  ) {
    this.#common = { traceparent: turn.traceparent, requestId: turn.requestId ?? randomUUID(), [PARSE]: parseExactly };
  }

  async *plan(request: PlanRequest, more: Partial<PlanRequest>, options: CallOptions): AsyncGenerator<PlanUpdate> {
    const { store, sessionId } = this.turn;
    this.#request = request;
    try {
      for await (const update of store.streamPlan(
        sessionId,
        { ...request, ...more },
        { ...options, ...this.#common },
      )) {
        this.#ticket ??= update.ticket;
        yield update;
      }
    } catch (error) {
      this.#tell(error);
    }
  }

  /** After a 409 the listing is still good for this turn. It is not sent again: the service has called it too old. */
  async upload(name: string, raw: RawListing, hints: Hints, options: CallOptions): Promise<Seed | undefined> {
    if (this.#ticket === undefined) return undefined;
    const { store, sessionId } = this.turn;
    const request = { ...this.#request, ticket: this.#ticket, listings: [{ name, listing: raw, ...hints }] };
    const answer = await store.upload(sessionId, request, { ...options, ...this.#common }).catch(this.#tell);
    const planned = answer?.servers[0];
    const listing = planned?.status === "listed" && answer?.listings[planned.digest];
    return listing ? { planned, listing } : undefined;
  }

  async report(observations: Observation[], options: CallOptions, warming?: boolean): Promise<void> {
    const { store, sessionId } = this.turn;
    const report = { ...this.#request, ticket: this.#ticket, warming, observations };
    await store.report(sessionId, report, { ...options, ...this.#common }).catch(this.#tell);
  }

  readonly #tell = (error: unknown): undefined => {
    if (!(error instanceof ToolStoreError)) throw error;
    this.onError(error);
    return undefined;
  };
}
