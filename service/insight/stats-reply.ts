import { addTo, among, type Counts, quantileMs, sum } from "../../core/api/counts.ts";
import type { ServerStats, Stats } from "../../core/api/stats.ts";
import { mapInSlices } from "../../core/time/map-in-slices.ts";
import { OTHERS, type Tallies, type Tally } from "../store/tallies.ts";
import { advise, type Bucket } from "./advice.ts";

const OTHERS_NAME = "(others)";
const MOST_ROWS = 50;
/** Each bucket has its own names, so over a week there can be thousands. Only the busiest are looked at one by one. */
const MOST_JUDGED = 500;

interface History {
  name: string;
  sums: Counts;
  buckets: Bucket[];
}

/** In slices, since a week of many servers is a lot to add up. */
export async function statsOf(
  { since, buckets }: Tallies,
  bucketMs: number,
): Promise<Pick<Stats, "countedSince" | "minutes" | "servers">> {
  const weights = new Map<string, number>();
  const minutes = await mapInSlices(buckets, ({ at, basic, totals, servers }) => {
    for (const [name, counts] of servers) weights.set(name, (weights.get(name) ?? 0) + sum(Object.values(counts)));
    return {
      at,
      turns: totals.turns ?? 0,
      waited: totals.waited ?? 0,
      waitMs: quantilesOf(totals),
      withoutStore: totals.withoutStore ?? 0,
      statuses: Object.fromEntries(Object.entries(basic).filter(([field]) => !field.includes(":"))),
      reasons: [...servers.values()].map((counts) => among(counts, "reason")).reduce(addTo, {}),
      drops: among(basic, "drop"),
    };
  });
  const historyOf = async (name: string, countsIn: (servers: Tally["servers"]) => Counts): Promise<History> => {
    const own = await mapInSlices(buckets, ({ at, servers, totals: { turns = 0, withoutStore = 0 } }) => {
      return { at, until: at + bucketMs, counts: countsIn(servers), tenantTurns: turns - withoutStore };
    });
    return { name, sums: own.map(({ counts }) => counts).reduce(addTo, {}), buckets: own };
  };

  const busiest = [...weights].filter(([name]) => name !== OTHERS).sort((a, b) => b[1] - a[1]);
  const histories: History[] = [];
  for (const [name] of busiest.slice(0, MOST_JUDGED))
    histories.push(await historyOf(name, (servers) => servers.get(name) ?? {}));
  const servers = (await rowsOf(histories)).sort(worstFirst).slice(0, MOST_ROWS);
  if (weights.size > servers.length) {
    const shown = new Set(servers.map(({ name }) => name));
    const rest = (all: Tally["servers"]): Counts =>
      [...all].flatMap(([name, counts]) => (shown.has(name) ? [] : [counts])).reduce(addTo, {});
    servers.push(rowOf(await historyOf(OTHERS, rest), undefined));
  }
  return { countedSince: since, minutes, servers };
}

function rowsOf(histories: History[]): Promise<ServerStats[]> {
  const medians = new Map(histories.map((history) => [history, quantileMs(history.sums, 0.5)]));
  return mapInSlices(histories, (history) => {
    const others = [...medians].flatMap(([other, ms]) => (other === history ? [] : (ms ?? []))).sort((a, b) => a - b);
    return rowOf(history, others[Math.floor((others.length - 1) / 2)]);
  });
}

function rowOf({ name, sums, buckets }: History, usualListMs: number | undefined): ServerStats {
  return {
    ...(name === OTHERS ? { name: OTHERS_NAME, others: true } : { name }),
    statuses: among(sums, "status"),
    reasons: among(sums, "reason"),
    errors: among(sums, "error"),
    waited: sums.waited ?? 0,
    waits: buckets.map(({ counts }) => counts.waited ?? 0),
    listMs: quantilesOf(sums),
    unchanged: sums.unchanged ?? 0,
    changed: sums.changed ?? 0,
    changes: buckets.map(({ counts }) => counts.changed ?? 0),
    // Where many servers are counted as one, only their failures mean anything.
    advice: advise(buckets, usualListMs).filter(({ code }) => name !== OTHERS || `error:${code}` in sums),
  };
}

function quantilesOf(counts: Counts): ServerStats["listMs"] {
  const [p50, p95] = [quantileMs(counts, 0.5), quantileMs(counts, 0.95)];
  return p50 === undefined || p95 === undefined ? undefined : { p50: Math.round(p50), p95: Math.round(p95) };
}

function worstFirst(a: ServerStats, b: ServerStats): number {
  const ranks = ({ advice, changed, errors, waited, listMs }: ServerStats): number[] => [
    // Trouble that has just begun is news. Every server begins with new sessions.
    Number(advice.some(({ code, since, until }) => since && !until && code !== "first_seen")),
    Number(advice.some(({ until }) => until === undefined)),
    Number(advice.length > 0 || changed > 0),
    // A failure costs a turn its tools, which is worse than a wait.
    waited + 2 * sum(Object.values(errors)),
    listMs?.p50 ?? 0,
  ];
  const theirs = ranks(a);
  const difference = ranks(b).map((rank, i) => rank - (theirs[i] ?? 0));
  return difference.find(Boolean) ?? (a.name < b.name ? -1 : 1);
}
