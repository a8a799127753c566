import type { Place, ServerChange } from "../../core/api/server-history.ts";
import { visible } from "../../core/text/visible.ts";

type Shown = Pick<ServerChange, "added" | "removed" | "places" | "omitted" | "omittedPlaces">;

/** One line for each tool that came or went, and two for each place that differs. */
export function describeChange({ added, removed, places, omitted, omittedPlaces }: Shown): string[] {
  return [
    ...added.map((name) => `  added ${name}`),
    ...removed.map((name) => `  removed ${name}`),
    ...places.flatMap(describePlace),
    ...(omitted || omittedPlaces ? [`  left out: ${omitted ?? 0} tools or fields, ${omittedPlaces ?? 0} places`] : []),
  ].map(visible);
}

/** In the notation of `git diff --word-diff`. Where the server's text has those signs itself, they are escaped. */
function describePlace({ tool, path, words, omitted, times }: Place): string[] {
  const marked = words.map(({ text, mark }) => {
    const plain = text.replace(/(?<=\[)-|(?<=-)\]|(?<=\{)\+|(?<=\+)\}/g, "\\$&");
    return mark === "removed" ? `[-${plain}-]` : mark === "added" ? `{+${plain}+}` : plain;
  });
  const notes = [times && `on every listing, ${times} times`, omitted && `${omitted} characters left out`];
  const note = notes.filter(Boolean).map((each) => ` (${each})`);
  return [
    `  changed ${tool === undefined ? "" : `${tool}: `}${path.join(".")}${note.join("")}`,
    `    ${marked.join("")}`,
  ];
}
