import { addTo } from "../../../core/api/counts.ts";
import { type Batch, countsOf, emptyTally, type Tallies, type Tally, TIERS, type Tier } from "../tallies.ts";

export class MemoryTallies {
  readonly #tiers = new Map(TIERS.map((tier) => [tier, new Map<number, Tally>()]));
  readonly #serials = new Map<string, number>();
  #since: number | undefined;

  add({ sender, serial, ageMs, basic, totals, servers }: Batch, nowMs: number): void {
    if (serial <= (this.#serials.get(sender) ?? 0)) return;
    this.#serials.set(sender, serial);
    this.#since = Math.min(this.#since ?? nowMs, nowMs - ageMs);
    for (const [{ bucketMs, kept }, buckets] of this.#tiers) {
      const index = Math.floor((nowMs - ageMs) / bucketMs);
      const bucket = buckets.get(index) ?? emptyTally();
      buckets.set(index, bucket);
      addTo(bucket.basic, basic);
      addTo(bucket.totals, totals);
      for (const [name, counts] of servers) addTo(countsOf(bucket, name), counts);
      for (const old of buckets.keys()) if (old <= nowMs / bucketMs - kept - 1) buckets.delete(old);
    }
  }

  read(tier: Tier, count: number, nowMs: number): Tallies {
    const first = Math.floor(nowMs / tier.bucketMs) - count + 1;
    const buckets = Array.from({ length: count }, (_, i) => ({
      at: (first + i) * tier.bucketMs,
      ...structuredClone(this.#tiers.get(tier)?.get(first + i) ?? emptyTally()),
    }));
    return { since: this.#since, buckets };
  }
}
