import { setMaxListeners } from "node:events";
import { ListingError } from "../../core/api/failure.ts";
import type { SessionState } from "../../core/api/replies.ts";
import type { Invalidation, ParsedPlanRequest, ParsedTurnReport } from "../../core/api/requests.ts";
import type { ServerHistory } from "../../core/api/server-history.ts";
import type { Caller } from "../rules/caller.ts";
import { hashSessionId, keyRequest } from "../rules/keyed-request.ts";
import type { Ticket } from "../rules/ticket.ts";
import type { Store } from "../store/store.ts";
import { PlanContext, type Tenant } from "./context.ts";
import { historyOf } from "./history.ts";
import type { CleanUpload } from "./listing/clean-upload.ts";
import { plan, streamPlan } from "./plan.ts";
import type { Reply, Update } from "./reply.ts";
import { report } from "./report.ts";
import { deleteSession, inspectSession, invalidate } from "./session/admin.ts";
import { type Notes, OutageNotes } from "./session/notes.ts";
import { SessionWriter } from "./session/update.ts";
import { Flights } from "./single-flight/flights.ts";
import { upload } from "./upload.ts";

type PlannerParts = Pick<Tenant, "queue" | "list" | "preflighter" | "work" | "emit" | "maxAgeMs" | "onJob"> & {
  store: Store;
};

/** What the service does, apart from HTTP. Only plans and uploads outlast a `StoreUnavailableError`. */
export class Planner {
  readonly #tenants = new Map<string, Tenant>();
  readonly #stop = new AbortController();

  constructor(private readonly parts: PlannerParts) {
    // Every listing under way listens to it.
    setMaxListeners(0, this.#stop.signal);
  }

  /** `hasHungUp` tells whether the caller has gone. */
  plan(caller: Caller, sessionId: string, request: ParsedPlanRequest, hasHungUp?: () => boolean): Promise<Reply> {
    return plan(this.#context(caller, sessionId, request, hasHungUp));
  }

  streamPlan(
    caller: Caller,
    sessionId: string,
    request: ParsedPlanRequest,
    hasHungUp?: () => boolean,
  ): AsyncGenerator<Update> {
    return streamPlan(this.#context(caller, sessionId, request, hasHungUp, true));
  }

  report(caller: Caller, sessionId: string, request: ParsedTurnReport, ticket: Ticket | undefined): Promise<void> {
    return report(this.#context(caller, sessionId, request), request, ticket);
  }

  upload(caller: Caller, sessionId: string, request: CleanUpload, ticket: Ticket): Promise<Reply | "stale_ticket"> {
    return upload(this.#context(caller, sessionId, request), ticket, request.listings);
  }

  invalidate(caller: Caller, invalidation: Invalidation): Promise<void> {
    return invalidate(this.#tenant(caller), caller, invalidation);
  }

  inspect(caller: Caller, sessionId: string): Promise<SessionState | Notes> {
    return inspectSession(this.#tenant(caller), sessionId);
  }

  history(caller: Caller, server: string): Promise<ServerHistory | undefined> {
    return historyOf(this.#tenant(caller), server);
  }

  /** The hash of the scope that a session's listings are under, if it has one. */
  async scopeHashOf(caller: Caller, sessionId: string): Promise<string | undefined> {
    const { session } = await this.#tenant(caller).store.readSession(hashSessionId(sessionId), [], false);
    return session?.scopeHash ?? undefined;
  }

  delete(caller: Caller, sessionId: string): Promise<void> {
    return deleteSession(this.#tenant(caller), caller, sessionId);
  }

  /** Resolves when no listing is under way. */
  idle(): Promise<void> {
    return this.parts.work.idle();
  }

  /** Ends the listings under way and frees their leases, so that another replica need not wait them out. */
  async close(): Promise<void> {
    this.#stop.abort(new ListingError("overloaded", "The service is shutting down."));
    this.parts.queue.close();
    await this.idle();
  }

  #context(
    caller: Caller,
    sessionId: string,
    request: ParsedPlanRequest,
    hasHungUp?: () => boolean,
    isStreamed?: boolean,
  ): PlanContext {
    const keyed = keyRequest(sessionId, request, caller.hasToken, caller.sharesInScope);
    return new PlanContext(this.#tenant(caller), caller, keyed, hasHungUp, isStreamed);
  }

  #tenant({ tenant: name }: Caller): Tenant {
    let tenant = this.#tenants.get(name);
    if (!tenant) {
      const store = this.parts.store.tenant(name);
      const stop = this.#stop.signal;
      tenant = {
        ...this.parts,
        store,
        stop,
        writer: new SessionWriter(store),
        flights: new Flights(store, stop),
        outages: new OutageNotes(store, stop),
      };
      this.#tenants.set(name, tenant);
    }
    return tenant;
  }
}
