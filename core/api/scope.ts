import { memoizedHash } from "../text/hash.ts";
import { byCodeUnit } from "../text/json.ts";
import type { Scope } from "./requests.ts";

export type ScopePair = [key: string, value: string];

/** A scope as it is compared: values as text, and a `null` the same as an absent key. */
export function scopePairs(scope: Scope | null | undefined): ScopePair[] {
  const pairs: ScopePair[] = [];
  for (const [key, value] of Object.entries(scope ?? {})) {
    if (value !== null) pairs.push([key, String(value)]);
  }
  return pairs.sort(([a], [b]) => byCodeUnit(a, b));
}

/** `null` where there is no scope. */
export function hashScope(pairs: ScopePair[]): string | null {
  return pairs.length === 0 ? null : memoizedHash(pairs);
}

/** Whether a value is a variable that nothing has filled in, or what JavaScript or jq prints for a missing one. */
export function isPlaceholder(value: string): boolean {
  return /\$[{(]|\{\{|[${]env:|^(\$[A-Z_][A-Z\d_]*|%[A-Z_][A-Z\d_]*%|undefined|null|\[object Object\])$/.test(value);
}
