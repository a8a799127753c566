import type { Listing } from "../../core/api/replies.ts";
import type { ServerChange, ServerTool } from "../../core/api/server-history.ts";
import { isObject } from "../../core/text/json.ts";
import { msOf, type Stamp } from "../rules/marks.ts";
import { bytesOf, type Edit, type Edits, placesIn } from "./edits.ts";

// A server's changes over time. `Change` is a stored format.

/** The most changes kept for one server name. */
const MOST_CHANGES = 20;
export const MOST_BYTES = 64 * 1024;
/** An edit may be undone and made again. From so many in a row, its words are taken to differ on every listing. */
const RESTLESS_FROM = 4;
const BYTES_A_TOKEN = 4;

export interface Change extends Edits {
  at: Stamp;
  /** A hash of where the server was listed. */
  address?: string;
}

/**
 * The history with what is news in `found`, or nothing if none is. `since` and `until` are when the two listings were
 * begun. An edit that was recorded after the first is this same edit, met by another session, unless it was undone before
 * the second.
 */
export function withChange(
  changes: Change[],
  found: Change,
  { since, until }: { since: Stamp; until: Stamp },
): Change[] | undefined {
  const [known, overwritten] = [new Set<string>(), new Set<string>()];
  for (const { at, edits } of changes.filter(({ at }) => at > since)) {
    for (const edit of edits) if (!overwritten.has(fieldOf(edit))) known.add(edit.id);
    if (at < until) for (const edit of edits) overwritten.add(fieldOf(edit));
  }
  const earlier = changes.flatMap(({ at, edits }) => edits.map((edit) => ({ at, edit })));
  const folded = new Set<Edit>();
  const counted = (edit: Edit): Edit => {
    const alike = earlier.filter((other) => edit.shape && other.edit.shape === edit.shape);
    const [last] = alike;
    if (!last || (last.at <= since && !isRestless(last.edit))) return edit;
    const next = { ...edit, times: (last.edit.times ?? 1) + 1 };
    const run = alike.slice(0, isRestless(last.edit) ? 1 : RESTLESS_FROM - 1);
    if (isRestless(next)) for (const other of run) folded.add(other.edit);
    return next;
  };
  const edits = found.edits.filter(({ id }) => !known.has(id)).map(counted);
  if (edits.length === 0) return undefined;
  const older = changes.map((change) => ({ ...change, edits: change.edits.filter((edit) => !folded.has(edit)) }));
  return withinBounds([{ ...found, edits }, ...older.filter((change) => change.edits.length > 0)]);
}

export function isRestless({ times = 1 }: Edit): boolean {
  return times >= RESTLESS_FROM;
}

/** What goes first is of the fields that have changed most often, so that a busy one pushes out no other's edit. */
function withinBounds(changes: Change[]): Change[] {
  const isTooLarge = bytesOf(changes) > MOST_BYTES;
  if (changes.length === 1 || (!isTooLarge && changes.length <= MOST_CHANGES)) return changes;
  const counts = new Map<string, number>();
  const groupOf = (edit: Edit): string => (edit.kind === "changed" ? fieldOf(edit) : edit.kind);
  for (const { edits } of changes)
    for (const group of new Set(edits.map(groupOf))) counts.set(group, (counts.get(group) ?? 0) + 1);
  const crowding = ({ edits }: Change): number => Math.min(...edits.map((edit) => counts.get(groupOf(edit)) ?? 0));
  const [goes] = changes
    .slice(1)
    .sort((a, b) => crowding(b) - crowding(a) || (isTooLarge ? bytesOf(b) - bytesOf(a) : 0) || a.at - b.at);
  return withinBounds(changes.filter((change) => change !== goes));
}

function fieldOf({ tool, field }: Edit): string {
  return JSON.stringify([tool, field]);
}

/** A change as the API gives it. */
export function shownChange(
  { at, edits, omitted, omittedPlaces, address }: Change,
  latestAddress = address,
): ServerChange {
  const of = (kind: Edit["kind"]): Edit[] => edits.filter((edit) => edit.kind === kind);
  const toolsOf = (kind: Edit["kind"]): string[] => [...new Set(of(kind).map(({ tool = "" }) => tool))];
  const changed = toolsOf("changed").map((name) => {
    const own = of("changed").filter(({ tool }) => tool === name);
    const version = (which: "before" | "after"): Record<string, unknown> =>
      Object.fromEntries(own.flatMap((edit) => (edit[which] === undefined ? [] : [[edit.field, edit[which]]])));
    const [fields, cut] = [own.map(({ field = "" }) => field), own.some((edit) => edit.cut) || undefined];
    return { name, fields, before: version("before"), after: version("after"), cut };
  });
  const [instructions] = of("instructions").map(({ before = "", after = "", cut }) => ({
    before: String(before),
    after: String(after),
    cut,
  }));
  const [added, removed] = [toolsOf("added"), toolsOf("removed")];
  const places = edits.flatMap((edit) =>
    placesIn(edit).map((place) => (isRestless(edit) ? { ...place, times: edit.times } : place)),
  );
  return {
    ...{ at: msOf(at), added, removed, changed, instructions, omitted: omitted || undefined },
    ...{ places, omittedPlaces: omittedPlaces || undefined },
    elsewhere: (address !== undefined && address !== latestAddress) || undefined,
  };
}

/** Largest first. A model's prompt has a tool's name, description and input schema. */
export function toolsBySize({ tools }: Listing): ServerTool[] {
  return tools
    .map(({ name, description, inputSchema }) => ({
      name,
      description: textOf(description),
      parameters: parametersOf(Object(inputSchema)),
      tokens: Math.ceil(bytesOf({ name, description, inputSchema }) / BYTES_A_TOKEN),
    }))
    .sort((a, b) => b.tokens - a.tokens);
}

function parametersOf({ properties, required }: Record<string, unknown>): ServerTool["parameters"] {
  const needed = new Set(Array.isArray(required) ? required : []);
  return Object.entries(isObject(properties) ? properties : {}).map(([name, schema]) => ({
    name,
    type: [Object(schema).type].flat().filter(textOf).join(" | "),
    required: needed.has(name),
    description: textOf(Object(schema).description),
  }));
}

function textOf(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}
