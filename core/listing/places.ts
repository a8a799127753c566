import { diffArrays } from "diff";
import type { Place } from "../api/server-history.ts";
import { canonicalJson, isObject } from "../text/json.ts";

// Where two values differ, and in which words. The API, `inspect`, `pin --check` and the dashboard all show these.

/** The most text that a place shows. The rest is counted. */
const MOST_CHARACTERS = 4_000;
/** The characters of unchanged text on each side of a mark. */
const CONTEXT = 80;
/** Past so many edits a text or a list counts as rewritten, which bounds the work. */
const MOST_EDITS = 500;

export interface Differing {
  path: string[];
  before: unknown;
  after: unknown;
}

/** The innermost values that differ. An item has its position in the new list, or in the old one if it was removed. */
export function differing(before: unknown, after: unknown, path: string[] = []): Differing[] {
  if (isObject(before) && isObject(after)) {
    const [old, now] = [new Map(Object.entries(before)), new Map(Object.entries(after))];
    const keys = [...new Set([...now.keys(), ...old.keys()])];
    return keys.flatMap((key) => differing(old.get(key), now.get(key), [...path, key]));
  }
  if (Array.isArray(before) && Array.isArray(after)) return differingItems(before, after, path);
  return canonicalJson({ value: before }) === canonicalJson({ value: after }) ? [] : [{ path, before, after }];
}

function differingItems(before: unknown[], after: unknown[], path: string[]): Differing[] {
  const found: Differing[][] = [];
  let [i, j] = [0, 0];
  for (const { same, removed, added } of runsOf(before.map(canonicalJson), after.map(canonicalJson))) {
    [i, j] = [i + same.length, j + same.length];
    for (let n = 0; n < Math.max(removed.length, added.length); n++) {
      const [old, now] = [n < removed.length ? before[i + n] : undefined, n < added.length ? after[j + n] : undefined];
      found.push(differing(old, now, [...path, String(n < added.length ? j + n : i + n)]));
    }
    [i, j] = [i + removed.length, j + added.length];
  }
  return found.flat();
}

/** What two lists share, and then what stands in its place in each. */
export interface Run {
  same: string[];
  removed: string[];
  added: string[];
}

function runsOf(before: string[], after: string[]): Run[] {
  const changes = diffArrays(before, after, { maxEditLength: MOST_EDITS });
  if (!changes) return [{ same: [], removed: before, added: after }];
  const runs: Run[] = [{ same: [], removed: [], added: [] }];
  for (const { value, added, removed } of changes) {
    if (added || removed) (runs.at(-1) as Run)[added ? "added" : "removed"] = value;
    else runs.push({ same: value, removed: [], added: [] });
  }
  return runs;
}

export function wordRunsOf({ before, after }: Differing): Run[] {
  // Quotes tell the text "1" from the number, and an empty text from none.
  const isText = [before, after].every((value) => value === undefined || (typeof value === "string" && value !== ""));
  const wordsOf = (value: unknown): string[] =>
    (value === undefined ? "" : isText ? String(value) : JSON.stringify(value, null, 1)).match(/\s+|\S+/g) ?? [];
  return runsOf(wordsOf(before), wordsOf(after));
}

/** A place as it is shown: its marks, with a little of the text around each. */
export function placeOf(tool: string | undefined, path: string[], runs: Run[], most = MOST_CHARACTERS): Place {
  const all = runs.flatMap((run, i): Place["words"] => [
    { text: shortened(run.same.join(""), hasMark(runs[i - 1]), hasMark(run)) },
    { text: run.removed.join(""), mark: "removed" },
    { text: run.added.join(""), mark: "added" },
  ]);
  const words: Place["words"] = [];
  let [room, omitted] = [most, 0];
  for (const { text, mark } of all.filter((each) => each.text)) {
    // No one mark takes more than half, so that a long one hides no other.
    const shown = text.slice(0, Math.min(room, most / 2));
    room -= shown.length;
    if (mark) omitted += text.length - shown.length;
    if (shown) words.push({ text: shown === text ? text : `${shown}…`, mark });
  }
  return { tool, path, words, omitted: omitted || undefined };
}

function hasMark(run: Run | undefined): boolean {
  return run !== undefined && run.removed.length + run.added.length > 0;
}

function shortened(text: string, followsMark: boolean, precedesMark: boolean): string {
  const [head, tail] = [followsMark ? CONTEXT : 0, precedesMark ? CONTEXT : 0];
  return text.length <= 2 * CONTEXT ? text : `${text.slice(0, head)}…${text.slice(text.length - tail)}`;
}

/** `tool` is absent for the server's instructions. */
export function placesOf(tool: string | undefined, before: unknown, after: unknown, most?: number): Place[] {
  return differing(before, after).map((each) => placeOf(tool, each.path, wordRunsOf(each), most));
}
