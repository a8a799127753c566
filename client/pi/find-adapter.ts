import { readFileSync, realpathSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { isObject, type JsonObject } from "../../service/core/json.ts";

const NAME = "pi-mcp-adapter";

export interface PiPlaces {
  agentDir: string;
  cwd: string;
  home: string;
  trustProject: boolean | undefined;
}

/** Only where Pi would load it from: its flag makes a Pi without it exit, and its code runs in this process. */
export function findAdapter(places: PiPlaces): string | undefined {
  const { agentDir, cwd, home } = places;
  const under = (base: string): string | undefined => {
    const settings = readJson(join(base, "settings.json"));
    const sources = [settings?.packages, settings?.extensions]
      .flat()
      .map((item) => (isObject(item) ? item.source : item))
      .filter((item) => typeof item === "string");
    return adapterAmong([
      join(base, "npm", "node_modules", NAME),
      join(base, "extensions", NAME),
      ...sources.flatMap((source) => [pathFrom(base, source, home), join(base, "git", checkoutOf(source))]),
    ]);
  };
  const inProject = under(join(cwd, ".pi"));
  return inProject && isTrusted(places) ? inProject : under(agentDir);
}

export function pathFrom(base: string, path: string, home: string): string {
  return resolve(
    base,
    path.replace(/^~(?=$|\/)/, () => home),
  );
}

/** `host/owner/name`, where Pi keeps a package from git. */
function checkoutOf(source: string): string {
  const place = source.replace(/^git:(?!\/\/)/, "").replace(/^(\w+:\/\/)?(\w+@)?/, "");
  return place.replace(/(\.git)?([@#].*)?$/, "").replace(":", "/");
}

/** The nearest saved decision counts, and else Pi's default. */
function isTrusted({ agentDir, cwd, trustProject }: PiPlaces): boolean {
  if (trustProject !== undefined) return trustProject;
  const saved = readJson(join(agentDir, "trust.json")) ?? {};
  for (let folder = realpathSync(cwd); ; folder = dirname(folder)) {
    if (typeof saved[folder] === "boolean") return saved[folder] === true;
    if (folder === dirname(folder)) return readJson(join(agentDir, "settings.json"))?.defaultProjectTrust === "always";
  }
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

export function readJson(file: string): JsonObject | undefined {
  try {
    const found: unknown = JSON.parse(readFileSync(file, "utf8").replace(/^\uFEFF/, ""));
    return isObject(found) ? found : undefined;
  } catch {
    return undefined;
  }
}
