import { compareTools } from "./compare-tools.ts";
import { shortHash } from "./hash.ts";
import { canonicalJson } from "./json.ts";
import { msOf, type Stamp } from "./marks.ts";
import type { Listing, Tool } from "./schemas/replies.ts";
import type { ServerChange, ServerTool } from "./schemas/server-history.ts";

// What changed in a server's tools. `Edit` and `Change` are a stored format.

export const HISTORY = {
  /** Of one tenant. */
  names: 100,
  /** Of one tenant: the pairs of a scope and a server key whose last listing is remembered. */
  lineages: 1_000,
  /** Of one name. */
  changes: 20,
  bytes: 64 * 1024,
  changeBytes: 32 * 1024,
  valueLength: 4_000,
  keptMs: 30 * 86_400_000,
} as const;

/** How much of a long value is kept ahead of its first difference. */
const LEAD_LENGTH = 200;
const BYTES_A_TOKEN = 4;

/** One tool that came or went, one field of a tool, or the instructions. */
interface Edit {
  /** The same wherever this edit is met, whatever stood there before. */
  id: string;
  kind: "added" | "removed" | "changed" | "instructions";
  tool?: string;
  field?: string;
  before?: unknown;
  after?: unknown;
  cut?: true;
}

export interface Edits {
  edits: Edit[];
  /** How many more there were than fit. */
  omitted: number;
}

export interface Change extends Edits {
  at: Stamp;
}

export function editsBetween(before: Listing, after: Listing): Edits {
  const comparable = comparableBetween(before, after);
  const { added, removed, changed } = compareTools(before.tools.map(comparable), after.tools.map(comparable));
  const found: Omit<Edit, "id">[] = [
    ...added.map((tool) => ({ kind: "added" as const, tool })),
    ...removed.map((tool) => ({ kind: "removed" as const, tool })),
    ...changed.flatMap(({ name: tool, fields, ...sides }) =>
      fields.map((field) => {
        const [old, now] = [sides.before, sides.after].map((side) => new Map(Object.entries(side)).get(field));
        return { kind: "changed" as const, tool, field, before: old, after: now };
      }),
    ),
  ];
  if ((before.instructions ?? "") !== (after.instructions ?? ""))
    found.unshift({ kind: "instructions", before: before.instructions, after: after.instructions });

  const edits: Edit[] = [];
  let room = HISTORY.changeBytes;
  for (const each of found) {
    const id = shortHash(each.kind, each.tool, each.field, canonicalJson(each.after)).slice(0, 12);
    const edit = { id, ...each, ...shortened(each.before, each.after) };
    const bytes = bytesOf(edit);
    if (bytes > room) continue;
    room -= bytes;
    edits.push(edit);
  }
  return { edits, omitted: found.length - edits.length };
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
  if (Math.max(old.length, now.length) <= HISTORY.valueLength) return {};
  let same = 0;
  while (same < old.length && old[same] === now[same]) same++;
  const start = Math.max(0, same - LEAD_LENGTH);
  const end = start + HISTORY.valueLength;
  const part = (text: string): string =>
    `${start > 0 ? "…" : ""}${text.slice(start, end)}${text.length > end ? "…" : ""}`;
  return {
    before: before === undefined ? before : part(old),
    after: after === undefined ? after : part(now),
    cut: true,
  };
}

/**
 * The history with what is news in `found`, or nothing if none is. `since` and `until` are when the two listings were
 * begun. An edit that was recorded after the first is this same edit, met by another session, unless it was undone before
 * the second.
 */
export function withChange(
  changes: Change[],
  found: Edits,
  { since, until, now }: { since: Stamp; until: Stamp; now: Stamp },
): Change[] | undefined {
  const [known, overwritten] = [new Set<string>(), new Set<string>()];
  for (const { at, edits } of changes.filter(({ at }) => at > since)) {
    for (const edit of edits) if (!overwritten.has(placeOf(edit))) known.add(edit.id);
    if (at < until) for (const edit of edits) overwritten.add(placeOf(edit));
  }
  const edits = found.edits.filter(({ id }) => !known.has(id));
  if (edits.length === 0) return undefined;
  const next = [{ at: now, edits, omitted: found.omitted }, ...changes].slice(0, HISTORY.changes);
  while (bytesOf(next) > HISTORY.bytes) next.pop();
  return next;
}

function placeOf({ tool, field }: Edit): string {
  return JSON.stringify([tool, field]);
}

/** A change as the API gives it. */
export function shownChange({ at, edits, omitted }: Change): ServerChange {
  const of = (kind: Edit["kind"]): Edit[] => edits.filter((edit) => edit.kind === kind);
  const toolsOf = (kind: Edit["kind"]): string[] => [...new Set(of(kind).map(({ tool = "" }) => tool))];
  const changed = toolsOf("changed").map((name) => {
    const own = of("changed").filter(({ tool }) => tool === name);
    const side = (which: "before" | "after"): Record<string, unknown> =>
      Object.fromEntries(own.flatMap((edit) => (edit[which] === undefined ? [] : [[edit.field, edit[which]]])));
    const [fields, cut] = [own.map(({ field = "" }) => field), own.some((edit) => edit.cut) || undefined];
    return { name, fields, before: side("before"), after: side("after"), cut };
  });
  const [instructions] = of("instructions").map(({ before = "", after = "", cut }) => ({
    before: String(before),
    after: String(after),
    cut,
  }));
  const [added, removed] = [toolsOf("added"), toolsOf("removed")];
  return { at: msOf(at), added, removed, changed, instructions, omitted: omitted || undefined };
}

/** Largest first. A model's prompt has a tool's name, description and input schema. */
export function toolsBySize({ tools }: Listing): ServerTool[] {
  return tools
    .map(({ name, description, inputSchema }) => ({
      name,
      description: typeof description === "string" ? description : undefined,
      tokens: Math.ceil(bytesOf({ name, description, inputSchema }) / BYTES_A_TOKEN),
    }))
    .sort((a, b) => b.tokens - a.tokens);
}

function bytesOf(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value));
}
