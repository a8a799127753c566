import { readFileSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import { fits, stringsIn } from "../../config/globs.ts";

const NAME = "pi-mcp-adapter";
const ENTRY = "index.ts";

export interface PiPlaces {
  agentDir: string;
  cwd: string;
  home: string;
  trustProject: boolean | undefined;
}

/** `mcpConfig` is the file that the user gives the adapter in place of the agent directory's. */
export type AdapterPlaces = PiPlaces & { adapterDir: string; mcpConfig?: string | undefined };

interface Where {
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  agentDir?: string;
  adapter?: string;
  builtin?: boolean;
  trustProject?: boolean;
}

interface FoundPi {
  places: PiPlaces;
  /** The folder of the adapter that Pi will load, if it will load one. */
  adapterDir: string | undefined;
}

export function findPi(options: Where): FoundPi {
  const { env = process.env, trustProject } = options;
  const [cwd, home] = [resolve(options.cwd ?? "."), env.HOME ?? homedir()];
  const agentDir = pathFrom(".", options.agentDir ?? (env.PI_CODING_AGENT_DIR || "~/.pi/agent"), home);
  const places = { agentDir, cwd, home, trustProject };
  if (options.adapter === undefined) return { places, adapterDir: options.builtin ? undefined : findAdapter(places) };
  if (options.builtin) throw new TypeError("Choose the adapter or built-in MCP, not both.");
  const adapterDir = adapterAmong([resolve(options.adapter)]);
  if (!adapterDir) throw new TypeError(`${options.adapter} is not the folder of a pi-mcp-adapter package.`);
  return { places, adapterDir };
}

/** Only where Pi would load it from: its flag makes a Pi without it exit, and its code runs in this process. */
export function findAdapter(places: PiPlaces): string | undefined {
  const { agentDir, cwd, home } = places;
  const inProject = adapterUnder(join(cwd, ".pi"), home);
  // A project's entry for the package replaces the user's, also where it switches the adapter off.
  const found = inProject && isTrusted(places) ? inProject : adapterUnder(agentDir, home);
  return found?.isOn ? found.folder : undefined;
}

/** Whether Pi's settings leave its built-in MCP on. A trusted project has the last word. */
export function hasBuiltinMcp(places: PiPlaces): boolean {
  const verdictIn = (base: string): boolean | undefined =>
    verdictOn(["builtin:mcp"], stringsIn(readJson(join(base, "settings.json"))?.extensions));
  const inProject = verdictIn(join(places.cwd, ".pi"));
  return (inProject !== undefined && isTrusted(places) ? inProject : verdictIn(places.agentDir)) ?? true;
}

function adapterUnder(base: string, home: string): { folder: string; isOn: boolean } | undefined {
  const { packages, extensions } = readJson(join(base, "settings.json")) ?? {};
  for (const item of Array.isArray(packages) ? packages : []) {
    const { source, extensions: filter } = isObject(item) ? item : { source: item, extensions: undefined };
    const folder = typeof source === "string" && adapterAmong(placesOf(source, base, home));
    if (!folder) continue;
    const patterns = stringsIn(filter);
    const chosen = patterns.filter((pattern) => !/^[-+!]/.test(pattern));
    const isChosen =
      !Array.isArray(filter) ||
      (patterns.length > 0 && (chosen.length === 0 || chosen.some((pattern) => matches([ENTRY], pattern))));
    return { folder, isOn: verdictOn([ENTRY, join(folder, ENTRY)], patterns) ?? isChosen };
  }
  const paths = stringsIn(extensions);
  const folder = adapterAmong([join(base, "extensions", NAME), ...paths.map((path) => pathFrom(base, path, home))]);
  if (!folder) return undefined;
  const file = join(folder, ENTRY);
  return { folder, isOn: verdictOn([file, relative(base, file), ENTRY], paths) ?? true };
}

/** The manifests of the packages that the user and the project have installed. */
export function packagesOf({ agentDir, cwd, home }: PiPlaces): JsonObject[] {
  const foldersUnder = (base: string): string[] => {
    const items = [readJson(join(base, "settings.json"))?.packages].flat();
    return stringsIn(items.map((item) => (isObject(item) ? item.source : item))).flatMap((source) =>
      placesOf(source, base, home),
    );
  };
  return [agentDir, join(cwd, ".pi")]
    .flatMap(foldersUnder)
    .map((folder) => readJson(join(folder, "package.json")))
    .filter(isObject);
}

function placesOf(source: string, base: string, home: string): string[] {
  const npmName = /^npm:(@?[^@]+)/.exec(source)?.[1];
  return npmName
    ? [join(base, "npm", "node_modules", npmName)]
    : [pathFrom(base, source, home), join(base, "git", checkoutOf(source))];
}

/** What Pi's `-path`, `+path` and `!glob` say of a resource with these names, in that order of strength. */
function verdictOn(names: string[], patterns: string[]): boolean | undefined {
  const has = (sign: string): boolean =>
    patterns.some((pattern) => pattern.startsWith(sign) && matches(names, pattern.slice(1)));
  if (has("-")) return false;
  return has("+") || (has("!") ? false : undefined);
}

function matches(names: string[], pattern: string): boolean {
  return names.some((name) => fits(name, pattern.replace(/^(\.|\*\*)\//, ""), "*?"));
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
export function isTrusted({ agentDir, cwd, trustProject }: PiPlaces): boolean {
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

export function readJson(file: string): JsonObject | undefined {
  try {
    const found: unknown = JSON.parse(readFileSync(file, "utf8").replace(/^\uFEFF/, ""));
    return isObject(found) ? found : undefined;
  } catch {
    return undefined;
  }
}
