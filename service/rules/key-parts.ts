import type { KeyPart } from "../../core/api/codes.ts";
import { shortHash } from "../../core/text/hash.ts";
import { canonicalJson } from "../../core/text/json.ts";
import { type KeyedRequest, type KeyedServer, stableHeaders, unreadLists } from "./keyed-request.ts";

/** Short, since sessions store them and they only explain: reuse goes by the whole key. */
const PART_LENGTH = 3;
/** In the order in which they are stored. A command has no headers, and its folder takes their place. */
const STORED = ["url", "type", "policy", "capabilities", "headers", "roots"] as const;

/** The hashes of the parts of a server's key, joined. */
export function keyPartsOf({ server, policy }: KeyedServer, { body }: KeyedRequest, usedRoots: boolean): string {
  const parts: Record<(typeof STORED)[number], unknown> = {
    url: server.url,
    type: server.type,
    policy,
    capabilities: [canonicalJson(body.clientCapabilities), unreadLists(server)],
    headers: server.cwdHash ?? stableHeaders(server),
    roots: body.roots,
  };
  return STORED.filter((part) => usedRoots || part !== "roots")
    .map((part) => shortHash(parts[part]).slice(0, PART_LENGTH))
    .join("");
}

/** The parts of a server's key that are not as they were stored. An older release stored none. */
export function changedPartsOf(
  before: string | undefined,
  keyed: KeyedServer,
  request: KeyedRequest,
): KeyPart[] | undefined {
  if (before === undefined) return undefined;
  const now = keyPartsOf(keyed, request, true);
  const at = (parts: string, i: number): string => parts.slice(i * PART_LENGTH, (i + 1) * PART_LENGTH);
  const differing = STORED.filter((_, i) => at(before, i) !== "" && at(before, i) !== at(now, i));
  if (keyed.server.cwdHash === undefined || differing.includes("type")) return differing;
  // The URL that our runner gives a command is a hash of how it is started, its folder included.
  const own = keyed.server.cwdHash && differing.includes("headers") ? "folder" : "command";
  return differing.flatMap((part) => (part === "url" ? own : part === "headers" && differing[0] === "url" ? [] : part));
}
