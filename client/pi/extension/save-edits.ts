import { existsSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { canonicalJson, isObject, type JsonObject, mergedDeeply } from "../../../core/text/json.ts";
import { readPrivateJson, replaceFile } from "../../files/private-files.ts";
import type { Seed } from "../protocol.ts";
import { say } from "./file-link.ts";
import type { ExtensionApi } from "./pi-types.ts";

type Parse = (text: string) => unknown;

/** Merges edits into one of the user's files, and leaves its other fields as they are. */
export function saveEdits(file: string, edits: JsonObject, parse: Parse = JSON.parse): void {
  const before = Object(existsSync(file) ? parse(readFileSync(file, "utf8").replace(/^\uFEFF/, "")) : {});
  const { mcpServers, ...others } = edits;
  const key = !before.mcpServers && before["mcp-servers"] ? "mcp-servers" : "mcpServers";
  replaceFile(file, `${JSON.stringify(mergedDeeply(before, { ...others, [key]: mcpServers ?? {} }), null, 2)}\n`);
}

/** The adapter saves a new server or a setting in the turn's copy of the configuration, which is removed afterwards. */
export function keepAdapterEdits(
  api: ExtensionApi,
  { adapter, servers }: Seed,
  agentDir: string,
  parser: () => Promise<Parse>,
): void {
  const read = (): unknown => readPrivateJson(adapter?.configFile ?? "");
  let known = read();
  const save = async (): Promise<undefined> => {
    const now = read();
    const { mcpServers, ...others } = Object(now && editsBetween(known, now));
    known = now ?? known;
    const users = resolve(agentDir, "mcp.json");
    const files: [string | undefined, JsonObject][] = Object.entries(mcpServers ?? {}).map(([name, fields]) => [
      (servers.find((server) => server.name === name) ?? { savedIn: users }).savedIn,
      { mcpServers: { [name]: fields } },
    ]);
    if (Object.keys(others).length > 0) files.push([users, others]);
    for (const [file, edits] of files) {
      try {
        if (file) saveEdits(file, edits, await parser());
      } catch (error) {
        say(`A change of the MCP configuration could not be saved in ${file}: ${(error as Error).message}`);
      }
    }
    return undefined;
  };
  api.on("tool_result", save);
  api.on("input", save);
  api.on("session_shutdown", save);
}

/** The parts of `after` that differ, or nothing. */
function editsBetween(before: unknown, after: unknown): unknown {
  if (!isObject(before) || !isObject(after))
    return canonicalJson([before]) === canonicalJson([after]) ? undefined : after;
  const edits = Object.entries(after).map(([key, value]) => [key, editsBetween(before[key], value)]);
  const some = edits.filter(([, edit]) => edit !== undefined);
  return some.length > 0 ? Object.fromEntries(some) : undefined;
}
