import { fingerprint } from "../../service/core/fingerprint.ts";
import type { Plan, PlannedServer } from "../../service/core/schemas/replies.ts";
import type { PlanRequest } from "../../service/core/schemas/requests.ts";
import { scopePairs } from "../../service/core/scope.ts";
import { KeptListings } from "./kept-listings.ts";
import { listAndUpload, type OwnListing, orNothing } from "./own-listings.ts";
import { type Answers, hasFailed, type TurnRequest } from "./turn-request.ts";

/**
 * The service first gets only part of the deadline. If it stays silent there is time left to list without it, and
 * if a server hangs, the runner's own servers need not wait for that.
 */
const FIRST_ASK = { share: 0.4, longestMs: 2_500 };

/** A complete plan, by the deadline, whatever the service does: no `relist` is left in it, and no listing is missing. */
export async function planTurn(turn: TurnRequest): Promise<Plan> {
  const { scope, clientCapabilities, unattended, targets, deadline } = turn;
  const kept = new KeptListings(turn.cacheDir, turn.store.cacheKey, turn.sessionId);
  const request: PlanRequest = {
    scope,
    clientCapabilities,
    unattended,
    servers: targets.map(({ server }) => server),
    known: Object.keys(kept.listings),
  };

  const waitingFor = new Set(request.servers.filter((server) => !server.disabled).map(({ name }) => name));
  const done = (...names: string[]): void => {
    for (const name of names) waitingFor.delete(name);
    turn.onProgress?.([...waitingFor]);
  };
  done();

  const first = await ask(turn, request, Math.min(FIRST_ASK.longestMs, Math.ceil(deadline.leftMs() * FIRST_ASK.share)));
  const planned = targets.map(
    (target) => first?.servers.find(({ name }) => name === target.server.name) ?? unplanned(turn, target.server),
  );
  const listings = { ...kept.listings, ...first?.listings };
  const ownListings = targets.flatMap((target, i): OwnListing[] => {
    const server = planned[i] as PlannedServer;
    return "reason" in server && (server.status === "relist" || hasFailed(server, "egress_denied"))
      ? [{ target, reason: server.reason }]
      : [];
  });
  const pending = planned.filter((server) => isStillListing(server) || lacksContent(server, listings));
  done(
    ...[...waitingFor].filter(
      (name) => ![...ownListings.map(({ target }) => target.server), ...pending].some((server) => server.name === name),
    ),
  );

  const upload = first?.ticket === undefined ? undefined : { ...request, ticket: first.ticket };
  const owning = listAndUpload(turn, ownListings, upload, done);
  const again = askAgain(turn, request, pending).finally(() => done(...pending.map(({ name }) => name)));
  await Promise.allSettled([owning, again]);
  const plan = merged(request, [{ servers: planned, listings, dropped: first?.dropped }, await owning, await again]);
  // With no scope nothing is kept, here as in the store.
  if (first) kept.replace(scopePairs(scope).length > 0 ? plan.listings : {});
  return plan;
}

function ask(turn: TurnRequest, request: PlanRequest, deadlineMs: number): Promise<Plan | undefined> {
  const options = { signal: turn.signal, timeoutMs: deadlineMs + turn.deadline.graceMs };
  return orNothing(turn, turn.store.plan(turn.sessionId, { ...request, deadlineMs }, options));
}

/** Once only: joins the listings that the service has under way, and fetches content that turned out to be missing. */
async function askAgain(turn: TurnRequest, request: PlanRequest, pending: PlannedServer[]): Promise<Answers> {
  if (pending.length === 0) return { servers: [], listings: {} };
  // What was listed for this turn is good for it whatever its TTL, and must not be listed twice.
  const thisTurnMs = turn.deadline.spentMs;
  const servers = request.servers.map((server) => ({
    ...server,
    refresh: false,
    minTtlMs: Math.max(server.minTtlMs ?? 0, thisTurnMs),
  }));
  const second = await ask(turn, { ...request, servers, known: [] }, turn.deadline.leftMs(2));
  const answers = second?.servers.flatMap((server): PlannedServer[] => {
    const earlier = pending.find(({ name }) => name === server.name);
    if (!earlier || server.status === "relist" || server.status === "skipped") return [];
    // The first answer knew why the listing was needed.
    if (!("reason" in earlier) || !isStillListing(earlier)) return [server];
    return [
      server.status === "reused"
        ? { ...server, status: "listed", reason: earlier.reason }
        : { ...server, reason: earlier.reason },
    ];
  });
  return { servers: answers ?? [], listings: second?.listings ?? {}, dropped: second?.dropped };
}

function unplanned({ scope }: TurnRequest, { name, disabled }: PlanRequest["servers"][number]): PlannedServer {
  if (disabled) return { name, status: "skipped" };
  return { name, status: "relist", reason: scopePairs(scope).length > 0 ? "store_unavailable" : "no_scope" };
}

/** A time-out with a backoff is the listing's own; one without is only our deadline's. */
function isStillListing(server: PlannedServer): boolean {
  return server.status === "unavailable" && server.error.code === "timeout" && server.error.retryAfterMs === undefined;
}

function lacksContent(server: PlannedServer, listings: Plan["listings"]): boolean {
  return "digest" in server && !Object.hasOwn(listings, server.digest);
}

/** A later answer for a server replaces an earlier one. */
function merged(request: PlanRequest, parts: Answers[]): Plan {
  const content: Plan["listings"] = Object.assign({}, ...parts.map((part) => part.listings));
  const latest = new Map(parts.flatMap((part) => part.servers).map((server) => [server.name, server]));
  const listings: Plan["listings"] = {};
  const servers = [...latest.values()].map((server): PlannedServer => {
    if (!("digest" in server)) return server;
    const listing = content[server.digest];
    const error = { code: "incomplete", message: "The store named a listing and did not send it." } as const;
    if (!listing) return { name: server.name, status: "unavailable", reason: "store_unavailable", error };
    listings[server.digest] = listing;
    return server;
  });
  return { fingerprint: fingerprint(request), servers, dropped: parts.flatMap((part) => part.dropped ?? []), listings };
}
