import { isObject, type JsonObject } from "../../core/text/json.ts";
import { ConfigError } from "./config-error.ts";
import { projectRootOf } from "./folders.ts";
import { fits, isPlainName, stringsIn } from "./globs.ts";
import type { ConfiguredServer } from "./read-server.ts";
import { mayRestrict, unreadRule } from "./unread-rules.ts";

// Where other clients' files restrict a server or its tools. `restrictions.ts` makes a policy of that.

/** A `pattern` is about this server's tools where it fits `prefix` and a tool's name. */
export interface Rule {
  place: string;
  pattern: string;
  prefix: string;
  effect: "allow" | "ask" | "deny";
}

/** In an entry, of Copilot, Gemini, the adapter, Crush, Codex, Amazon Q, Kiro and Roo. */
const ENTRY_LISTS = new Map<string, Rule["effect"]>([
  ...["tools", "includeTools", "enabled_tools", "enabledTools"].map((key) => [key, "allow"] as const),
  ...["excludeTools", "disabled_tools", "disabledTools"].map((key) => [key, "deny"] as const),
  ["approveTools", "ask"],
]);

/** The place that keeps the whole server out, if there is one. */
export function disablerOf(server: ConfiguredServer, document: JsonObject, cwd: string): string | undefined {
  const names = (...path: string[]): boolean | undefined => {
    const list = at(document, ...path);
    return Array.isArray(list) ? list.some((item) => isEntryFor(item, server)) : undefined;
  };
  const allowlists = [["mcp", "allowed"], ["allowMCPServers"], ["allowedMcpServers"]];
  if (document.enableAllProjectMcpServers !== true) allowlists.push(["enabledMcpjsonServers"]);
  const claude = ["disabledMcpjsonServers", "disabledMcpServers"].flatMap((key) => [
    [key],
    ["projects", projectRootOf(cwd), key],
  ]);
  const blocklists = [["mcp", "excluded"], ["excludeMCPServers"], ["deniedMcpServers"], ...claude];
  const switches = [["admin", "mcp", "enabled"], ["chat.mcp.enabled"], ["chat.mcp.access"]];
  const path =
    allowlists.find((each) => names(...each) === false) ??
    blocklists.find((each) => names(...each)) ??
    switches.find((each) => [false, "none"].includes(at(document, ...each) as string));
  const policy = policiesOf(document, "mcp.use").findLast(({ resource }) => fits(server.name, String(resource), "*?"));
  return path?.join(".") ?? (policy && policy.effect !== "allow" ? "policies" : undefined);
}

/** Lists of rules, each of which has to let a tool through. Throws `ConfigError` for one that cannot be read. */
export function rulesOf(server: ConfiguredServer, document: JsonObject): Rule[][] {
  const { name } = server;
  const safe = name.replace(/[^\w-]/g, "_");
  const listed = (path: string, effect: Rule["effect"], ...prefixes: string[]): Rule[][] =>
    prefixes.map((prefix) => listRules(path, stringsIn(at(document, ...path.split("."))), prefix, effect));
  return [
    ...entryRules(server, document),
    // Claude Code.
    ...listed("permissions.deny", "deny", `mcp__${safe}__`),
    ...listed("permissions.ask", "ask", `mcp__${safe}__`),
    ...listed("disallowedTools", "deny", `mcp__${safe}__`),
    // Gemini CLI, which has named MCP tools in three ways.
    ...["tools.exclude", "excludeTools"].flatMap((path) => listed(path, "deny", `mcp_${safe}_`, `${safe}__`)),
    ...["tools.exclude", "excludeTools"].map((path) =>
      listRules(path, stringsIn(at(document, ...path.split("."))).filter(isPlainName), "", "deny"),
    ),
    // Crush.
    ...listed("options.disabled_tools", "deny", `mcp_${name}_`),
    // Amazon Q and Kiro.
    ...(Array.isArray(document.tools) ? listed("tools", "allow", `@${name}/`) : []),
    ...listed("excludedTools", "deny", `@${name}/`),
    openCodeRules(document, `${safe}_`),
    openCodePolicies(document, `${safe}_`),
    ...zedRules(document, name),
  ];
}

