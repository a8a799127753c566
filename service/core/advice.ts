import { CAUSES, type Cause } from "./causes.ts";
import { DROP_REASONS, ERROR_CODES, KEY_PARTS } from "./codes.ts";
import { type Counts, countOf, type Field, quantileMs, sum, turnsOf } from "./counts.ts";

/** Fewer times are chance. */
const LEAST_TIMES = 3;
/** Of a server's turns. New sessions are cold as a matter of course, so those have to be most of them. */
const LEAST_SHARE = { errors: 0.1, waits: 0.2, firstSeen: 0.6 };
/** Slow by itself, or beside the others. One or two listings may have been unlucky, and so have to be slower. */
const SLOW = { ms: 2_000, times: 3, leastMs: 400, leastMsOfFew: 1_000 };

export interface Advised {
  code: Cause;
  message: string;
  /** Whether one bucket's counts show it, if they can tell. By that its start is found. */
  isShownIn(counts: Counts): boolean | undefined;
}

/** What is wrong with one server, worst first, each with its evidence and its remedy. `usualListMs` is the others'. */
export function advise(counts: Counts, usualListMs: number = Number.POSITIVE_INFINITY): Advised[] {
  const count = (field: Field): number => counts[field] ?? 0;
  const turns = turnsOf(counts);
  const isOften = (times: number, share: number): boolean => times >= LEAST_TIMES && times >= share * turns;
  const ofTurns = (times: number): string => `${number(times)} of ${number(turns)} turns`;
  const found: Advised[] = [];
  const add = (code: Cause, evidence: string, isShownIn: Advised["isShownIn"]): void =>
    void found.push({ code, message: `${evidence} ${CAUSES[code].remedy}`, isShownIn });

  for (const code of ERROR_CODES.toSorted((a, b) => count(`error:${b}`) - count(`error:${a}`))) {
    const times = count(`error:${code}`);
    if (isOften(times, LEAST_SHARE.errors))
      add(
        code,
        `Failed ${number(times)} times in ${number(turns)} turns. ${CAUSES[code].meaning}`,
        often(LEAST_SHARE.errors, `error:${code}`),
      );
  }
  const unanswered = count("status:relist") - count("uploads") - countOf(counts, "error");
  if (count("uploads") === 0 && isOften(unanswered, LEAST_SHARE.waits) && count("reason:no_scope") === 0)
    add(
      "not_uploaded",
      `Left to the runner on ${ofTurns(count("status:relist"))}, and never uploaded.`,
      often(LEAST_SHARE.waits, "status:relist"),
    );
  const isExplained = found.length > 0;

  const expiries: Field[] = ["wait:ttl_zero", "wait:server_ttl", "wait:expired"];
  const isAlwaysSame = count("unchanged") >= LEAST_TIMES && count("changed") === 0;
  if (isAlwaysSame && isOften(sum(expiries.map(count)), LEAST_SHARE.waits)) {
    const why = count("wait:ttl_zero") > 0 ? "It says `ttlMs: 0`. " : "";
    add(
      "never_changes",
      `${why}Relisted ${number(count("unchanged"))} times and never changed.`,
      often(LEAST_SHARE.waits, ...expiries),
    );
  }
  for (const code of ["ttl_zero", ...DROP_REASONS, "first_seen"] as const) {
    const field: Field = `wait:${code}`;
    if (expiries.includes(field) && found.some((each) => each.code === "never_changes")) continue;
    if (code === "first_seen" && isExplained) continue;
    const share = code === "first_seen" ? LEAST_SHARE.firstSeen : LEAST_SHARE.waits;
    if (!isOften(count(field), share)) continue;
    const parts =
      code === "server_changed" ? KEY_PARTS.filter((part) => count(`part:${part}`) * 2 >= count(field)) : [];
    const evidence =
      parts.length > 0
        ? `Its key changed on ${ofTurns(count(field))}, in its ${parts.join(" and ")}.`
        : `${ofTurns(count(field))} waited for it. ${CAUSES[code].meaning}`;
    add(code, evidence, often(share, field));
  }

  const leastMs = countOf(counts, "ms") < LEAST_TIMES ? SLOW.leastMsOfFew : SLOW.leastMs;
  const slowMs = Math.min(SLOW.ms, Math.max(leastMs, SLOW.times * usualListMs));
  const listMs = quantileMs(counts, 0.5) ?? 0;
  if (listMs >= slowMs && count("waited") > 0) {
    const evidence = `Takes ${(listMs / 1000).toFixed(1)} s to list, and ${ofTurns(count("waited"))} waited for it.`;
    add("slow", evidence, (part) => (countOf(part, "ms") > 0 ? (quantileMs(part, 0.5) ?? 0) >= slowMs : undefined));
  }
  if (isOften(count("wrong"), LEAST_SHARE.errors))
    add(
      "often_wrong",
      `Runners found its listing wrong on ${ofTurns(count("wrong"))}.`,
      often(LEAST_SHARE.errors, "wrong"),
    );
  return found;
}

function often(share: number, ...fields: Field[]): Advised["isShownIn"] {
  return (counts) => {
    const times = sum(fields.map((field) => counts[field]));
    return times > 0 && times >= share * turnsOf(counts);
  };
}

const number = (count: number): string => count.toLocaleString("en");
