import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { seeded } from "../support/random.ts";

const SERVERS = 5;
const USUAL_BYTES = 150_000;
const WORDS = "list the open records of a page by its owner and give each title with when it was last changed".split(
  " ",
);

/** The usual load: five servers' tools, 150 KB in all. A folder's JSON files, each with `tools` or `toolsPages`, replace them. */
export function catalogue(folder) {
  if (folder) {
    const files = readdirSync(folder).filter((name) => name.endsWith(".json"));
    const read = files.map((name) => JSON.parse(readFileSync(join(folder, name), "utf8")));
    return read.map((file) => (file.toolsPages ?? [file]).flatMap(({ tools }) => tools));
  }
  const random = seeded(1);
  return Array.from({ length: SERVERS }, () => toolsOf(USUAL_BYTES / SERVERS, random));
}

/** A server's tools, `times` over, under new names. */
export function enlarged(tools, times) {
  return Array.from({ length: times }, (_, i) => tools.map((tool) => ({ ...tool, name: `${tool.name}_${i}` }))).flat();
}

export function toolsOf(bytes, random = seeded(2)) {
  const text = (words) => Array.from({ length: words }, () => random.pick(WORDS)).join(" ");
  const field = (_, i) => [
    `${random.pick(WORDS)}_${i}`,
    { type: random.pick(["string", "number"]), description: text(14) },
  ];
  const tools = [];
  for (let size = 0; size < bytes; size += JSON.stringify(tools.at(-1)).length + 1) {
    const properties = Object.fromEntries(Array.from({ length: 6 + random.below(16) }, field));
    tools.push({
      name: `${random.pick(WORDS)}_${tools.length}`,
      description: text(60),
      inputSchema: { type: "object", properties, required: Object.keys(properties).slice(0, 2) },
      annotations: { readOnlyHint: random.chance(0.5) },
    });
  }
  return tools;
}
