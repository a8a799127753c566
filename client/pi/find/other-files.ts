import { readFileSync, statSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { isObject, type JsonObject } from "../../../service/core/json.ts";
import { LIMITS } from "../../../service/core/limits.ts";
import { ConfigError } from "../../config/config-error.ts";
import { fits, stringsIn } from "../../config/globs.ts";
import { parseDocument } from "../../config/parse-document.ts";
import type { Config } from "../../config/read-config.ts";
import type { ConfiguredServer } from "../../config/read-server.ts";
import { isTrusted, type PiPlaces, pathFrom } from "./find-adapter.ts";

// Pi alone merges several files, and a turn reads only its own. What the others restrict is carried over here. They can
// never loosen the turn's file, nor change where one of its servers is or what it is sent.

/** The adapter's fields that say how a server is used. */
const TUNING = [
  "directTools",
  "toolPrefix",
  "lifecycle",
  "idleTimeout",
  "requestTimeoutMs",
  "searchKeywords",
  "debug",
  "trace",
];
/** Its settings for which `false` is the stricter value. */
const SWITCHES = ["sampling", "samplingAutoApprove", "elicitation", "scriptMode", "autoAuth"];

interface PiFile {
  path: string;
  settings: JsonObject;
  servers: Record<string, JsonObject>;
}

/** The files that Pi reads before the turn's own, and those that it reads after it. */
interface Layers {
  below: PiFile[];
  above: PiFile[];
}

export interface Merged {
  config: Config;
  /** Servers that only another file has. */
  leftOut?: { name: string; path: string }[];
}

export async function withAdapterFiles(config: Config, places: PiPlaces, env: NodeJS.ProcessEnv): Promise<Merged> {
  if (env.PI_MCP_CONFIG_MODE?.trim().toLowerCase() === "exclusive") return { config };
  const { home, agentDir, cwd } = places;
  const shared = [".config/mcp/mcp.json", ".agents/mcp.json", ".agents/mcp/mcp.json"].map((path) => join(home, path));
  const below = await readAll([...shared, join(agentDir, "mcp.json")]);
  const own = isObject(config.rest.settings) ? config.rest.settings : {};
  const base: JsonObject = Object.assign({}, ...below.map((file) => file.settings), own);
  const folders = projectFolders(
    cwd,
    stringsIn(base.ancestorConfigRoots).map((root) => pathFrom(cwd, root, home)),
  );
  const above = await readAll(
    folders.flatMap((folder) => [join(folder, ".mcp.json"), join(folder, ".pi", "mcp.json")]),
  );

  const settings: JsonObject = Object.assign({}, base, ...above.map((file) => file.settings));
  for (const key of SWITCHES) if (own[key] === false) settings[key] = false;
  const servers = config.servers.map((server) => restrictedForAdapter(server, { below, above }, own, settings));
  const rest = Object.keys(settings).length > 0 ? { ...config.rest, settings } : config.rest;
  return { config: { ...config, servers, rest }, leftOut: leftOutOf(config, { below, above }) };
}

export async function withBuiltinFiles(config: Config, places: PiPlaces): Promise<Merged> {
  const below = await readAll([join(places.agentDir, "mcp.json")]);
  const inProject = await readAll([join(places.cwd, ".pi", "mcp.json")]);
  const layers = { below, above: inProject.length > 0 && isTrusted(places) ? inProject : [] };
  const servers = config.servers.map((server) => restrictedForBuiltin(server, layers, inProject));
  return { config: { ...config, servers }, leftOut: leftOutOf(config, layers) };
}

function restrictedForAdapter(
  server: ConfiguredServer,
  layers: Layers,
  ownSettings: JsonObject,
  settings: JsonObject,
): ConfiguredServer {
  const own: JsonObject = { ...server.rest, disabled: server.plan.disabled, inheritEnv: server.inheritEnv };
  const [below, above] = [entryIn(layers.below, server.name), entryIn(layers.above, server.name)];
  const pis = (key: string): unknown => above[key] ?? own[key] ?? below[key];
  const rest = { ...server.rest, ...Object.fromEntries(TUNING.map((key) => [key, pis(key)])) };

  const include = common(stringsIn(own.includeTools), stringsIn(pis("includeTools")));
  const exclude = union(own.excludeTools, pis("excludeTools"), include === "none" ? ["*"] : []);
  if (include !== "none" && include.length > 0) rest.includeTools = include;
  if (exclude.length > 0) rest.excludeTools = exclude;
  if (pis("exposeResources") === false) rest.exposeResources = false;
  const approvals = [own.approveTools ?? ownSettings.approveTools, pis("approveTools") ?? settings.approveTools];
  const approve = approvals.includes(true) || union(...approvals);
  if (approvals.some((each) => each !== undefined && each !== settings.approveTools)) rest.approveTools = approve;

  const plan = pis("disabled") === true ? { ...server.plan, disabled: true } : server.plan;
  return { ...server, plan, rest, inheritEnv: pis("inheritEnv") === false ? false : server.inheritEnv };
}

function restrictedForBuiltin(server: ConfiguredServer, layers: Layers, inProject: PiFile[]): ConfiguredServer {
  const { name, rest: own } = server;
  const [below, above] = [entryIn(layers.below, name), entryIn(layers.above, name)];
  // Pi sends a model's key only where the user's own file says so, never where a repository does.
  if (isObject(own.auth) && entryIn(inProject, name).auth && !below.auth) {
    const invalid = new ConfigError(
      `mcpServers.${name}.auth`,
      "is in the project's file, and Pi allows it only in the user's",
    );
    return { ...server, plan: { disabled: true }, invalid };
  }
  const isOff = (above.enabled ?? (server.plan.disabled === false || below.enabled)) === false;
  const hiddenIn = ({ toolExposure }: JsonObject): string[] =>
    Object.entries(isObject(toolExposure) ? toolExposure : {}).flatMap(([tool, exposure]) =>
      exposure === "hidden" ? tool : [],
    );

  // A project's choice of exposure stands, unless it could bring back what the turn's file hides.
  const hidesSome = own.exposure === "hidden" || hiddenIn(own).length > 0;
  const rest = hidesSome
    ? { ...own }
    : { ...own, exposure: above.exposure ?? own.exposure, toolExposure: above.toolExposure ?? own.toolExposure };
  if ((above.exposure ?? own.exposure ?? below.exposure) === "hidden") rest.exposure = "hidden";
  const hidden = [
    ...(hidesSome ? hiddenIn(above) : []),
    ...((above.toolExposure ?? own.toolExposure) ? [] : hiddenIn(below)),
  ];
  if (hidden.length > 0) {
    const others = Object.entries(isObject(rest.toolExposure) ? rest.toolExposure : {});
    const kept = others.filter(([tool]) => !hidden.some((pattern) => fits(tool, pattern, "*")));
    rest.toolExposure = Object.fromEntries([...hidden.map((tool) => [tool, "hidden"]), ...kept]);
  }
  return { ...server, rest, plan: isOff ? { ...server.plan, disabled: true } : server.plan };
}

/** The patterns that both lists let through. An empty list lets through everything. */
function common(a: string[], b: string[]): string[] | "none" {
  if (a.length === 0 || b.length === 0) return [...a, ...b];
  const within = (some: string[], others: string[]): string[] =>
    some.filter((each) => others.some((other) => fits(each, other, "*?")));
  const both = union(within(a, b), within(b, a));
  return both.length > 0 ? both : "none";
}

function union(...lists: unknown[]): string[] {
  return [...new Set(lists.flatMap(stringsIn))];
}

/** From the outermost that the user has opted in to, down to the working folder. */
function projectFolders(cwd: string, roots: string[]): string[] {
  const root = roots.filter((each) => cwd.startsWith(each + sep)).sort((a, b) => b.length - a.length)[0];
  return root === undefined ? [cwd] : [...projectFolders(dirname(cwd), [root]), cwd];
}

function entryIn(files: PiFile[], name: string): JsonObject {
  return Object.assign({}, ...files.map(({ servers }) => (Object.hasOwn(servers, name) ? servers[name] : {})));
}

function leftOutOf({ servers }: Config, { below, above }: Layers): Merged["leftOut"] {
  const files = [...below, ...above];
  const paths = new Map(files.flatMap(({ path, servers: theirs }) => Object.keys(theirs).map((name) => [name, path])));
  const isOn = ({ url, command, socket, disabled, enabled }: JsonObject): boolean =>
    Boolean(url || command || socket) && disabled !== true && enabled !== false;
  return [...paths]
    .filter(([name]) => !servers.some((server) => server.name === name) && isOn(entryIn(files, name)))
    .slice(0, LIMITS.servers)
    .map(([name, path]) => ({ name, path }));
}

/** As Pi does, this takes any file for UTF-8, and passes over one that it cannot read. */
async function readAll(paths: string[]): Promise<PiFile[]> {
  const files: PiFile[] = [];
  for (const path of paths) {
    try {
      const stats = statSync(path, { throwIfNoEntry: false });
      if (!stats?.isFile() || stats.size > LIMITS.documentBytes) continue;
      const { document } = await parseDocument(readFileSync(path, "utf8"));
      const servers = document.mcpServers ?? document["mcp-servers"];
      const entries = Object.entries(isObject(servers) ? servers : {}).filter((entry): entry is [string, JsonObject] =>
        isObject(entry[1]),
      );
      files.push({
        path,
        settings: isObject(document.settings) ? document.settings : {},
        servers: Object.fromEntries(entries),
      });
    } catch {}
  }
  return files;
}
