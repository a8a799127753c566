import { DEADLINE_MS } from "./load.ts";

/** For the way to the replica and back, on a machine that also runs everything else. */
const TRAVEL_MS = 250;

/** At most 20, from the first to the last. */
const sampleOf = (items) => items.filter((_, i) => i % Math.ceil(items.length / 20) === 0);

/** Gives rows of a label, a count, and whether the count must be 0. An episode is a fault with its times. */
export function verdictOn({ plans, invalidations, refusals }, episodes) {
  const overlapMs = (plan, kind) =>
    episodes
      .filter((episode) => episode.kind === kind && episode.replica === plan.replica)
      .reduce(
        (sum, { begun, ended }) => sum + Math.max(0, Math.min(ended, plan.ended) - Math.max(begun, plan.begun)),
        0,
      );
  const covers = ({ target }, plan, { url }) =>
    target.all || target.url === url || target.session === plan.session || target.scope?.speaker === plan.speaker;

  const served = plans.flatMap((plan) =>
    plan.listings.filter(({ owner }) => owner).map((listing) => ({ plan, listing })),
  );
  const isDefied = ({ plan, listing }) =>
    invalidations.some((each) => each.version > listing.version && each.at < plan.begun && covers(each, plan, listing));
  const failed = plans.filter(({ error }) => error);
  // A plan whose deadline passed while its replica was frozen has nothing to give, and must not blame the server.
  const isCutShort = (plan, { error }) => error === "overloaded" && overlapMs(plan, "freeze") > DEADLINE_MS;
  const cutShort = plans.filter((plan) => plan.listings.some((listing) => isCutShort(plan, listing)));
  const unavailable = plans.filter((plan) => plan.listings.some((each) => !each.owner && !isCutShort(plan, each)));
  const defied = served.filter(isDefied);
  const tell = (plan, what) => {
    const index = episodes.findLastIndex((episode) => episode.begun < plan.ended);
    const { name, begun } = episodes[index] ?? {};
    const [after, took] = [plan.begun - begun, plan.ended - plan.begun].map(Math.round);
    console.log(`${after} ms after fault ${index + 1}, "${name}", in ${took} ms: ${what}`);
  };
  for (const plan of sampleOf(unavailable)) {
    const errors = plan.listings.flatMap(({ error, reason }) => (error ? `${error} (${reason})` : []));
    tell(plan, errors);
  }
  for (const { plan, listing } of sampleOf(defied)) tell(plan, `${listing.status} after its invalidation`);
  const refusedInVain = refusals.filter((each) => each.hadPrimary && overlapMs(each, "kill") === 0);
  for (const refusal of sampleOf(refusedInVain)) tell(refusal, "an invalidation was refused");
  const count = (items, test) => items.filter(test).length;

  return [
    ["plans", plans.length],
    ["failovers", count(episodes, ({ kind }) => kind === "failover")],
    ["invalidations acknowledged", invalidations.length],
    ["invalidations refused or unanswered", refusals.length],
    ["listings reused", count(served, ({ listing }) => listing.status === "reused")],
    ["listings served stale", count(served, ({ listing }) => listing.status === "stale")],
    ["listings taken without the store", count(served, ({ listing }) => listing.reason === "store_unavailable")],
    ["plans failed on a killed replica", count(failed, (plan) => overlapMs(plan, "kill") > 0)],
    ["plans overloaded, on a replica frozen past their deadline", cutShort.length],
    ["plans with a healthy server unavailable", unavailable.length, true],
    ["plans failed otherwise", count(failed, (plan) => overlapMs(plan, "kill") === 0), true],
    // A frozen process can answer nothing, so that time is not held against it.
    [
      "deadlines missed",
      count(plans, (plan) => plan.ended - plan.begun - overlapMs(plan, "freeze") > DEADLINE_MS + TRAVEL_MS),
      true,
    ],
    ["listings served to the wrong scope", count(served, ({ plan, listing }) => listing.owner !== plan.speaker), true],
    ["invalidations refused while a primary answered", refusedInVain.length, true],
    ["listings served after their invalidation", defied.length, true],
  ];
}
