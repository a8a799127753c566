import { LIMITS } from "../../../core/api/limits.ts";
import type { ParsedPlanRequest } from "../../../core/api/requests.ts";
import type { Era } from "../../../core/mcp/connect.ts";
import { withTimeLimit } from "../../../core/time/time-limit.ts";
import type { ByteBudget } from "../../capacity/byte-budget.ts";
import type { Claim, Limiter } from "../../capacity/limiter.ts";
import type { KeyedServer } from "../../rules/keyed-request.ts";
import type { Preflighter, Taken } from "./preflighter.ts";

interface Job extends Omit<Claim, "url"> {
  keyed: KeyedServer;
  body: ParsedPlanRequest;
  era: Era | undefined;
  traceparent: string | undefined;
  stop: AbortSignal;
}

/** Takes one server's listing, ready to store, within the replica's limits. It throws `ListingError`. */
export type Lister = (job: Job) => Promise<Taken>;

export function createLister(preflighter: Preflighter, limiter: Limiter, budget: ByteBudget): Lister {
  return ({ keyed: { server, policy }, body: { clientCapabilities, roots }, era, traceparent, stop, ...claim }) => {
    const message = `The server was not listed within ${LIMITS.listingMs / 1000} s.`;
    const take = (signal: AbortSignal): Promise<Taken> =>
      budget.run(claim.token ?? claim.tenant, (admits) =>
        preflighter.take({ server, policy, clientCapabilities, roots, era, traceparent }, signal, admits),
      );
    return limiter.run({ ...claim, url: new URL(server.connectUrl ?? server.url) }, (givesWay) =>
      withTimeLimit({ ms: LIMITS.listingMs, message, stop }, (signal) => take(AbortSignal.any([signal, givesWay]))),
    );
  };
}
