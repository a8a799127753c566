import type { JsonObject } from "../../../core/text/json.ts";
import { strictestOf } from "../../config/plan-fields.ts";
import type { PiPlaces } from "./find-adapter.ts";
import { adapterFiles, builtinFiles, type PiFile } from "./other-files.ts";
import { askAdapter, hasOtherSources } from "./other-sources.ts";

/** The files that Pi reads by itself, the last of them the strongest. */
export async function ownFiles(
  places: PiPlaces,
  adapterDir: string | undefined,
  mcpConfig: string | undefined,
): Promise<PiFile[]> {
  const { below, above } = await (adapterDir
    ? adapterFiles({ ...places, adapterDir, mcpConfig }, process.env)
    : builtinFiles(places));
  return [...below, ...above];
}

/** The servers that Pi alone would have, as one `mcp.json`. A file cannot loosen the policy of another. */
export async function ownConfig(
  files: PiFile[],
  places: PiPlaces,
  adapterDir: string | undefined,
  mcpConfig: string | undefined,
): Promise<JsonObject> {
  const documents = files.map(({ document }) => document);
  const { mcpServers: _, "mcp-servers": __, ...top } = Object.assign({}, ...documents);
  // For built-in MCP, a project's entry with no address only tunes the user's, which `other-files.ts` carries over.
  const entries = files
    .flatMap(({ servers }) => Object.entries(servers))
    .filter(([, { url, command }]) => adapterDir || url || command);
  let merged = { ...top, mcpServers: Object.fromEntries(entries) };
  // The adapter merges two entries of one name field by field, under rules of its own.
  if (
    adapterDir &&
    (entries.length > Object.keys(merged.mcpServers).length || hasOtherSources(documents, { ...places, adapterDir }))
  )
    [merged] = await askAdapter([mcpConfig ?? ""], { ...places, adapterDir }, process.env);
  const withPolicy = ([name, entry]: [string, unknown]): [string, JsonObject] => [
    name,
    { ...Object(entry), toolStore: strictestOf(files.map(({ servers }) => servers[name]?.toolStore)) },
  ];
  return {
    ...merged,
    toolStore: strictestOf(documents.map(({ toolStore }) => toolStore)),
    mcpServers: Object.fromEntries(Object.entries(merged.mcpServers).map(withPolicy)),
  };
}
