import { readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { isObject, type JsonObject } from "../../service/core/json.ts";

const NAME = "pi-mcp-adapter";

/** Only where Pi would load it from: its flag makes a Pi without it exit. */
export function findAdapter(agentDir: string, cwd: string): string | undefined {
  const places = [join(cwd, ".pi"), agentDir].flatMap((base) => {
    const settings = readJson(join(base, "settings.json"));
    const listed = [settings?.packages, settings?.extensions]
      .flat()
      .map((item) => (isObject(item) ? item.source : item));
    const paths = listed.filter((item) => typeof item === "string").map((path) => resolve(base, path));
    return [join(base, "npm", "node_modules", NAME), join(base, "extensions", NAME), ...paths];
  });
  return adapterAmong(places);
}

/** The package's folder, from the first path that is it or a file in it. */
export function adapterAmong(paths: string[]): string | undefined {
  return paths
    .flatMap((path) => [path, dirname(path)])
    .find((folder) => readJson(join(folder, "package.json"))?.name === NAME);
}

export function metadataCacheModule(adapterDir: string): string {
  const { exports } = readJson(join(adapterDir, "package.json")) ?? {};
  const target = isObject(exports) ? exports["./metadata-cache"] : undefined;
  const path = isObject(target) ? (target.import ?? target.default) : target;
  if (typeof path !== "string") throw new Error(`This version of ${NAME} does not export "./metadata-cache".`);
  return join(adapterDir, path);
}

function readJson(file: string): JsonObject | undefined {
  try {
    const found: unknown = JSON.parse(readFileSync(file, "utf8").replace(/^\uFEFF/, ""));
    return isObject(found) ? found : undefined;
  } catch {
    return undefined;
  }
}
