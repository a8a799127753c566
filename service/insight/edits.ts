import type { Listing, Tool } from "../../core/api/replies.ts";
import type { Place } from "../../core/api/server-history.ts";
import { compareTools } from "../../core/listing/compare-tools.ts";
import { differing, placeOf, placesOf, type Run, wordRunsOf } from "../../core/listing/places.ts";
import { shortHash } from "../../core/text/hash.ts";
import { canonicalJson } from "../../core/text/json.ts";

// What differs between two listings, within a bound. `Edit` is a stored format.

export const CHANGE_BYTES = 32 * 1024;
const VALUE_LENGTH = 4_000;
/** How much of a long value is kept ahead of its first difference. */
const LEAD_LENGTH = 200;
/** With less room than this, places are only counted. */
const LEAST_BYTES = 300;

/** One tool that came or went, one field of a tool, or the instructions. */
export interface Edit {
  /** The same wherever this edit is met, whatever stood there before. */
  id: string;
  kind: "added" | "removed" | "changed" | "instructions";
  tool?: string;
  field?: string;
  before?: unknown;
  after?: unknown;
  cut?: true;
  /** Version 0.1.0 stored none, nor a `shape`. */
  places?: Place[];
  /** The same for edits of the same words, such as a time, amid the same text. */
  shape?: string;
  /** How many edits of its shape have come in a row. */
  times?: number;
}

export interface Edits {
  edits: Edit[];
  /** How many more there were than fit. */
  omitted: number;
  omittedPlaces?: number;
}

type Found = Omit<Edit, "id">;

export function editsBetween(before: Listing, after: Listing): Edits {
  const found = foundBetween(before, after);
  const kept: [Edit, Found][] = [];
  let [room, omittedPlaces] = [CHANGE_BYTES, 0];
  const fits = (value: unknown): boolean => {
    const bytes = bytesOf(value) + 1;
    if (bytes > room) return false;
    room -= bytes;
    return true;
  };
  for (const each of found) {
    const { kind, tool, field } = each;
    const edit: Edit = { id: idOf(kind, tool, field, canonicalJson(each.after)), kind, tool, field };
    if (kind === "added" || kind === "removed") {
      if (fits(edit)) kept.push([edit, each]);
      continue;
    }
    const all = differing(each.before, each.after, [field ?? kind]);
    const [places, amid]: [Place[], unknown[]] = [[], []];
    const hasRoom = room >= LEAST_BYTES && fits({ ...edit, shape: edit.id, places, cut: true });
    for (const one of all) {
      if (!hasRoom || room < LEAST_BYTES) break;
      const runs = wordRunsOf(one);
      const place = placeOf(tool, one.path, runs);
      amid.push([one.path, runs.map(shapeOf)]);
      if (fits(place)) places.push(place);
    }
    omittedPlaces += all.length - places.length;
    if (hasRoom) kept.push([{ ...edit, shape: idOf(tool, all.length, amid), places, cut: true }, each]);
  }
  // The whole values get what room the places have left.
  const edits = kept.map(([edit, { before: old, after: now }]) => {
    const values = { before: old, after: now, cut: undefined, ...shortened(old, now) };
    return edit.places && fits(values) ? { ...edit, ...values } : edit;
  });
  return { edits, omitted: found.length - edits.length, omittedPlaces };
}

export function placesIn({ places, kind, tool, field = kind, before, after }: Edit): Place[] {
  return places ?? placesOf(tool, { [field]: before }, { [field]: after });
}

export function bytesOf(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value));
}

/** With the rough size of its marks, so that a sentence that is slipped in beside a time stands out. */
function shapeOf({ same, removed, added }: Run): unknown[] {
  const sizes = [removed, added].map((words) => [words.length, Math.ceil(words.join("").length / 16)]);
  return [same.join("").replace(/\d+/g, ""), sizes];
}

function idOf(...parts: unknown[]): string {
  return shortHash(...parts).slice(0, 12);
}

function foundBetween(before: Listing, after: Listing): Found[] {
  const comparable = comparableBetween(before, after);
  const { added, removed, changed } = compareTools(before.tools.map(comparable), after.tools.map(comparable));
  const isSame = (before.instructions ?? "") === (after.instructions ?? "");
  return [
    ...(isSame ? [] : [{ kind: "instructions" as const, before: before.instructions, after: after.instructions }]),
    ...added.map((tool) => ({ kind: "added" as const, tool })),
    ...removed.map((tool) => ({ kind: "removed" as const, tool })),
    ...changed.flatMap(({ name: tool, fields, ...versions }) =>
      fields.map((field) => {
        const [old, now] = [versions.before, versions.after].map((version) =>
          new Map(Object.entries(version)).get(field),
        );
        return { kind: "changed" as const, tool, field, before: old, after: now };
      }),
    ),
  ];
}

/** Leaves out what can differ by who listed the server, though the server is as it was. */
function comparableBetween(
  { protocolVersion: one }: Listing,
  { protocolVersion: other }: Listing,
): (tool: Tool) => Tool {
  if (one === other) return (tool) => tool;
  // A listing that was read from the adapter's cache has no version, and little of each tool.
  if (!one || !other) return ({ name, description, inputSchema }) => ({ name, description, inputSchema });
  return ({ outputSchema: _, ...tool }) => tool;
}

/** Long values become the stretch of their text in which they begin to differ. */
function shortened(before: unknown, after: unknown): Pick<Edit, "before" | "after" | "cut"> {
  const textOf = (value: unknown): string => (typeof value === "string" ? value : canonicalJson(value));
  const [old, now] = [textOf(before), textOf(after)];
  if (Math.max(old.length, now.length) <= VALUE_LENGTH) return {};
  let same = 0;
  while (same < old.length && old[same] === now[same]) same++;
  const start = Math.max(0, same - LEAD_LENGTH);
  const end = start + VALUE_LENGTH;
  const part = (text: string): string =>
    `${start > 0 ? "…" : ""}${text.slice(start, end)}${text.length > end ? "…" : ""}`;
  return {
    before: before === undefined ? before : part(old),
    after: after === undefined ? after : part(now),
    cut: true,
  };
}
