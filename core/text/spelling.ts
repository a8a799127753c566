import { closest, distance } from "fastest-levenshtein";

/** The known name that a wrong one was most likely meant to be. */
export function nearest(wrong: string, known: string[]): string {
  const given = wrong.slice(0, 100).toLowerCase();
  const related = known.filter((name) => given.includes(name.toLowerCase()) || name.toLowerCase().includes(given));
  return closest(wrong.slice(0, 100), related.length > 0 ? related : known);
}

export function isAtMostOneLetterOff(text: string, word: string): boolean {
  return distance(text.slice(0, word.length + 2), word) <= 1;
}
