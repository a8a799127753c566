import { isObject, type JsonObject } from "../../service/core/json.ts";
import { LIMITS } from "../../service/core/limits.ts";
import { ConfigError } from "./config-error.ts";
import { Fields } from "./fields.ts";
import { type ConfigSource, parseDocument } from "./parse-document.ts";
import { readDefaults } from "./plan-fields.ts";
import { type ConfiguredServer, readServer } from "./read-server.ts";
import type { Context } from "./variables.ts";

/** Pi, Claude and Cursor use the first; VS Code the second, which in its `settings.json` stands under `mcp`. */
const SERVERS_KEYS = ["mcpServers", "servers", "mcp-servers", "mcp_servers"];

export interface Config {
  servers: ConfiguredServer[];
  /** The top-level fields that are the agent's own business, such as `settings`. */
  rest: JsonObject;
}

/** Reads an `mcp.json` in any of the shapes that people save. It throws `ConfigError`, and runs nothing. */
export async function readConfig(source: ConfigSource, context: Context): Promise<Config> {
  const document = new Fields(await parseDocument(source), "the top level").raw;
  const nested = isObject(document.mcp) && !SERVERS_KEYS.some((key) => key in document) ? document.mcp : undefined;
  const [key, second] = SERVERS_KEYS.filter((each) => each in (nested ?? document));
  if (key === undefined) throw new ConfigError("the top level", 'has no "mcpServers" (or, from VS Code, "servers")');
  if (second !== undefined) throw new ConfigError("the top level", `has both "${key}" and "${second}". Keep one`);

  const entries = new Fields((nested ?? document)[key], nested ? `mcp.${key}` : key);
  if (entries.keys.length > LIMITS.servers)
    throw new ConfigError(entries.place, `has more than ${LIMITS.servers} servers`);
  if (entries.keys.some((name) => name === "" || name.length > 256)) {
    throw new ConfigError(entries.place, "a server's name must be 1 to 256 characters");
  }
  // VS Code's `settings.json` may have it beside the servers, or at the very top.
  const defaults = readDefaults(nested?.toolStore ? new Fields(nested, "mcp") : new Fields(document, ""));
  return {
    servers: entries.keys.map((name) => readServer(name, entries.object(name), defaults, context)),
    rest: nested
      ? {}
      : Object.fromEntries(Object.entries(document).filter(([field]) => ![key, "inputs", "toolStore"].includes(field))),
  };
}
