import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { isObject, type JsonObject, mergedDeeply } from "../../core/text/json.ts";
import { valuesOf } from "../command-line.ts";
import { foldersDownTo, projectRootOf } from "../config/folders.ts";
import { attempt } from "../files/private-files.ts";
import { type Found, type Host, INTERACTIVE, type OwnServer, readHostFile, whyUnknown } from "./host.ts";

// All that is particular to Codex. Observed on 0.177.3, and tested on 0.177. `codex mcp list --json` would give its servers,
// but asks each of them over the network whether it takes a sign-in.

/** The fields up to `bearer_token_env_var` say how a server is reached. Codex applies the rest itself, also to our entry. */
const KNOWN_FIELDS =
  /^(command|args|env|env_vars|cwd|url|http_headers|env_http_headers|bearer_token_env_var|enabled|required|name|tools|(en|dis)abled_tools|default_tools_approval_mode|(startup|tool)_timeout_(sec|ms)|supports_parallel_tool_calls|omit_tools_from|tool_input_schema_max_bytes)$/;
const SECRET_VARIABLE = "TOOL_STORE_TURN_SECRET";
const GRACE = "mcp_optional_startup_grace_ms";
const ELICITATION = { elicitation: { form: {}, url: {} } };

export const CODEX: Host = {
  name: "Codex",
  npmPackage: "codex",
  version: "0.177",
  capabilities: ELICITATION,
  commandCapabilities: {
    ...ELICITATION,
    experimental: { "codex/auth-change": {} },
    extensions: { "codex/connection-lease": {} },
  },
  inherits: {
    inheritsEnv: "if_asked",
    basicVariables:
      /^(HOME|LOGNAME|PATH|SHELL|TERM|USER|LANG|LC_ALL|TMPDIR|TZ|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS)$/,
  },
  runsNoModel: ([first = ""]) =>
    /^(mcp|login|logout|plugin|doctor|update|features|completion|help|-V|--version|-h|--help)$/.test(first),

  async read(args, env, here): Promise<Found> {
    const { parse } = await import("smol-toml");
    const read = (file: string): JsonObject => readHostFile(file, parse);
    const cwd = resolve(here, valuesOf(args, "-C", "--cd").at(-1) ?? ".");
    const [home, root] = [env.CODEX_HOME || join(env.HOME ?? homedir(), ".codex"), projectRootOf(cwd)];
    const profiles = valuesOf(args, "-p", "--profile").map((name) => join(home, `${name}.config.toml`));
    const users = [
      "/etc/codex/config.toml",
      ...(args.includes("--ignore-user-config") ? [] : [join(home, "config.toml")]),
      ...profiles,
    ].map(read);
    const folders = foldersDownTo(cwd)
      .slice(foldersDownTo(root).length - 1)
      .filter((each) => join(each, ".codex") !== home);
    const projects = folders.map((each) => read(join(each, ".codex", "config.toml")));
    const flags = valuesOf(args, "-c", "--config").map((pair) => {
      const [key, value] = pair.split(/=(.*)/s);
      return attempt(() => parse(pair)) ?? attempt(() => parse(`${key}=${JSON.stringify(value)}`)) ?? {};
    });
    const trust = folders.flatMap((each) => Object(users.reduce(mergedDeeply, {}).projects)[each]?.trust_level ?? []);
    const isTrusted =
      Object(users.reduce(mergedDeeply, {}).projects)[root]?.trust_level === "trusted" && !trust.includes("untrusted");
    const layers = [...users, ...(isTrusted ? projects : []), ...flags];
    const config = layers.reduce(mergedDeeply, {});
    const untrusted = isTrusted ? {} : Object(projects.reduce(mergedDeeply, {}).mcp_servers);

    const signIns = Object.values(readHostFile(join(home, ".credentials.json"), JSON.parse)).map(
      (each) => Object(each).server_name,
    );
    const hasKeyring =
      config.mcp_oauth_credentials_store !== "file" &&
      (process.platform !== "linux" ||
        config.mcp_oauth_credentials_store === "keyring" ||
        Boolean(env.DBUS_SESSION_BUS_ADDRESS) ||
        existsSync(join(env.XDG_RUNTIME_DIR ?? "/none", "bus")));
    const serverOf = (name: string, given: JsonObject): OwnServer => {
      const { command, args: own, cwd: folder, url, bearer_token_env_var: tokenName } = given;
      const valuesIn = (names: [string, unknown][]): JsonObject =>
        Object.fromEntries(
          names.flatMap(([key, each]) => (env[String(each)]?.trim() ? [[key, env[String(each)]]] : [])),
        );
      const passed = valuesIn([given.env_vars ?? []].flat().map((each) => [String(each), each]));
      const headers = { ...Object(given.http_headers), ...valuesIn(Object.entries(Object(given.env_http_headers))) };
      const bearerToken = tokenName === undefined ? undefined : env[String(tokenName)];
      const maySignIn =
        url !== undefined &&
        tokenName === undefined &&
        !Object.keys(headers).some((each) => each.toLowerCase() === "authorization");
      const reasons = {
        "its name": !/^[\w-]+$/.test(name),
        "a project's file that Codex may trust": Object.hasOwn(untrusted, name),
        [`its variable ${tokenName}`]: tokenName !== undefined && !bearerToken,
        "a sign-in": maySignIn && signIns.includes(name),
        "a sign-in that may be in the keyring": maySignIn && hasKeyring,
        "a certificate of Codex's own": url !== undefined && Boolean(env.CODEX_CA_CERTIFICATE),
      };
      return {
        entry:
          url === undefined
            ? { command, args: own, cwd: folder, env: { ...passed, ...Object(given.env) } }
            : { url, headers, bearerToken },
        toolStore: layers.map((layer) => Object(layer.mcp_servers)[name]?.toolStore),
        isOff: given.enabled === false && !Object.hasOwn(untrusted, name),
        whyLeft: whyUnknown(given, KNOWN_FIELDS) ?? Object.entries(reasons).find(([, applies]) => applies)?.[0],
      };
    };
    const all = Object.entries({ ...(args.includes("--trust") && untrusted), ...Object(config.mcp_servers) });
    const servers = new Map(all.map(([name, given]) => [name, serverOf(name, Object(given))]));

    const managed = [
      "/etc/codex/requirements.toml",
      "/etc/codex/managed_config.toml",
      ...["managed_config.toml", "cloud-config-bundle-cache.json"].map((name) => join(home, name)),
    ];
    const isManaged = managed.some(existsSync) || existsSync("/Library/Managed Preferences/com.openai.codex.plist");
    const mode =
      args.find((arg) => /^--(worktree|cloud|remote)(=|$)/.test(arg)) ??
      (config.project_root_markers ? "project_root_markers" : undefined);
    const hasPlugins = Object.values(isObject(config.plugins) ? config.plugins : {}).some(
      (each) => Object(each).enabled !== false,
    );
    return {
      cwd,
      env,
      servers,
      defaults: layers.map(({ toolStore }) => toolStore),
      others: hasPlugins ? "a plugin, which may have servers" : undefined,
      whyAllLeft: !args.some((arg) => arg === "exec" || arg === "e")
        ? INTERACTIVE
        : isManaged
          ? "a managed policy"
          : mode,
      // An override merges into the user's entry, so a command has to stay a command. The secret goes by a variable.
      argsAndEnvFor(entries, { waitMs, loadsOnlyOurs }) {
        const settings = [...entries].flatMap(([name, entry]) =>
          Object.entries("url" in entry ? { url: entry.url, bearer_token_env_var: SECRET_VARIABLE } : entry).map(
            ([key, value]) => `mcp_servers.${name}.${key}=${JSON.stringify(value)}`,
          ),
        );
        // Codex has one time limit for all servers. Ours fail at once where they hang, but a server left to Codex might not.
        const isAllOurs = !hasPlugins && [...servers].every(([name, { isOff }]) => isOff || entries.has(name));
        if (isAllOurs && config[GRACE] === undefined) settings.push(`${GRACE}=${waitMs}`);
        if (loadsOnlyOurs) settings.push("features.apps=false");
        const [secret] = [...entries.values()].flatMap((entry) =>
          "url" in entry ? (entry.headers.Authorization ?? []) : [],
        );
        return {
          args: settings.flatMap((each) => ["-c", each]),
          env: secret ? { [SECRET_VARIABLE]: secret.replace("Bearer ", "") } : {},
        };
      },
    };
  },
};
