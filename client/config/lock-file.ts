import { LIMITS } from "../../core/api/limits.ts";
import { withSortedSets } from "../../core/listing/compare-tools.ts";
import { REDACTED } from "../../core/listing/secrets.ts";
import { byCodeUnit, canonicalJson, isObject, type JsonObject } from "../../core/text/json.ts";
import { visibleJson } from "../../core/text/visible.ts";
import { ConfigError } from "./config-error.ts";
import { type ConfigSource, parseDocument } from "./parse-document.ts";

// `mcp.lock.json`, which is a stored format.

const VERSION = 1;
const SHAPE = 'an object with "version" and "servers", as "pin" writes it';

export interface LockedServer {
  instructions?: string;
  tools: (JsonObject & { name: string })[];
}

/** By the server's name. */
export type Lock = Map<string, LockedServer>;

/** A lock that cannot be used. */
export class LockError extends ConfigError {
  constructor(
    place: string,
    readonly complaint: string,
  ) {
    super(place, complaint);
    this.message = `lock: ${this.message}`;
  }
}

/** Any fault throws `LockError`, since to pass over one could let a tool through. */
export async function readLock(source: ConfigSource): Promise<Lock> {
  const { document, repeats } = await parseDocument(source, SHAPE).catch(asLockError);
  if (repeats[0]) asLockError(repeats[0].error);
  if (document.version === undefined) throw new LockError("the top level", `must be ${SHAPE}`);
  if (document.version !== VERSION)
    throw new LockError("version", `must be ${VERSION}. A later one needs a later mcp-tool-store`);
  const servers = Object.entries(objectAt(fieldsAt(document, "", ["version", "servers"]).servers, "servers"));
  if (servers.length > LIMITS.servers) throw new LockError("servers", `has more than ${LIMITS.servers}`);
  return new Map(servers.map(([name, entry]) => [name, readServer(entry, `servers.${name}`)]));
}

/** The same text for the same tools, in whatever order they came, so that a change is a small diff. */
export function lockText(lock: Lock): string {
  const servers = [...lock]
    .sort(([a], [b]) => byCodeUnit(a, b))
    .map(([name, { instructions, tools }]) => {
      const sorted = tools.toSorted((a, b) => byCodeUnit(a.name, b.name));
      return [
        name,
        {
          instructions,
          tools: sorted.map((tool) => ({ name: tool.name, ...JSON.parse(canonicalJson(withSortedSets(tool))) })),
        },
      ];
    });
  return `${visibleJson({ version: VERSION, servers: Object.fromEntries(servers) })}\n`;
}

function readServer(entry: unknown, place: string): LockedServer {
  const { instructions, tools } = fieldsAt(entry, place, ["instructions", "tools"]);
  if (instructions !== undefined && typeof instructions !== "string")
    throw new LockError(`${place}.instructions`, "must be text");
  if (!Array.isArray(tools) || tools.length > LIMITS.listItems)
    throw new LockError(`${place}.tools`, `must be a list of up to ${LIMITS.listItems} tools`);
  if (JSON.stringify(entry).length > LIMITS.listingBytes)
    throw new LockError(place, `is larger than a listing can be, which is ${LIMITS.listingBytes / 2 ** 20} MiB`);
  const names = new Set<string>();
  for (const [i, tool] of tools.entries()) {
    const at = `${place}.tools[${i}]`;
    const { name, inputSchema } = objectAt(tool, at);
    if (typeof name !== "string" || name === "") throw new LockError(`${at}.name`, "must be text");
    // Two names may differ only in the credentials that were left out of them.
    if (names.size === names.add(name).size && !name.includes(REDACTED))
      throw new LockError(`${at}.name`, "is given twice");
    objectAt(inputSchema, `${at}.inputSchema`);
  }
  return { instructions, tools };
}

function fieldsAt(value: unknown, place: string, known: string[]): JsonObject {
  const fields = objectAt(value, place);
  const unknown = Object.keys(fields).find((key) => !known.includes(key));
  if (unknown === undefined) return fields;
  throw new LockError(place ? `${place}.${unknown}` : unknown, `is not a known field. These are: ${known.join(", ")}`);
}

function objectAt(value: unknown, place: string): JsonObject {
  if (isObject(value)) return value;
  throw new LockError(place, "must be an object");
}

function asLockError(error: unknown): never {
  throw error instanceof ConfigError ? new LockError(error.place, error.message.slice(error.place.length + 2)) : error;
}
