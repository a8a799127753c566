import { existsSync, readdirSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { valuesOf } from "../command-line.ts";
import { foldersDownTo, projectRootOf } from "../config/folders.ts";
import { stringsIn } from "../config/globs.ts";
import { attempt, writePrivate } from "../files/private-files.ts";
import { type Found, type Host, INTERACTIVE, type OwnServer, readHostFile, whyUnknown } from "./host.ts";

// All that is particular to Claude Code. Observed on 2.1.358, and tested on 2.1.

const KNOWN_FIELDS = /^(type|url|headers|command|args|env|cwd|description|timeout|alwaysLoad)$/;
const MANAGED = ["/etc/claude-code", "/Library/Application Support/ClaudeCode", "C:\\Program Files\\ClaudeCode"];
/** `--mcp-config` would get around these lists, or our address would fail them. */
const LISTS = ["allowedMcpServers", "deniedMcpServers", "managedMcpServers", "allowManagedMcpServersOnly"];
/** With these it loads other files, or runs elsewhere. */
const OTHER_MODES =
  /^(--(safe-mode|restricted|worktree|bg|background|cloud|environment|teleport|managed-settings)(=|$)|-w$)/;
const OTHER_MODE_VARIABLES = /^CLAUDE_CODE_(SAFE_MODE|SHELL_PREFIX|SUBPROCESS_ENV_SCRUB|REMOTE)$/;
/** Claude Code blanks some of these variables for an HTTP server, since they hold its own or other tools' credentials. */
const MAY_BLANK =
  /^(ANTHROPIC|CLAUDE|AWS|AZURE|GOOGLE|GCLOUD|MSI|CCR|SELF_HOSTED|ACTIONS|OTEL|NPM|NODE_AUTH|YARN|CARGO|PIP|UV|TWINE|POETRY|CONAN)_|^MCP_CLIENT_SECRET$|WORKFLOW_TOKEN|_PROXY/;
/** Set in its settings, these change how it dials, and we dial otherwise. */
const OF_THE_NETWORK = /_proxy$|CERT/i;

const read = (file: string): JsonObject => readHostFile(file, JSON.parse);

export const CLAUDE: Host = {
  name: "Claude Code",
  npmPackage: "claude-code",
  version: "2.1",
  capabilities: { roots: { listChanged: true }, elicitation: { form: {}, url: {} } },
  inherits: { inheritsEnv: "unless_declined" },
  runsNoModel: ([first = ""]) =>
    /^(mcp|auth|plugins?|doctor|install|update|upgrade|setup-token|-v|--version|-h|--help)$/.test(first),

  async read(args, given, cwd): Promise<Found> {
    const [home, root] = [given.HOME ?? homedir(), projectRootOf(cwd)];
    const folder = given.CLAUDE_CONFIG_DIR || join(home, ".claude");
    const sources = valuesOf(args, "--setting-sources")
      .at(-1)
      ?.split(",")
      .map((each) => each.trim());
    const reads = (source: string): boolean => sources?.includes(source) ?? true;
    const fromFlag = (value: string): JsonObject =>
      value.trimStart().startsWith("{") ? Object(attempt(() => JSON.parse(value))) : read(resolve(cwd, value));
    const inFolder = (each: string): JsonObject[] =>
      ["settings.json", "settings.local.json"].map((name) => read(join(each, ".claude", name)));
    const [shared = {}, local = {}] = inFolder(cwd);
    const settings = [
      ...Object.entries({ user: read(join(folder, "settings.json")), project: shared, local }).flatMap(
        ([source, each]) => (reads(source) ? [each] : []),
      ),
      ...valuesOf(args, "--settings").map(fromFlag),
    ];
    // Whether these count depends on the version, and on where the repository is.
    const perhaps = foldersDownTo(cwd)
      .slice(foldersDownTo(root).length - 1, -1)
      .flatMap(inFolder);
    const fromSettings = Object.assign({}, ...settings.map((each) => each.env));
    const env: NodeJS.ProcessEnv = { ...given, ...fromSettings };

    const state = read(join(given.CLAUDE_CONFIG_DIR || home, ".claude.json"));
    const project: JsonObject = Object(Object(state.projects)[root]);
    const rejectedIn = (files: JsonObject[]): string[] =>
      files.flatMap((each) => stringsIn(each.disabledMcpjsonServers));
    const rejected = rejectedIn([project, ...settings]);
    const flags = listOf(args, "--mcp-config").map(fromFlag);
    const projectFiles = reads("project") ? foldersDownTo(cwd).map((each) => read(join(each, ".mcp.json"))) : [];
    const isOnlyFlags =
      args.includes("--strict-mcp-config") || args.includes("--bare") || Boolean(env.CLAUDE_CODE_SIMPLE);
    const files = isOnlyFlags
      ? flags
      : [reads("user") ? state : {}, ...projectFiles, reads("local") ? project : {}, ...flags];

    const plugins = isOnlyFlags
      ? ""
      : pluginServersOf(
          folder,
          settings,
          valuesOf(args, "--plugin-dir").map((each) => resolve(cwd, each)),
        );
    const signIns = Object.values(Object(read(join(folder, ".credentials.json")).mcpOAuth)).map(
      (each) => Object(each).serverName,
    );
    // A worktree's project is its main repository, which we do not look for.
    const isWorktree = statSync(join(root, ".git"), { throwIfNoEntry: false })?.isFile();
    const ofAnyProject = isWorktree
      ? Object.values(Object(state.projects)).map((each): JsonObject => Object(each))
      : [];
    const unsure = [
      ...rejectedIn([...perhaps, ...ofAnyProject]),
      ...ofAnyProject.flatMap((each) => [
        ...Object.keys(Object(each.mcpServers)),
        ...stringsIn(each.disabledMcpServers),
      ]),
    ];

    const whyLeft = (name: string, { type, url, headers, command, args: own }: JsonObject): string | undefined => {
      if (unsure.includes(name)) return "a setting in another folder that may apply to it";
      // Claude Code drops a plugin's copy of a server, and would not know our address for that server.
      if (
        [url ?? [command, own]].flat(2).every((part) => plugins.includes(JSON.stringify(part ?? "").slice(1, -1))) &&
        plugins
      )
        return "a plugin that has it too";
      if (url === undefined) return (type ?? "stdio") === "stdio" ? undefined : "its type";
      if (!["http", "streamable-http", "sse"].includes(String(type))) return "its type";
      if (Object.keys(fromSettings).some((each) => OF_THE_NETWORK.test(each)) || env.CLAUDE_CODE_CLIENT_CERT)
        return "a proxy or a certificate in the settings";
      if (Object.keys(Object(headers)).some((each) => each.toLowerCase() === "authorization")) return undefined;
      return signIns.includes(name)
        ? "a sign-in"
        : process.platform === "darwin"
          ? "a sign-in that may be in the keychain"
          : undefined;
    };
    const servers = new Map<string, OwnServer>();
    const raw = new Map<string, JsonObject>();
    for (const file of files) {
      for (const [name, entry] of Object.entries(isObject(file.mcpServers) ? file.mcpServers : {})) {
        const toolStore = [...(servers.get(name)?.toolStore ?? []), Object(entry).toolStore];
        const isRejected = projectFiles.includes(file) && rejected.includes(name);
        if (isRejected && servers.has(name)) continue;
        const filled = filledIn(Object(entry), env);
        const why = whyUnknown(Object(entry), KNOWN_FIELDS) ?? filled.whyLeft ?? whyLeft(name, filled.entry);
        const isOff = isRejected || stringsIn(project.disabledMcpServers).includes(name);
        servers.set(name, { entry: filled.entry, toolStore, whyLeft: why, isOff });
        raw.set(name, Object(entry));
      }
    }

    const managed = [
      ...MANAGED.flatMap(jsonFilesIn),
      ...MANAGED.flatMap((each) => jsonFilesIn(join(each, "managed-settings.d"))),
      join(folder, "remote-settings.json"),
    ];
    const list = [...settings, ...perhaps].flatMap(Object.keys).find((key) => LISTS.includes(key));
    const mode =
      args.find((arg) => OTHER_MODES.test(arg)) ?? Object.keys(env).find((name) => OTHER_MODE_VARIABLES.test(name));
    const isManaged =
      managed.some((file) => Object.keys(read(file)).length > 0) ||
      existsSync("/Library/Managed Preferences/com.anthropic.claudecode.plist");
    const more = [
      ...settings.flatMap(({ permissions }) => stringsIn(Object(permissions).additionalDirectories)),
      ...listOf(args, "--add-dir"),
    ];
    return {
      cwd,
      env,
      servers,
      roots: [...new Set([cwd, ...more.map((each) => resolve(cwd, each))])].map((each) => ({
        uri: pathToFileURL(each).href,
      })),
      defaults: files.map(({ toolStore }) => toolStore),
      others: plugins ? "a plugin's servers" : undefined,
      whyAllLeft: !args.some((arg) => arg === "-p" || arg === "--print")
        ? INTERACTIVE
        : isManaged
          ? "a managed policy"
          : (list ?? mode),
      argsAndEnvFor(entries, { folder: own, waitMs, loadsOnlyOurs }) {
        const kept = (name: string): JsonObject => ({
          timeout: raw.get(name)?.timeout,
          alwaysLoad: raw.get(name)?.alwaysLoad,
        });
        const file = join(own, "mcp.json");
        writePrivate(
          file,
          JSON.stringify({
            mcpServers: Object.fromEntries([...entries].map(([name, entry]) => [name, { ...kept(name), ...entry }])),
          }),
        );
        // Given that flag, it would otherwise wait half a minute for a server that hangs.
        const wait = { CLAUDE_CODE_MCP_STARTUP_WAIT_MS: given.CLAUDE_CODE_MCP_STARTUP_WAIT_MS ?? String(waitMs) };
        return { args: [...(loadsOnlyOurs ? ["--strict-mcp-config"] : []), `--mcp-config=${file}`], env: wait };
      },
    };
  },
};

/** Claude Code knows `${NAME}` and `${NAME:-default}`, and takes no `cwd`. */
function filledIn(
  { type, url, headers, command, args, env: own }: JsonObject,
  env: NodeJS.ProcessEnv,
): Pick<OwnServer, "entry" | "whyLeft"> {
  let whyLeft: string | undefined;
  const fill = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(fill);
    if (isObject(value)) return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, fill(each)]));
    if (typeof value !== "string" && value !== undefined) whyLeft = "a value that is not text";
    return typeof value !== "string"
      ? value
      : value.replace(/\$\{([^}]*?)(?::-([^}]*))?\}/g, (whole, name: string, fallback?: string) => {
          const isOwn = url === undefined ? name.startsWith("CLAUDE") : MAY_BLANK.test(name);
          if (isOwn || (env[name] ?? fallback) === undefined) whyLeft = `its variable ${name}`;
          return env[name] ?? fallback ?? whole;
        });
  };
  const entry = fill(url === undefined ? { type, command, args, env: own } : { type, url, headers }) as JsonObject;
  return { entry, whyLeft };
}

