import { LIMITS } from "../../../core/api/limits.ts";
import type { ParsedPlanRequest } from "../../../core/api/requests.ts";
import type { Era } from "../../../core/mcp/connect.ts";
import { withTimeLimit } from "../../../core/time/time-limit.ts";
import type { ByteBudget } from "../../capacity/byte-budget.ts";
import type { Caller } from "../../rules/caller.ts";
import type { KeyedServer } from "../../rules/keyed-request.ts";
import type { Preflighter, Taken } from "./preflighter.ts";

/** Takes one server's listing, ready to store, within the limits of time and bytes. Throws `ListingError`. */
export type Lister = (order: {
  keyed: KeyedServer;
  body: ParsedPlanRequest;
  era: Era | undefined;
  caller: Caller;
  stop: AbortSignal;
  givesWay: AbortSignal;
}) => Promise<Taken>;

export function createLister(preflighter: Preflighter, budget: ByteBudget): Lister {
  return ({ keyed: { server, policy }, body: { clientCapabilities, roots }, era, caller, stop, givesWay }) => {
    const order = { server, policy, clientCapabilities, roots, era, traceparent: caller.traceparent };
    const message = `The server was not listed within ${LIMITS.listingMs / 1000} s.`;
    return withTimeLimit({ ms: LIMITS.listingMs, message, stop }, (signal) =>
      budget.run(caller.token ?? caller.tenant, (admits) =>
        preflighter.take(order, AbortSignal.any([signal, givesWay]), admits),
      ),
    );
  };
}
