/** Control characters, line separators, and all that is drawn as nothing: marks that reorder text, tags, joiners. */
export const HIDDEN = /([\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/gu;

/** A server's or a caller's text, with each hidden character written as JSON would escape it. */
export function visible(text: string): string {
  return text.replace(HIDDEN, (found) =>
    found.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );
}

/** Indented JSON in which nothing is hidden. It parses to the same value. */
export function visibleJson(value: unknown): string {
  return JSON.stringify(value, null, 2).split("\n").map(visible).join("\n");
}
