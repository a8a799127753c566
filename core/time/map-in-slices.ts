import { setImmediate as yieldToLoop } from "node:timers/promises";

const SLICE_MS = 4;

/** `map`, with pauses in which warm plans get their turn. */
export async function mapInSlices<Item, Result>(items: Item[], work: (item: Item) => Result): Promise<Result[]> {
  const results: Result[] = [];
  let sliceEnd = performance.now() + SLICE_MS;
  for (const item of items) {
    results.push(work(item));
    if (performance.now() < sliceEnd) continue;
    await yieldToLoop();
    sliceEnd = performance.now() + SLICE_MS;
  }
  return results;
}
