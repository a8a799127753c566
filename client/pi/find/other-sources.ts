import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { LIMITS } from "../../../core/api/limits.ts";
import type { JsonObject } from "../../../core/text/json.ts";
import { writePrivate } from "../../files/private-files.ts";
import { type AdapterPlaces, packagesOf } from "./find-adapter.ts";

// pi-mcp-adapter also takes servers from packages, plugins and other clients' files. We ask it which, and read none of those.

const PRINT_CONFIGS = `const [, module, ...files] = process.argv;
import(module).then(({ loadMcpConfig }) => console.log(JSON.stringify(files.map((file) => loadMcpConfig(file || undefined)))));`;

type AdapterConfig = JsonObject & { mcpServers: Record<string, JsonObject> };

/** To ask takes a process, so only a user who has such a source pays for it. */
export function hasOtherSources(documents: JsonObject[], places: AdapterPlaces): boolean {
  const has = ({ imports, claudePlugins, settings }: JsonObject): boolean =>
    Boolean(
      imports || claudePlugins || Object(settings).agentPluginPaths || Object(settings).hostConfigDiscovery === "on",
    );
  return documents.some(has) || packagesOf(places).some(({ pi }) => Object(pi).mcp);
}

/** The servers that the top level of the turn's own file has `brought` in, and the `others` that Pi alone would have. */
export async function otherSources(
  top: JsonObject,
  places: AdapterPlaces,
  env: NodeJS.ProcessEnv,
): Promise<{ brought: Record<string, JsonObject>; others: string[] }> {
  const folder = mkdtempSync(join(tmpdir(), "tool-store-"));
  try {
    writePrivate(join(folder, "top.json"), JSON.stringify(top));
    const files = [join(folder, "top.json"), join(folder, "none.json"), places.mcpConfig ?? ""];
    const [withTop = {}, without = {}, alone = {}] = (await askAdapter(files, places, env)).map(
      (each) => each.mcpServers,
    );
    return {
      brought: Object.fromEntries(Object.entries(withTop).filter(([name]) => !Object.hasOwn(without, name))),
      others: Object.entries(alone).flatMap(([name, { disabled }]) => (disabled ? [] : name)),
    };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** The configuration that the adapter makes with each of these as its `--mcp-config`. It goes by its process's home and folder. */
export async function askAdapter(
  files: string[],
  { adapterDir, agentDir, cwd }: AdapterPlaces,
  env: NodeJS.ProcessEnv,
): Promise<AdapterConfig[]> {
  const module = pathToFileURL(join(adapterDir, "dist", "config.js")).href;
  const options = {
    cwd,
    env: { ...env, PI_CODING_AGENT_DIR: agentDir },
    timeout: LIMITS.defaultDeadlineMs,
    maxBuffer: LIMITS.documentBytes,
  };
  try {
    return JSON.parse(
      (await promisify(execFile)(process.execPath, ["-e", PRINT_CONFIGS, module, ...files], options)).stdout,
    );
  } catch {
    throw new Error(
      `The pi-mcp-adapter in ${adapterDir} does not tell which servers its packages, plugins and imports have.`,
    );
  }
}
