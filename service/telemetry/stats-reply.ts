import { type Advised, advise } from "../core/advice.ts";
import { addTo, among, type Counts, quantileMs, sum, turnsOf } from "../core/counts.ts";
import type { ServerStats, Stats } from "../core/schemas/stats.ts";
import { MOST_NAMES, OTHERS, type Tallies, type Tally } from "../store/tallies.ts";
import { mapInSlices } from "../timing/map-in-slices.ts";

const OTHERS_NAME = "(others)";
/** In a bucket with so many turns, the absence of a cause means something. */
const TELLING_TURNS = 3;

interface History {
  name: string;
  sums: Counts;
  buckets: { at: number; counts: Counts }[];
}

/** In slices, since a week of many servers is a lot to add up. */
export async function statsOf({
  since,
  buckets,
}: Tallies): Promise<Pick<Stats, "countedSince" | "minutes" | "servers">> {
  const minutes = await mapInSlices(buckets, ({ at, basic, totals, servers }) => ({
    at,
    turns: totals.turns ?? 0,
    waited: totals.waited ?? 0,
    withoutStore: totals.withoutStore ?? 0,
    statuses: Object.fromEntries(Object.entries(basic).filter(([field]) => !field.includes(":"))),
    reasons: [...servers.values()].map((counts) => among(counts, "reason")).reduce(addTo, {}),
    drops: among(basic, "drop"),
  }));
  const histories = await historiesOf(buckets);
  const medians = new Map(histories.map((history) => [history, quantileMs(history.sums, 0.5)]));
  const rows = await mapInSlices(histories, (history) => {
    const others = [...medians].flatMap(([other, ms]) => (other === history ? [] : (ms ?? []))).sort((a, b) => a - b);
    return rowOf(history, others[Math.floor((others.length - 1) / 2)]);
  });
  return { countedSince: since, minutes, servers: rows.sort(worstFirst) };
}

/** Each bucket has its own names, so over all of them the busiest are kept, and the rest join the others. */
async function historiesOf(buckets: Tallies["buckets"]): Promise<History[]> {
  const turns = new Map<string, number>();
  await mapInSlices(buckets, ({ servers }) => {
    for (const [name, counts] of servers) turns.set(name, (turns.get(name) ?? 0) + turnsOf(counts));
  });
  const busiest = [...turns].filter(([name]) => name !== OTHERS).sort((a, b) => b[1] - a[1]);
  const kept = new Set(busiest.slice(0, MOST_NAMES).map(([name]) => name));

  return mapInSlices(turns.size > kept.size ? [...kept, OTHERS] : [...kept], (name): History => {
    const countsIn = (servers: Tally["servers"]): Counts =>
      name === OTHERS
        ? [...servers].flatMap(([other, counts]) => (kept.has(other) ? [] : [counts])).reduce(addTo, {})
        : (servers.get(name) ?? {});
    const own = buckets.map(({ at, servers }) => ({ at, counts: countsIn(servers) }));
    return { name, sums: own.map(({ counts }) => counts).reduce(addTo, {}), buckets: own };
  });
}

function rowOf({ name, sums, buckets }: History, usualListMs: number | undefined): ServerStats {
  const [p50, p95] = [quantileMs(sums, 0.5), quantileMs(sums, 0.95)];
  // Of many servers together, only their failures mean anything.
  const advised = advise(sums, usualListMs).filter(({ code }) => name !== OTHERS || `error:${code}` in sums);
  return {
    ...(name === OTHERS ? { name: OTHERS_NAME, others: true } : { name }),
    statuses: among(sums, "status"),
    reasons: among(sums, "reason"),
    errors: among(sums, "error"),
    waited: sums.waited ?? 0,
    waits: buckets.map(({ counts }) => counts.waited ?? 0),
    listMs: p50 === undefined || p95 === undefined ? undefined : { p50: Math.round(p50), p95: Math.round(p95) },
    unchanged: sums.unchanged ?? 0,
    changed: sums.changed ?? 0,
    advice: advised.map((each) => ({ code: each.code, message: each.message, since: startOf(each, buckets) })),
  };
}

/**
 * When a cause began. Each bucket votes: for, if it shows the cause, and against, if the server was well in it. The start
 * is where the votes from there to the end add up highest, so one quiet bucket does not reset it.
 */
function startOf({ isShownIn }: Advised, buckets: History["buckets"]): number | undefined {
  const votes = buckets.flatMap(({ at, counts }) => {
    const isShown = isShownIn(counts);
    // A turn without Redis is cold for that reason alone, which hides any other.
    const turns = turnsOf(counts) - (counts["reason:store_unavailable"] ?? 0);
    return isShown || (isShown === false && turns >= TELLING_TURNS) ? { at, vote: isShown ? 1 : -1 } : [];
  });
  let [lead, best, start] = [0, Number.NEGATIVE_INFINITY, 0];
  for (const [i, { vote }] of [...votes.entries()].reverse()) {
    lead += vote;
    if (vote > 0 && lead >= best) [best, start] = [lead, i];
  }
  return start === 0 ? undefined : votes[start]?.at;
}

function worstFirst(a: ServerStats, b: ServerStats): number {
  const ranks = ({ others, advice, errors, waited, listMs }: ServerStats): number[] => [
    Number(!others),
    Number(advice.length > 0),
    // A failure costs a turn its tools, which is worse than a wait.
    waited + 2 * sum(Object.values(errors)),
    listMs?.p50 ?? 0,
  ];
  const theirs = ranks(a);
  const difference = ranks(b).map((rank, i) => rank - (theirs[i] ?? 0));
  return difference.find(Boolean) ?? (a.name < b.name ? -1 : 1);
}
