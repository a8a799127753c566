import { isObject, type JsonObject } from "../../core/text/json.ts";
import { ConfigError } from "./config-error.ts";
import { fits, isPlainName } from "./globs.ts";
import { disablerOf, type Rule, rulesOf } from "./other-clients.ts";
import type { Config } from "./read-config.ts";
import type { ConfiguredServer } from "./read-server.ts";
import { refuseUnreadRules } from "./unread-rules.ts";
import type { Context } from "./variables.ts";

/** Other clients' ways to sign in, which we cannot follow. The caller's `headers` function can stand in for each. */
const SIGN_INS = [
  "auth",
  "oauth",
  "oauthScopes",
  "headersHelper",
  "authProviderType",
  "bearer_token_env_var",
  "http_headers",
  "env_http_headers",
];

export function isSignIn(field: string): boolean {
  return SIGN_INS.includes(field);
}

/** Makes other clients' restrictions our policy. One that a policy cannot express switches its server off. */
export function withRestrictions(config: Config, { cwd }: Context): Config {
  const servers = config.servers.map((server): ConfiguredServer => {
    if (server.plan.disabled) return server;
    const disabledBy = disablerOf(server, config.document, cwd);
    if (disabledBy) return { ...server, plan: { disabled: true }, disabledBy };
    try {
      const others = config.servers.flatMap(({ name }) => (name === server.name ? [] : name));
      refuseUnreadRules(server.name, others, config.document, config.entries, cwd);
      const restricted = rulesOf(server, config.document).reduce(restrict, server);
      return { ...restricted, agentOnly: server.agentOnly ?? signInOf(server.rest) };
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error;
      return { ...server, plan: { disabled: true }, invalid: error };
    }
  });
  return { ...config, servers };
}

function signInOf(entry: JsonObject): string | undefined {
  // The first two are words of Pi's too, and have been read by now.
  return entry.oauth === true ? "oauth" : SIGN_INS.slice(2).find((key) => entry[key]);
}

/** Applies one list of rules, in which the last that fits a tool counts. */
function restrict(server: ConfiguredServer, rules: Rule[]): ConfiguredServer {
  let usual: Rule | undefined;
  const named = new Map<string, Rule["effect"]>();
  for (const rule of rules) {
    const reach = reachOf(rule);
    const restricts = rule.effect !== "allow" || (usual?.effect ?? "allow") !== "allow" || named.size > 0;
    if (reach === "some" && restricts) throw inexpressible(rule, "has a wildcard");
    if (reach === "all") {
      usual = rule;
      named.clear();
    } else if (isObject(reach)) for (const tool of spellingsOf(reach.tool, rule)) named.set(tool, rule.effect);
  }
  if (usual?.effect === "ask") throw inexpressible(usual, "asks before every tool");

  const those = (...effects: Rule["effect"][]): string[] =>
    [...named].flatMap(([tool, effect]) => (effects.includes(effect) ? tool : []));
  const { allowedTools, deniedTools = [], askTools = [] } = server.plan;
  const plan = {
    ...server.plan,
    deniedTools: [...deniedTools, ...those("deny")],
    askTools: [...askTools, ...those("ask")],
  };
  if (usual?.effect !== "deny") return named.size > 0 ? { ...server, plan } : server;
  const allowed = those("allow", "ask").filter((tool) => allowedTools?.includes(tool) ?? true);
  if (allowed.length === 0) return { ...server, plan: { disabled: true }, disabledBy: usual.place };
  return { ...server, plan: { ...plan, allowedTools: allowed } };
}

/** Which of the server's tools a rule is about. */
function reachOf({ pattern, prefix }: Rule): "all" | "some" | "none" | { tool: string } {
  if (isPlainName(pattern)) {
    if (pattern === prefix.replace(/(__|\/)$/, "") && pattern !== prefix) return "all";
    return pattern.startsWith(prefix) && pattern !== prefix ? { tool: pattern.slice(prefix.length) } : "none";
  }
  if (pattern.endsWith("*") && fits(prefix, pattern, "*?")) return "all";
  const [start = ""] = pattern.split(/[*?]/);
  return prefix.startsWith(start) || start.startsWith(prefix) ? "some" : "none";
}

/** A client that puts a prefix before a tool's name also writes `_` for its dots and slashes. */
function spellingsOf(tool: string, { prefix, effect }: Rule): string[] {
  if (!prefix.endsWith("_") || effect === "allow") return [tool];
  const places = [...tool.matchAll(/_/g)].map(({ index }) => index);
  const others = [".", "/"].flatMap((mark) => [
    tool.replaceAll("_", mark),
    ...places.map((at) => tool.slice(0, at) + mark + tool.slice(at + 1)),
  ]);
  return [tool, ...others];
}

function inexpressible({ place, effect }: Rule, what: string): ConfigError {
  const field = { allow: "allowedTools", deny: "deniedTools", ask: "askTools" }[effect];
  return new ConfigError(place, `${what}, and a tool policy takes exact names. Use toolStore.${field}`);
}
