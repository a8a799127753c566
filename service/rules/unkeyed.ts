import type { ParsedServer } from "../../core/api/requests.ts";
import { isCredentialHeader } from "../../core/listing/secrets.ts";
import { shortHash } from "../../core/text/hash.ts";
import { memoize } from "../../core/text/memoize.ts";

// What a server's key leaves out may still decide its tools: its credentials, and what a command inherits. A listing
// remembers those that it was made with, and is checked beside the turn when one differs. They are stored as one text, in
// which each has three characters of its name's hash and three of its value's.

const PART = 3;

interface Made {
  /** Absent from a listing that version 0.1.0 stored. */
  unkeyed?: string;
  /** The names that have changed once with no effect on the listing, and have not been seen to stand still since. */
  rotating?: string;
}

const partOf = (text: string): string => shortHash(text).slice(0, PART);
const partOfName = memoize(partOf);

export function unkeyedOf({ headers, unkeyed }: ParsedServer): string {
  const entries = unkeyed ? Object.entries(unkeyed).map(([name, value]) => partOfName(name) + partOf(value)) : [];
  for (const given in headers) {
    const [name, value] = [given.toLowerCase(), headers[given] as string];
    if (isCredentialHeader(name, value)) entries.push(partOfName(name) + partOf(value));
  }
  return entries.length < 2 ? (entries[0] ?? "") : entries.sort().join("");
}

export function hasSameNames({ unkeyed }: Made, now: string): boolean {
  return unkeyed === undefined || unkeyed === now || namesIn(unkeyed).join() === namesIn(now).join();
}

export function needsCheck({ unkeyed = "", rotating = "" }: Made, now: string): boolean {
  if (unkeyed === now) return false;
  const excused = piecesOf(rotating, PART);
  return differingNames(unkeyed, now).some((name) => !excused.includes(name));
}

/** After a check that has found the same listing. A token that is new on every turn then needs no further one. */
export function afterCheck<Listed extends Made>(listed: Listed, now: string): Listed {
  if (listed.unkeyed === now) return listed;
  const [before, after] = [namesIn(listed.unkeyed ?? ""), namesIn(now)];
  const replaced = differingNames(listed.unkeyed ?? "", now).filter((name) =>
    [before, after].every((names) => names.includes(name)),
  );
  return { ...listed, unkeyed: now, rotating: replaced.join("") || undefined };
}

/** A value that has come a second time is not new on every turn, so its next change is checked. */
export function afterReuse<Listed extends Made>(listed: Listed, now: string): Listed {
  if (!listed.rotating) return listed;
  const differing = differingNames(listed.unkeyed ?? "", now);
  const rotating = piecesOf(listed.rotating, PART).filter((name) => differing.includes(name));
  return rotating.join("") === listed.rotating ? listed : { ...listed, rotating: rotating.join("") || undefined };
}

function differingNames(before: string, now: string): string[] {
  const [old, latest] = [new Set(piecesOf(before, 2 * PART)), new Set(piecesOf(now, 2 * PART))];
  const names = new Set<string>();
  for (const entry of old) if (!latest.delete(entry)) names.add(entry.slice(0, PART));
  for (const entry of latest) names.add(entry.slice(0, PART));
  return [...names];
}

function namesIn(unkeyed: string): string[] {
  return piecesOf(unkeyed, 2 * PART).map((entry) => entry.slice(0, PART));
}

function piecesOf(text: string, length: number): string[] {
  const pieces: string[] = [];
  for (let at = 0; at < text.length; at += length) pieces.push(text.slice(at, at + length));
  return pieces;
}
