import { LIMITS } from "../../core/api/limits.ts";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { ConfigError } from "./config-error.ts";
import { Fields } from "./fields.ts";
import { projectRootOf } from "./folders.ts";
import { type ConfigSource, parseDocument } from "./parse-document.ts";
import { readDefaults, type StoreFields } from "./plan-fields.ts";
import { type ConfiguredServer, readServer } from "./read-server.ts";
import { findServers } from "./shapes.ts";
import type { Context } from "./variables.ts";

export interface Config {
  servers: ConfiguredServer[];
  /** The top-level fields that are the agent's own business, such as `settings`. */
  rest: JsonObject;
  /** The whole file, for other clients' restrictions. */
  document: JsonObject;
  /** The part of `document` that holds the servers. */
  entries?: unknown;
  /** The top-level `toolStore`. Its policy also holds for any server that the agent adds to the file's. */
  defaults: StoreFields;
}

/**
 * Reads an `mcp.json` in any of the shapes that people save, and runs nothing. Throws `ConfigError` only where the
 * file as a whole cannot be used. A server with a fault of its own is switched off, and has it under `invalid`.
 */
export async function readConfig(source: ConfigSource, context: Context): Promise<Config> {
  const { document, repeats } = await parseDocument(source);
  const top = new Fields(document, "").raw;
  // Beside Amazon Q's list of `tools`, that name is for those which it runs without asking.
  if (context.dialect.isAnyClients && Array.isArray(top.tools)) delete top.allowedTools;
  // In Claude Code's own file, a project's entry replaces the user's.
  const local =
    context.dialect.isAnyClients && top.projects && Object(top.projects)[projectRootOf(context.cwd)]?.mcpServers;
  if (isObject(local)) top.mcpServers = { ...Object(top.mcpServers), ...local };
  const { path, entries, holder, rest, entryOf } = findServers(top);
  const isInServer = (repeat: string[]): boolean =>
    repeat.length > path.length && path.every((key, i) => repeat[i] === key);
  const stray = repeats.find(
    (repeat) => !isInServer(repeat.path) || !Object.hasOwn(entries.raw, repeat.path[path.length] ?? ""),
  );
  if (stray) throw stray.error;
  const defaults = readDefaults(holder);

  const servers = entries.keys.map((name, i) => {
    const read = (): Fields => {
      // Of two keys only the last would count, and a policy may be in the first.
      const repeat = repeats.find((each) => each.path[path.length] === name);
      if (repeat) throw repeat.error;
      if (i >= LIMITS.servers)
        throw new ConfigError(entries.placeOf(name), `is past the limit of ${LIMITS.servers} servers`);
      if (name === "" || name.length > 256)
        throw new ConfigError(entries.place, "a server's name must be 1 to 256 characters");
      const given = entries.raw[name];
      return new Fields(isObject(given) ? entryOf(given) : given, entries.placeOf(name));
    };
    return readServer(name, read, defaults, context);
  });
  const held = path.length > 0 ? path.reduce<unknown>((inner, key) => Object(inner)[key], top) : undefined;
  return { servers, rest, document: top, entries: held, defaults };
}

export function hasPolicy({ plan }: Pick<ConfiguredServer, "plan">): boolean {
  return Boolean(plan.allowedTools || plan.deniedTools?.length || plan.askTools?.length);
}