function entryRules({ name, rest }: ConfiguredServer, document: JsonObject): Rule[][] {
  const entry: JsonObject = { approveTools: at(document, "settings", "approveTools"), ...rest };
  const lists = Object.entries(entry).flatMap(([key, value]): Rule[][] => {
    const [place, effect] = [`${name}.${key}`, ENTRY_LISTS.get(key)];
    if (!value || (!effect && !mayRestrict(key, value))) return [];
    if (value === true && effect === "ask") return [listRules(place, ["*"], "", effect)];
    if (!effect || !Array.isArray(value) || stringsIn(value).length < value.length) throw unreadRule(place);
    if (value.length === 0 && effect === "allow" && key !== "tools")
      throw new ConfigError(
        place,
        "is empty, which is no tool to some clients and all to others. Use toolStore.allowedTools",
      );
    // The adapter also takes a tool's name with the server's before it.
    const prefixed = effect === "allow" ? [] : [listRules(place, value.filter(isPlainName), `${name}_`, effect)];
    return [listRules(place, value, "", effect), ...prefixed];
  });
  // In Pi's own, an exact name beats a pattern.
  const exposures = entriesOf(entry.toolExposure).sort(([a], [b]) => Number(isPlainName(a)) - Number(isPlainName(b)));
  const shown = [["*", entry.exposure] as const, ...exposures].map(([pattern, exposure], i): Rule => {
    const place = `${name}.${i === 0 ? "exposure" : "toolExposure"}`;
    return { place, pattern, prefix: "", effect: exposure === "hidden" ? "deny" : "allow" };
  });
  return [...lists, shown];
}

/** The file's rules, and over them those of its default agent. */
function openCodeRules(document: JsonObject, prefix: string): Rule[] {
  const rulesAt = (holder: unknown, start: string): Rule[] => {
    const { tools, permission, permissions } = isObject(holder) ? holder : ({} as JsonObject);
    const rule = (key: string, pattern: unknown, given: unknown): Rule => ({
      place: start + key,
      pattern: String(pattern),
      prefix,
      effect: effectOf(given),
    });
    return [
      ...entriesOf(tools).flatMap(([pattern, isOn]) => (typeof isOn === "boolean" ? rule("tools", pattern, isOn) : [])),
      ...entriesOf(typeof permission === "string" ? { "*": permission } : permission).map(([pattern, given]) =>
        rule("permission", pattern, given),
      ),
      ...(Array.isArray(permissions) ? permissions : [])
        .filter(isObject)
        .map(({ action, effect }) => rule("permissions", action, effect)),
    ];
  };
  const agents = ["agent", "agents", "mode"].flatMap((key) =>
    entriesOf(document[key]).map(([agent, holder]) => ({ agent, rules: rulesAt(holder, `${key}.${agent}.`) })),
  );
  const usual = agents.filter(({ agent }) => agent === (document.default_agent ?? "build"));
  const rules = [...rulesAt(document, ""), ...usual.flatMap((each) => each.rules)];
  const others = agents.flatMap((each) => (usual.includes(each) ? [] : each.rules));
  const stray = others.find(({ pattern, effect }) => effect !== "allow" && pattern.startsWith(prefix.slice(0, -1)));
  if (stray)
    throw new ConfigError(
      stray.place,
      "restricts it for one agent, and this turn may be that one. Use toolStore's lists",
    );
  return rules;
}

/** A statement about tools is for `<tool>:<what it acts on>`, and for an MCP tool the second is always `*`. */
function openCodePolicies(document: JsonObject, prefix: string): Rule[] {
  return policiesOf(document, "tool.use", "permission").flatMap(({ resource, effect }): Rule[] => {
    const [pattern = "", actsOn = "*"] = String(resource).split(":");
    return fits("*", actsOn, "*?") ? [{ place: "policies", pattern, prefix, effect: effectOf(effect) }] : [];
  });
}

