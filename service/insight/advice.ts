import { CAUSES, type Cause } from "../../core/api/causes.ts";
import { addTo, type Counts, countOf, sum, turnsOf } from "../../core/api/counts.ts";
import type { Advice } from "../../core/api/stats.ts";
import { type Stretch, steadyStretches } from "./stretches.ts";
import { LEAST_TIMES, type Symptom, symptomsOf } from "./symptoms.ts";

/** A server that has been missing from so many turns in which it would have been is out of use. */
const MISSED_TURNS = 5;
/** So many listings tell how long a server took at first, or takes now. */
const FEW_LISTINGS = 5;

/** One server's counts from `at` until `until`. */
export interface Bucket {
  at: number;
  until: number;
  counts: Counts;
  /** The turns of the whole tenant, less those that had no store. */
  tenantTurns: number;
}

type Found = Advice & { code: Cause; explains: Cause[] };
type SumOf = (consecutive: Bucket[]) => Counts;

/**
 * What is wrong with one server, or was: the latest episode of each cause, with its evidence and its remedy. What goes on
 * comes first. `usualListMs` is the other servers'.
 */
export function advise(buckets: Bucket[], usualListMs: number = Number.POSITIVE_INFINITY): Advice[] {
  const sumOf = memoizedSums();
  const symptoms = symptomsOf(sumOf(buckets), firstListings(buckets), usualListMs);
  const episodes = symptoms.flatMap((symptom) => latestEpisode(symptom, buckets, sumOf) ?? []);
  const endOf = ({ until = Number.POSITIVE_INFINITY }: Found): number => until;
  // Of two signs of one cause, the one that lasts longer counts, or else the first.
  const latestFirst = episodes.toSorted((a, b) => Math.sign(endOf(b) - endOf(a)) || 0);
  const found = episodes.filter((one) => one === latestFirst.find(({ code }) => code === one.code));
  const isExplained = (one: Found): boolean =>
    found.some(
      (other) => other.explains.includes(one.code) && endOf(other) >= endOf(one) && (other.since ?? 0) < endOf(one),
    );
  return (
    found
      // Every server begins with new sessions.
      .filter((each) => !isExplained(each) && !(each.code === "first_seen" && each.until))
      .sort((a, b) => Number(a.until !== undefined) - Number(b.until !== undefined))
      .map(({ explains: _, ...advice }) => advice)
  );
}

function latestEpisode(symptom: Symptom, buckets: Bucket[], sumOf: SumOf): Found | undefined {
  const { code, share, leastTimes = LEAST_TIMES, explains = [] } = symptom;
  const rates = buckets.flatMap((bucket) => {
    const { hits, trials } = symptom.rateIn(bucket.counts);
    return hits > 0 || trials > 0 ? [{ bucket, hits, trials: Math.max(hits, trials) }] : [];
  });
  const hitsIn = ({ start, end }: Stretch): number => sum(rates.slice(start, end).map(({ hits }) => hits));
  const trialsIn = ({ start, end }: Stretch): number => sum(rates.slice(start, end).map(({ trials }) => trials));
  if (hitsIn({ start: 0, end: rates.length }) < leastTimes) return undefined;

  const troubled = steadyStretches(rates).filter((stretch) => hitsIn(stretch) >= share * trialsIn(stretch));
  const episode = joined(troubled).findLast((stretch) => hitsIn(stretch) >= leastTimes);
  const [first, last] = episode ? [rates[episode.start]?.bucket, rates[episode.end - 1]?.bucket] : [];
  if (!episode || !first || !last) return undefined;
  const during = buckets.filter(({ at }) => at >= first.at && at <= last.at);
  const counts = sumOf(during);
  const evidence = symptom.evidenceIn(counts, firstListings(during.toReversed()));
  const [before, after] = [buckets.slice(0, buckets.indexOf(first)), buckets.slice(buckets.indexOf(last) + 1)];
  const hasEnded = episode.end < rates.length || isOutOfUse(symptom.rateIn(counts).trials, during, after);
  const wasAdded = turnsOf(sumOf(before)) === 0 && isOutOfUse(turnsOf(counts), during, before);
  if (evidence === undefined || (symptom.isNew && episode.start === 0)) return undefined;
  return {
    code,
    message: `${evidence} ${CAUSES[code].remedy}`,
    since: episode.start > 0 || wasAdded ? first.at : undefined,
    until: hasEnded ? last.until : undefined,
    explains,
  };
}

/** Whether the tenant's turns have gone on for long with no sign of the server, or for `slow` with no listing of it. */
function isOutOfUse(trials: number, during: Bucket[], outside: Bucket[]): boolean {
  const turnsIn = (buckets: Bucket[]): number => sum(buckets.map(({ tenantTurns }) => tenantTurns));
  return (trials / Math.max(1, turnsIn(during))) * turnsIn(outside) >= MISSED_TURNS;
}

function firstListings(buckets: Bucket[]): Counts {
  const sums: Counts = {};
  for (const { counts } of buckets) if (countOf(addTo(sums, counts), "ms") >= FEW_LISTINGS) break;
  return sums;
}

function joined(stretches: Stretch[]): Stretch[] {
  const episodes: Stretch[] = [];
  for (const { start, end } of stretches) {
    const last = episodes.at(-1);
    if (last?.end === start) last.end = end;
    else episodes.push({ start, end });
  }
  return episodes;
}

/** Adding up is most of the work, and a server's causes often share their episode. */
function memoizedSums(): SumOf {
  const known = new Map<string, Counts>();
  return (buckets) => {
    const key = `${buckets[0]?.at} ${buckets.length}`;
    const sums = known.get(key) ?? buckets.map(({ counts }) => counts).reduce(addTo, {});
    known.set(key, sums);
    return sums;
  };
}
