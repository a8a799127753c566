import { DEADLINE_MS } from "./load.ts";

/** For the way to the replica and back, on a machine that also runs everything else. */
const TRAVEL_MS = 250;
/** An invalidation can be lost from this long before a failover until this long after the new master is named. */
const LAG_MS = 250;

/** Gives rows of a label, a count, and whether the count must be 0. An episode is a fault with its times. */
export function verdictOn({ plans, invalidations }, episodes) {
  const overlapMs = (plan, kind) =>
    episodes
      .filter((episode) => episode.kind === kind && episode.replica === plan.replica)
      .reduce(
        (sum, { begun, ended }) => sum + Math.max(0, Math.min(ended, plan.ended) - Math.max(begun, plan.begun)),
        0,
      );
  const mayBeLost = ({ at }) =>
    episodes.some(({ begun, switched }) => switched && at > begun - LAG_MS && at < switched + LAG_MS);
  const covers = ({ target }, plan, { url }) =>
    target.all || target.url === url || target.session === plan.session || target.scope?.speaker === plan.speaker;

  const served = plans.flatMap((plan) =>
    plan.listings.filter(({ owner }) => owner).map((listing) => ({ plan, listing })),
  );
  const defied = served
    .map(({ plan, listing }) =>
      invalidations.filter(
        (each) => each.at < plan.begun && each.version > listing.version && covers(each, plan, listing),
      ),
    )
    .filter((all) => all.length > 0);
  const failed = plans.filter(({ error }) => error);
  const unavailable = plans.filter(({ listings }) => listings.some(({ owner }) => !owner));
  const count = (items, test) => items.filter(test).length;

  return [
    ["plans", plans.length],
    ["invalidations acknowledged", invalidations.length],
    ["listings reused", count(served, ({ listing }) => listing.status === "reused")],
    ["listings served stale", count(served, ({ listing }) => listing.status === "stale")],
    ["listings taken without the store", count(served, ({ listing }) => listing.reason === "store_unavailable")],
    [
      "healthy servers unavailable, bar on a frozen replica",
      count(unavailable, (plan) => overlapMs(plan, "freeze") === 0),
    ],
    ["plans failed on a killed replica", count(failed, (plan) => overlapMs(plan, "kill") > 0)],
    ["plans failed otherwise", count(failed, (plan) => overlapMs(plan, "kill") === 0), true],
    // A frozen process can answer nothing, so that time is not held against it.
    [
      "deadlines missed",
      count(plans, (plan) => plan.ended - plan.begun - overlapMs(plan, "freeze") > DEADLINE_MS + TRAVEL_MS),
      true,
    ],
    ["listings served to the wrong scope", count(served, ({ plan, listing }) => listing.owner !== plan.speaker), true],
    ["listings served after their invalidation", count(defied, (all) => !all.every(mayBeLost)), true],
    ["the same, where a failover could lose it", count(defied, (all) => all.every(mayBeLost))],
  ];
}
