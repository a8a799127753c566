import { setImmediate as yieldToLoop } from "node:timers/promises";
import { cleanListing } from "../../core/clean-listing.ts";
import { type Content, contentOf, hashOf, listsOf } from "../../core/content.ts";
import { ListingError } from "../../core/failure.ts";
import type { Hints } from "../../core/freshness.ts";
import type { KeyedServer } from "../../core/keyed-request.ts";
import { LIMITS } from "../../core/limits.ts";
import type { Warning } from "../../core/schemas/replies.ts";
import type { ParsedPlanRequest, RawListing } from "../../core/schemas/requests.ts";
import { secretsOf } from "../../core/secrets.ts";
import type { Era } from "../../preflight/connect.ts";
import type { Dialer } from "../../preflight/dialer.ts";
import { httpConnector } from "../../preflight/http-connector.ts";
import { listServer } from "../../preflight/list-server.ts";
import { mapInSlices } from "../../timing/map-in-slices.ts";
import { withTimeLimit } from "../../timing/time-limit.ts";
import type { ByteBudget } from "./byte-budget.ts";
import type { Claim, Limiter } from "./limiter.ts";

export interface Cleaned extends Content {
  warnings: Warning[];
}

interface Taken extends Cleaned {
  hints: Hints;
  era: Era | undefined;
}

interface Job extends Omit<Claim, "url"> {
  keyed: KeyedServer;
  body: ParsedPlanRequest;
  era: Era | undefined;
  stop: AbortSignal;
}

/** Takes one server's listing, ready to store. It throws `ListingError`. */
export type Lister = (job: Job) => Promise<Taken>;

export function createLister(dialer: Dialer, limiter: Limiter, budget: ByteBudget): Lister {
  return ({ keyed, body: { clientCapabilities, roots }, era: knownEra, stop, ...claim }) => {
    const { url, connectUrl = url, headers, type, lists } = keyed.server;
    const message = `The server was not listed within ${LIMITS.listingMs / 1000} s.`;
    const era = knownEra ?? (type === "sse" ? ({ name: "sse" } as const) : undefined);
    const take = (signal: AbortSignal): Promise<Taken> =>
      budget.run(claim.token ?? claim.tenant, async (admits) => {
        const connector = httpConnector(dialer, { url: connectUrl, headers, admits });
        const found = await listServer(connector, { clientCapabilities, roots, lists, era, signal });
        return { ...(await clean(found.listing, keyed)), hints: found.hints, era: found.era };
      });
    return limiter.run({ ...claim, url: new URL(connectUrl) }, (givesWay) =>
      withTimeLimit({ ms: LIMITS.listingMs, message, stop }, (signal) => take(AbortSignal.any([signal, givesWay]))),
    );
  };
}

/** The one way from what was sent to what is stored, for the service's listings and the runner's alike. */
export async function clean(sent: RawListing, { server, policy }: KeyedServer): Promise<Cleaned> {
  const secrets = secretsOf(server);
  if (secrets.length > LIMITS.secrets) {
    throw new ListingError("too_large", `The server's headers and URL hold more than ${LIMITS.secrets} credentials.`);
  }
  // Each step of a large listing takes a while, and warm plans get their turn in between.
  await yieldToLoop();
  const listing = cleanListing(sent, policy, secrets, server.type !== "stdio");
  await yieldToLoop();
  const itemHashes = await Promise.all(listsOf(listing).map((items) => mapInSlices(items, hashOf)));
  return { ...contentOf(listing, itemHashes), warnings: listing.warnings };
}
