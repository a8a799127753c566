import { readFileSync, statSync } from "node:fs";
import { dirname, join, resolve, sep } from "node:path";
import { LIMITS } from "../../../core/api/limits.ts";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import { ConfigError } from "../../config/config-error.ts";
import { Fields } from "../../config/fields.ts";
import { fits, stringsIn } from "../../config/globs.ts";
import { parseDocument } from "../../config/parse-document.ts";
import type { Config } from "../../config/read-config.ts";
import { type ConfiguredServer, readServer } from "../../config/read-server.ts";
import type { Context } from "../../config/variables.ts";
import { type AdapterPlaces, isTrusted, type PiPlaces, pathFrom } from "./find-adapter.ts";
import { hasOtherSources, otherSources } from "./other-sources.ts";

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
/** The adapter's settings for which `false` is the stricter value. */
const SWITCHES = ["sampling", "samplingAutoApprove", "elicitation", "scriptMode", "autoAuth"];

export interface PiFile {
  path: string;
  document: JsonObject;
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
  /** By server: the last of Pi's own files that has it. */
  savedIn?: Map<string, string>;
}

export async function withAdapterFiles(config: Config, places: AdapterPlaces, context: Context): Promise<Merged> {
  const own = isObject(config.rest.settings) ? config.rest.settings : {};
  const layers = await adapterFiles(places, context.env, own);
  const given = layers.below.filter(({ path }) => path === resolve(places.cwd, places.mcpConfig ?? ""));
  if (places.mcpConfig !== undefined && given.length === 0)
    throw new Error(`${places.mcpConfig} cannot be read as an mcp.json.`);
  const settings: JsonObject = Object.assign(
    {},
    ...[...layers.below, { settings: own }, ...layers.above].map((file) => file.settings),
  );
  for (const key of SWITCHES)
    if ([own, ...given.map((file) => file.settings)].some((each) => each[key] === false)) settings[key] = false;

  const documents = [config.rest, ...[...layers.below, ...layers.above].map(({ document }) => document)];
  const { brought = {}, others = [] } = hasOtherSources(documents, places)
    ? await otherSources(config.rest, places, context.env)
    : {};
  const isNew = (name: string): boolean => !config.servers.some((server) => server.name === name);
  const more = Object.keys(brought)
    .filter(isNew)
    .map((name) => readServer(name, () => new Fields(brought[name], name), config.defaults, context));
  const servers = [...config.servers, ...more.slice(0, Math.max(0, LIMITS.servers - config.servers.length))]
    .map((server) => restrictedForAdapter(server, layers, own, settings))
    // The user has named this file for the turn, so what it restricts holds whatever the others say.
    .map((server) =>
      given.length > 0
        ? restrictedForAdapter(server, { below: [], above: given }, settings, { ...settings, ...given[0]?.settings })
        : server,
    );
  const rest = Object.keys(settings).length > 0 ? { ...config.rest, settings } : config.rest;
  return mergedOf({ ...config, servers, rest }, layers, others);
}

export async function withBuiltinFiles(config: Config, places: PiPlaces): Promise<Merged> {
  const layers = await builtinFiles(places);
  const inProject = await readAll([join(places.cwd, ".pi", "mcp.json")]);
  return mergedOf(
    { ...config, servers: config.servers.map((server) => restrictedForBuiltin(server, layers, inProject)) },
    layers,
    [],
  );
}

export async function adapterFiles(
  places: AdapterPlaces,
  env: NodeJS.ProcessEnv,
  own: JsonObject = {},
): Promise<Layers> {
  const { home, agentDir, cwd, mcpConfig } = places;
  const given = mcpConfig === undefined ? [] : [resolve(cwd, mcpConfig)];
  const users = given[0] ?? join(agentDir, "mcp.json");
  if (env.PI_MCP_CONFIG_MODE?.trim().toLowerCase() === "exclusive") return { below: await readAll([users]), above: [] };
  const shared = [".config/mcp/mcp.json", ".agents/mcp.json", ".agents/mcp/mcp.json"].map((path) => join(home, path));
  const below = await readAll([...shared, users]);
  const { ancestorConfigRoots } = Object.assign({}, ...below.map((file) => file.settings), own);
  const folders = projectFolders(
    cwd,
    stringsIn(ancestorConfigRoots).map((root) => pathFrom(cwd, root, home)),
  );
  return {
    below,
    above: await readAll(folders.flatMap((folder) => [join(folder, ".mcp.json"), join(folder, ".pi", "mcp.json")])),
  };
}

export async function builtinFiles(places: PiPlaces): Promise<Layers> {
  const inProject = await readAll([join(places.cwd, ".pi", "mcp.json")]);
  return {
    below: await readAll([join(places.agentDir, "mcp.json")]),
    above: inProject.length > 0 && isTrusted(places) ? inProject : [],
  };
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

/** `others` are the servers that Pi alone would have from sources that are not such files. */
function mergedOf(config: Config, { below, above }: Layers, others: string[]): Merged {
  const files = [...below, ...above];
  const savedIn = new Map(files.flatMap(({ path, servers }) => Object.keys(servers).map((name) => [name, path])));
  const isOn = ({ url, command, socket, disabled, enabled }: JsonObject): boolean =>
    Boolean(url || command || socket) && disabled !== true && enabled !== false;
  const leftOut = [...new Set([...[...savedIn.keys()].filter((name) => isOn(entryIn(files, name))), ...others])]
    .filter((name) => !config.servers.some((server) => server.name === name))
    .slice(0, LIMITS.servers)
    .map((name) => ({ name, path: savedIn.get(name) ?? "a package, a plugin or another client's file" }));
  return { config, leftOut, savedIn };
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
        document,
        settings: isObject(document.settings) ? document.settings : {},
        servers: Object.fromEntries(entries),
      });
    } catch {}
  }
  return files;
}
