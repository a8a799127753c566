import { CAUSES } from "../../core/api/causes.ts";
import { REASONS } from "../../core/api/codes.ts";
import { sum } from "../../core/api/counts.ts";
import type { Stats } from "../../core/api/stats.ts";
import { visible } from "../../core/text/visible.ts";
import { byId, element, fill, prose } from "./dom.ts";
import { counted, duration, number, percent, when } from "./format.ts";

type Bucket = Stats["minutes"][number];

const SHOWN = ["share", "turns", "chart", "lengths", "longest", "axis", "readout", "length", "legend", "reasons"];
const KEY_STEPS: Record<string, number> = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  Home: Number.NEGATIVE_INFINITY,
  End: Number.POSITIVE_INFINITY,
};

/** The turns that waited: their share, for how long, and why. One bucket at a time is read out under the chart. */
export class Turns {
  readonly #chart = byId("chart");
  #stats: Stats | undefined;
  /** The start of the bucket that the user has chosen. */
  #chosenAt: number | undefined;

  constructor() {
    this.#chart.addEventListener("keydown", (event) => {
      const step = KEY_STEPS[event.key];
      if (step === undefined) return;
      event.preventDefault();
      this.#choose(this.#index + step);
    });
    const point = ({ clientX }: PointerEvent): void => {
      const { left, width } = this.#chart.getBoundingClientRect();
      this.#choose(Math.floor(((clientX - left) / width) * this.#buckets.length));
    };
    for (const chart of [this.#chart, byId("lengths")]) {
      chart.addEventListener("pointermove", point);
      chart.addEventListener("pointerdown", point);
    }
  }

  show(stats: Stats | undefined): void {
    if (stats?.bucketMs !== this.#stats?.bucketMs) this.#chosenAt = undefined;
    this.#stats = stats;
    if (!stats) {
      for (const id of SHOWN) fill(id);
      this.#chart.ariaValueText = "";
      return;
    }
    const buckets = this.#buckets;
    const [turns, waited] = [sum(buckets.map((each) => each.turns)), sum(buckets.map((each) => each.waited))];
    fill("share", percent(waited, turns));
    fill(
      "turns",
      turns > 0 ? `${number(waited)} of ${counted(turns, "turn")} waited for a listing` : "No turn in this period",
    );

    const ticks = [buckets[0], buckets[Math.floor(buckets.length / 2)]].map((each) => (each ? when(each.at) : ""));
    fill("axis", ...[...ticks, "now"].map((text) => element("span", "", text)));
    const keys = [
      ["waited", "waited", true],
      ["outage", "Redis was down", buckets.some(({ withoutStore }) => withoutStore > 0)],
      ["changed", "tools changed", buckets.some((_, i) => this.#changedIn(i).length > 0)],
      ["gap", "no data", buckets.some((bucket) => this.#isGap(bucket))],
    ] as const;
    fill(
      "legend",
      ...keys.flatMap(([kind, text, isUsed]) => (isUsed ? element("span", "", element("i", `key ${kind}`), text) : [])),
    );
    fill("reasons", ...reasonsOf(buckets));
    this.#draw();
  }

  get #buckets(): Bucket[] {
    return this.#stats?.minutes ?? [];
  }

  /** By default the last bucket with a turn. */
  get #index(): number {
    const chosen = this.#buckets.findIndex(({ at }) => at === this.#chosenAt);
    const latest = this.#buckets.findLastIndex(({ turns }) => turns > 0);
    return [chosen, latest].find((index) => index >= 0) ?? this.#buckets.length - 1;
  }

  #choose(index: number): void {
    this.#chosenAt = this.#buckets[Math.max(0, Math.min(this.#buckets.length - 1, index))]?.at;
    this.#draw();
  }

  #draw(): void {
    const index = this.#index;
    fill("chart", ...this.#buckets.map((bucket, i) => this.#barOf(bucket, i)));
    const longest = Math.max(0, ...this.#buckets.map(({ waitMs }) => waitMs?.p95 ?? 0));
    fill("longest", longest > 0 ? duration(longest) : "");
    fill("lengths", ...this.#buckets.map(({ waitMs }, i) => lengthOf(waitMs, longest, i === index)));

    const [bucket, changed] = [this.#buckets[index], this.#changedIn(index)];
    const news = changed.length > 0 ? `; ${visible(changed.join(", "))} changed` : "";
    const text = bucket ? `${when(bucket.at)}: ${this.#describe(bucket)}${news}` : "";
    fill("readout", text);
    const { p50, p95 } = bucket?.waitMs ?? {};
    fill("length", p50 && p95 ? `Median wait ${duration(p50)}, p95 ${duration(p95)}` : "");
    Object.assign(this.#chart, { ariaValueMax: this.#buckets.length - 1, ariaValueNow: index, ariaValueText: text });
  }

  #changedIn(index: number): string[] {
    return this.#stats?.servers.flatMap(({ name, changes }) => (changes?.[index] ? name : [])) ?? [];
  }

  #barOf(bucket: Bucket, index: number): HTMLElement {
    const { turns, waited, withoutStore } = bucket;
    const counts = { outage: Math.min(waited, withoutStore), waited: Math.max(0, waited - withoutStore) };
    const parts = Object.entries(counts).map(([name, count]) => {
      const part = element("i", name);
      if (count > 0) part.style.height = `max(2px, ${(100 * count) / turns}%)`;
      return part;
    });
    const kind = this.#isGap(bucket) ? "gap" : turns > 0 ? "busy" : "";
    const mark = this.#changedIn(index).length > 0 ? [element("i", "changed")] : [];
    return element("div", `${kind} ${index === this.#index ? "chosen" : ""}`, ...parts, ...mark);
  }

  #describe(bucket: Bucket): string {
    const { turns, waited, withoutStore } = bucket;
    if (turns === 0) return this.#isGap(bucket) ? "no data; counting began later, or Redis has lost it" : "no turn";
    const outage = withoutStore > 0 ? `; Redis was down for ${number(withoutStore)} of them` : "";
    return `${number(waited)} of ${counted(turns, "turn")} waited (${percent(waited, turns)})${outage}`;
  }

  #isGap({ at }: Bucket): boolean {
    const { bucketMs = 0, countedSince = Number.POSITIVE_INFINITY } = this.#stats ?? {};
    return at + bucketMs <= countedSince;
  }
}

/** The median, and above it in a lighter shade the rest of the way to the 95th percentile. */
function lengthOf(
  { p50, p95 }: Bucket["waitMs"] = { p50: 0, p95: 0 },
  longestMs: number,
  isChosen: boolean,
): HTMLElement {
  const parts = Object.entries({ median: p50, p95: p95 - p50 }).map(([name, ms]) => {
    const part = element("i", name);
    if (ms > 0) part.style.height = `max(1px, ${(100 * ms) / longestMs}%)`;
    return part;
  });
  return element("div", isChosen ? "chosen" : "", ...parts);
}

function reasonsOf(buckets: Bucket[]): HTMLElement[] {
  const rows = REASONS.map((reason) => ({
    reason,
    listed: sum(buckets.map(({ reasons }) => reasons[reason])),
    dropped: sum(buckets.map(({ drops }) => drops[reason])),
  }));
  return rows
    .filter(({ listed, dropped }) => listed + dropped > 0)
    .sort((a, b) => b.listed - a.listed || b.dropped - a.dropped)
    .map(({ reason, listed, dropped }) => {
      const figures = [listed > 0 && `${number(listed)} not reused`, dropped > 0 && `${number(dropped)} dropped`];
      return element(
        "li",
        "",
        element("code", "", reason),
        element("span", "figure", figures.filter(Boolean).join(", ")),
        element("span", "muted", ...prose(CAUSES[reason].meaning)),
      );
    });
}
