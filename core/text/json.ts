export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Compact JSON with the keys of every object in code-unit order. */
export function canonicalJson(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join(",")}]`;
  if (!isObject(value)) return JSON.stringify(value) ?? "null";
  const members: string[] = [];
  for (const key of Object.keys(value).sort()) {
    if (value[key] !== undefined) members.push(`${JSON.stringify(key)}:${canonicalJson(value[key])}`);
  }
  return `{${members.join(",")}}`;
}

export function nestsDeeperThan(value: unknown, levels: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return levels === 0 || Object.values(value).some((member) => nestsDeeperThan(member, levels - 1));
}

export function sortedSet(names: readonly string[]): string[] {
  return names.length < 2 ? [...names] : [...new Set(names)].sort();
}

export function byCodeUnit(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}

/** Objects are merged field by field. Any other value of `over` replaces the one below it. */
export function mergedDeeply(below: JsonObject, over: JsonObject): JsonObject {
  const fields = Object.entries(over).map(([key, value]) => [
    key,
    isObject(value) && isObject(below[key]) ? mergedDeeply(below[key], value) : value,
  ]);
  return { ...below, ...Object.fromEntries(fields) };
}
