import { CAUSES, type Cause } from "../../core/api/causes.ts";
import { DROP_REASONS, ERROR_CODES, KEY_PARTS, type KeyPart } from "../../core/api/codes.ts";
import { type Counts, countFrom, countOf, type Field, quantileMs, sum, turnsOf } from "../../core/api/counts.ts";
import type { Rate } from "./stretches.ts";

/** Fewer times are chance. */
export const LEAST_TIMES = 3;
/** The share of a server's turns that makes a cause. New sessions are cold as a matter of course, so those have to be most of them. */
const LEAST_SHARE = { errors: 0.1, waits: 0.2, firstSeen: 0.6, slow: 0.5 };
/** Slow by itself, or beside the others. One or two listings may have been unlucky, and so have to be slower. */
const SLOW = { ms: 2_000, times: 3, timesItsOwn: 2, leastMs: 400, leastMsOfFew: 1_000 };
const EXPIRIES = ["ttl_zero", "server_ttl", "expired"] as const;

/** How one cause shows in a server's counts. */
export interface Symptom {
  code: Cause;
  /** The rate from which it is trouble. */
  share: number;
  leastTimes?: number;
  /** The cause is a change for the worse, and so has a beginning. */
  isNew?: boolean;
  rateIn(counts: Counts): Rate;
  /** Returns undefined where the counts rule the cause out. `latest` are those of the episode's last few listings. */
  evidenceIn(counts: Counts, latest: Counts): string | undefined;
  /** Other causes that this one brings with it, and that need no advice of their own. */
  explains?: Cause[];
}

/** `all` is the server's counts over the whole period, `first` those of its first few listings, and `usualListMs` the other servers' time. */
export function symptomsOf(all: Counts, first: Counts, usualListMs: number): Symptom[] {
  const errors = ERROR_CODES.toSorted((a, b) => total(all, `error:${b}`) - total(all, `error:${a}`));
  const waits = (["ttl_zero", ...DROP_REASONS, "first_seen"] as const).map(waitFor);
  const slow = [slowdown(quantileMs(first, 0.5)), slowness(all, usualListMs)];
  return [...errors.map(failure), NOT_UPLOADED, NEVER_CHANGES, ...waits, ...slow, OFTEN_WRONG, RESTLESS];
}

function failure(code: (typeof ERROR_CODES)[number]): Symptom {
  return {
    code,
    share: LEAST_SHARE.errors,
    rateIn: (counts) => ({ hits: total(counts, `error:${code}`), trials: turnsOf(counts) }),
    evidenceIn: (counts) =>
      `Failed ${number(total(counts, `error:${code}`))} times in ${number(turnsOf(counts))} turns. ${CAUSES[code].meaning}`,
    explains: code === "timeout" ? ["first_seen", "slow"] : ["first_seen", "refused"],
  };
}

const NOT_UPLOADED: Symptom = {
  code: "not_uploaded",
  share: LEAST_SHARE.waits,
  // An upload or a failure may be counted a bucket after its plan, so one of either clears a bucket.
  rateIn: (counts) =>
    ofTurns(counts, total(counts, "uploads") > 0 ? 0 : total(counts, "status:relist") - countOf(counts, "error")),
  evidenceIn: (counts) =>
    total(counts, "reason:no_scope") > 0
      ? undefined
      : `Left to the runner on ${turnsText(counts, "status:relist")}, and never uploaded.`,
  explains: ["first_seen"],
};

const NEVER_CHANGES: Symptom = {
  code: "never_changes",
  share: LEAST_SHARE.waits,
  rateIn: (counts) => ofTurns(counts, expiriesIn(counts)),
  evidenceIn(counts) {
    if (total(counts, "unchanged") < LEAST_TIMES || total(counts, "changed", "differed") > 0) return undefined;
    const why = total(counts, "wait:ttl_zero") > 0 ? "It says `ttlMs: 0`. " : "";
    return `${why}Relisted ${number(total(counts, "unchanged"))} times and never changed.`;
  },
  explains: [...EXPIRIES],
};

function waitFor(code: Cause): Symptom {
  const field: Field = `wait:${code}`;
  return {
    code,
    share: code === "first_seen" ? LEAST_SHARE.firstSeen : LEAST_SHARE.waits,
    rateIn: (counts) => ofTurns(counts, total(counts, field)),
    evidenceIn(counts) {
      const isUsual = (part: KeyPart): boolean => total(counts, `part:${part}`) * 2 >= total(counts, field);
      const parts = code === "server_changed" ? KEY_PARTS.filter(isUsual) : [];
      return parts.length > 0
        ? `Its key changed on ${turnsText(counts, field)}, in its ${parts.join(" and ")}.`
        : `${turnsText(counts, field)} waited for it. ${CAUSES[code].meaning}`;
    },
    explains: code === "ttl_zero" ? ["server_ttl"] : undefined,
  };
}

function slowness(all: Counts, usualListMs: number): Symptom {
  const isFew = countOf(all, "ms") < LEAST_TIMES;
  const slowMs = Math.min(SLOW.ms, Math.max(isFew ? SLOW.leastMsOfFew : SLOW.leastMs, SLOW.times * usualListMs));
  return { ...slowerThan(slowMs, ""), leastTimes: isFew ? 1 : LEAST_TIMES };
}

function slowdown(firstMs = Number.POSITIVE_INFINITY): Symptom {
  const slowMs = Math.max(SLOW.leastMs, SLOW.timesItsOwn * firstMs);
  return { ...slowerThan(slowMs, `, up from ${seconds(firstMs)}`), isNew: true };
}

function slowerThan(slowMs: number, comparison: string): Symptom {
  return {
    code: "slow",
    share: LEAST_SHARE.slow,
    // A slow listing that no turn waits for is no trouble.
    rateIn: (counts) => ({
      hits: Math.min(countFrom(counts, slowMs), total(counts, "waited")),
      trials: countOf(counts, "ms"),
    }),
    evidenceIn: (counts, latest) =>
      `Takes ${seconds(quantileMs(latest, 0.5) ?? 0)} to list${comparison}, and ${turnsText(counts, "waited")} waited for it.`,
  };
}

const RESTLESS: Symptom = {
  code: "restless",
  share: LEAST_SHARE.waits,
  leastTimes: 1,
  rateIn: (counts) => ({ hits: total(counts, "restless"), trials: countOf(counts, "ms") }),
  evidenceIn: () => CAUSES.restless.meaning,
  explains: ["often_wrong"],
};

const OFTEN_WRONG: Symptom = {
  code: "often_wrong",
  share: LEAST_SHARE.errors,
  rateIn: (counts) => ofTurns(counts, total(counts, "wrong")),
  evidenceIn: (counts) => `Runners found its listing wrong on ${turnsText(counts, "wrong")}.`,
  explains: ["invalidated"],
};

/** A turn without Redis is cold for that reason alone, which hides any other. */
function ofTurns(counts: Counts, hits: number): Rate {
  return { hits: Math.max(0, hits), trials: turnsOf(counts) - total(counts, "reason:store_unavailable") };
}

function expiriesIn(counts: Counts): number {
  return total(counts, ...EXPIRIES.map((code): Field => `wait:${code}`));
}

function total(counts: Counts, ...fields: Field[]): number {
  return sum(fields.map((field) => counts[field]));
}

function turnsText(counts: Counts, field: Field): string {
  return `${number(total(counts, field))} of ${number(turnsOf(counts))} turns`;
}

function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(1)} s`;
}

function number(count: number): string {
  return count.toLocaleString("en");
}