function policiesOf(document: JsonObject, ...actions: unknown[]): JsonObject[] {
  const all = [at(document, "experimental", "policies"), document.policies].flat().filter(isObject);
  return all.filter(({ action }) => actions.includes(action));
}

function zedRules(document: JsonObject, name: string): Rule[][] {
  const chosenProfile = String(at(document, "agent", "default_profile") ?? "write");
  const profile = ["agent", "profiles", chosenProfile];
  const place = profile.join(".");
  // Zed's own two other profiles have no MCP tools.
  const hasAll = at(document, ...profile, "enable_all_context_servers") ?? !["ask", "minimal"].includes(chosenProfile);
  const all = hasAll ? [] : [["*", false] as const];
  const chosen = [...all, ...entriesOf(at(document, ...profile, "context_servers", name, "tools"))];
  // Zed confirms every call unless it is told otherwise, so only a denial there says more than no setting does.
  const usual =
    at(document, "agent", "tool_permissions", "default") === "deny" ? [["*", { default: "deny" }] as const] : [];
  const named = entriesOf(at(document, "agent", "tool_permissions", "tools"));
  const unread = named.find(([tool, given]) => tool.startsWith(`mcp:${name}:`) && entriesOf(given).some(isZedPattern));
  if (unread) throw unreadRule(`agent.tool_permissions.tools.${unread[0]}`);
  const permissions = [...usual, ...named.filter(([, given]) => at(given, "default"))];
  return [
    chosen.map(([pattern, isOn]) => ({ place, pattern, prefix: "", effect: effectOf(isOn) })),
    permissions.map(([pattern, given]) => ({
      place: "agent.tool_permissions",
      pattern,
      prefix: `mcp:${name}:`,
      effect: effectOf(at(given, "default")),
    })),
  ];
}

function isZedPattern([key, patterns]: [string, unknown]): boolean {
  return key !== "default" && key !== "always_allow" && String(patterns ?? "") !== "";
}

/** An allowlist withholds what it does not name. Gemini CLI lets arguments follow a name, in brackets. */
function listRules(place: string, patterns: string[], prefix: string, effect: Rule["effect"]): Rule[] {
  const rules = patterns.map((pattern) => ({ place, pattern: pattern.trim().replace(/\(.*\)$/s, ""), prefix, effect }));
  return effect === "allow" ? [{ place, pattern: "*", prefix, effect: "deny" }, ...rules] : rules;
}

/** Where it depends on the call's arguments, the strictest counts. What is not known is a denial. */
function effectOf(given: unknown): Rule["effect"] {
  const all = isObject(given) ? Object.values(given) : [given ?? true];
  const among = (...words: unknown[]): boolean => all.every((each) => words.includes(each));
  return among(true, "allow") ? "allow" : among(true, "allow", "ask", "confirm") ? "ask" : "deny";
}

/** Claude Code's lists can name a server by its URL or its command too. */
function isEntryFor(item: unknown, { name, reach }: ConfiguredServer): boolean {
  if (!isObject(item)) return String(item).trim().toLowerCase() === name.toLowerCase();
  if (reach?.type !== "stdio" && typeof item.serverUrl === "string")
    return fits(reach?.url.text ?? "", item.serverUrl, "*");
  const command = reach?.type === "stdio" ? [reach.command, ...reach.args.map(({ text }) => text)] : undefined;
  return (
    item.serverName === name ||
    (command !== undefined && stringsIn(item.serverCommand).join("\0") === command.join("\0"))
  );
}

function at(holder: unknown, ...path: string[]): unknown {
  return path.reduce((inner, key) => (isObject(inner) && Object.hasOwn(inner, key) ? inner[key] : undefined), holder);
}

function entriesOf(value: unknown): [string, unknown][] {
  return isObject(value) ? Object.entries(value) : [];
}