/** The text of the files in which its plugins declare servers. It is empty where none has any. */
function pluginServersOf(folder: string, settings: JsonObject[], given: string[]): string {
  const enabled = Object.assign({}, ...settings.map((each) => each.enabledPlugins));
  const installed = Object.entries(Object(read(join(folder, "plugins", "installed_plugins.json")).plugins));
  const places = installed.flatMap(([name, each]) =>
    enabled[name] === false ? [] : [each].flat().map((one) => String(Object(one).installPath)),
  );
  const declared = [
    ...places,
    ...given,
    ...given.flatMap((each) => attempt(() => readdirSync(each).map((name) => join(each, name))) ?? []),
  ].flatMap((place) => {
    const { mcpServers } = read(join(place, ".claude-plugin", "plugin.json"));
    const named = [".mcp.json", ...stringsIn([mcpServers].flat())].map((name) => read(join(place, name)));
    return [...named, Object(isObject(mcpServers) ? mcpServers : undefined)].filter(
      (each) => Object.keys(each).length > 0,
    );
  });
  return declared.length > 0 ? JSON.stringify(declared) : "";
}

function jsonFilesIn(folder: string): string[] {
  return (attempt(() => readdirSync(folder)) ?? [])
    .filter((name) => name.endsWith(".json"))
    .map((name) => join(folder, name));
}

/** The values of a flag that takes all the words up to the next flag. */
function listOf(args: string[], flag: string): string[] {
  return args.flatMap((arg, i) => {
    if (arg !== flag) return arg.startsWith(`${flag}=`) ? arg.slice(flag.length + 1) : [];
    const end = args.findIndex((next, j) => j > i && next.startsWith("-"));
    return args.slice(i + 1, end < 0 ? undefined : end);
  });
}
