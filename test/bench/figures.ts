// Both sides of a ratio are measured in turn, round after round, so that a change in the machine's speed hits both.
import { setTimeout as pause } from "node:timers/promises";

/** Gives each side's results, by round. */
export async function interleaved(rounds, sides) {
  const names = Object.keys(sides);
  const results = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const name of round % 2 ? names.toReversed() : names) results[name].push(await sides[name](round));
  }
  return results;
}

export async function timed(work) {
  const begun = performance.now();
  await work();
  return performance.now() - begun;
}

export function quantile(values, share) {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * share;
  return sorted[Math.floor(at)] + (sorted[Math.ceil(at)] - sorted[Math.floor(at)]) * (at % 1);
}

const short = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 4 });

/** Prints the median, and the quartiles around it. */
export function show(label, values, unit = "") {
  const all = [values].flat();
  const spread = all.length > 1 ? `(${short(quantile(all, 0.25))} to ${short(quantile(all, 0.75))})` : "";
  console.log(`  ${label.padEnd(58)}${`${short(quantile(all, 0.5))} ${unit}`.padEnd(16)}${spread}`.trimEnd());
}

export function showRatio(label, ours, theirs) {
  show(
    label,
    ours.map((value, round) => value / theirs[round]),
    "x",
  );
}

/** Starts one piece of work every `gapMs`, and catches up where this process was late. Gives all the results. */
export async function paced(count, gapMs, start) {
  const [begun, started] = [performance.now(), []];
  while (started.length < count) {
    const earlyMs = begun + started.length * gapMs - performance.now();
    if (earlyMs > 0) await pause(earlyMs);
    started.push(start(started.length));
  }
  return Promise.all(started);
}
