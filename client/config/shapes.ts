import { isObject, type JsonObject } from "../../core/text/json.ts";
import { ConfigError } from "./config-error.ts";
import { Fields } from "./fields.ts";

/** Most clients use the first. VS Code uses the second, which in its `settings.json` stands under `mcp`. */
const SERVERS_KEYS = ["mcpServers", "servers", "mcp-servers", "mcp_servers"];
const REACH_KEYS = ["command", "url", "serverUrl", "httpUrl"];

/** Where a file keeps its servers. */
interface Shape {
  path: string[];
  entries: Fields;
  /** The object whose `toolStore` gives the defaults. */
  holder: Fields;
  /** The other top-level fields, where they are those of an `mcp.json`. */
  rest: JsonObject;
  /** An entry in the usual spelling. */
  entryOf(entry: JsonObject): JsonObject;
}

export function findServers(document: JsonObject): Shape {
  const top = new Fields(document, "");
  const at = (path: string[], servers: unknown, more: Partial<Shape> = {}): Shape => ({
    ...{ path, entries: new Fields(servers, path.join(".")), holder: top, rest: {}, entryOf: (entry) => entry },
    ...more,
  });
  const key = onlyKeyOf(document);
  if (key) return at([key], document[key], { rest: without(document, key, "inputs", "toolStore") });

  const { mcp, context_servers: zed } = document;
  const nestedKey = isObject(mcp) && onlyKeyOf(mcp);
  if (isObject(mcp) && nestedKey) {
    // VS Code and OpenCode both keep their servers here.
    const entryOf = (entry: JsonObject): JsonObject =>
      entry.type === "local" || entry.type === "remote" ? fromOpenCode(entry) : entry;
    return at(["mcp", nestedKey], mcp[nestedKey], { entryOf, holder: mcp.toolStore ? new Fields(mcp, "mcp") : top });
  }
  if (isObject(mcp) && !isEntry(mcp)) return at(["mcp"], mcp, { entryOf: fromOpenCode });
  if (zed !== undefined) return at(["context_servers"], zed, { entryOf: fromZed });

  const bare = without(
    document,
    "$schema",
    "toolStore",
    "settings",
    "imports",
    "autoEnableCodemode",
    "claudePlugins",
    "inputs",
  );
  if (Object.keys(bare).length === 0) return at(["mcpServers"], {}, { rest: without(document, "inputs", "toolStore") });
  if (Object.values(bare).some(isEntry))
    return at([], bare, { holder: new Fields(without(document, ...serversIn(bare)), "") });
  throw new ConfigError("the top level", 'has no "mcpServers" (or, from VS Code, "servers")');
}

function onlyKeyOf(holder: JsonObject): string | undefined {
  const [key, second] = SERVERS_KEYS.filter((each) => each in holder);
  if (second !== undefined) throw new ConfigError("the top level", `has both "${key}" and "${second}". Keep one`);
  return key;
}

/** A server may be named as one of our fields is. */
function serversIn(bare: JsonObject): string[] {
  return Object.keys(bare).filter((name) => isEntry(bare[name]));
}

function isEntry(value: unknown): boolean {
  return isObject(value) && REACH_KEYS.some((key) => typeof value[key] === "string");
}

/** OpenCode's `timeout` is left out, since it is in milliseconds where others have seconds. */
function fromOpenCode({ type, command, environment, timeout: _, ...entry }: JsonObject): JsonObject {
  const [program, ...args] = Array.isArray(command) ? command : [command];
  const launch = { command: program, args: entry.args ?? args, env: entry.env ?? environment };
  if (type === "remote") return { ...entry, type: "http" };
  return { ...entry, ...launch, type: type === "local" ? "stdio" : type };
}

/** Older versions of Zed nest the launch under `command`. */
function fromZed({ source: _source, settings: _settings, timeout: _timeout, ...entry }: JsonObject): JsonObject {
  if (!isObject(entry.command)) return entry;
  const { path, ...launch } = entry.command;
  return { ...entry, ...launch, command: path };
}

function without(object: JsonObject, ...keys: string[]): JsonObject {
  return Object.fromEntries(Object.entries(object).filter(([key]) => !keys.includes(key)));
}
