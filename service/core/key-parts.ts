import { KEY_PARTS, type KeyPart } from "./codes.ts";
import { shortHash } from "./hash.ts";
import { canonicalJson } from "./json.ts";
import { type KeyedRequest, type KeyedServer, stableHeaders, unreadLists } from "./keyed-request.ts";

/** Short, since sessions store them and they only explain: reuse goes by the whole key. */
const PART_LENGTH = 3;

/** The hashes of the parts of a server's key, joined. */
export function keyPartsOf({ server, policy }: KeyedServer, { body }: KeyedRequest, usedRoots: boolean): string {
  const parts: Record<KeyPart, unknown> = {
    url: server.url,
    type: server.type,
    policy,
    capabilities: [canonicalJson(body.clientCapabilities), unreadLists(server)],
    headers: stableHeaders(server),
    roots: body.roots,
  };
  return KEY_PARTS.filter((part) => usedRoots || part !== "roots")
    .map((part) => shortHash(parts[part]).slice(0, PART_LENGTH))
    .join("");
}

export function partsThatDiffer(before: string, now: string): KeyPart[] {
  const at = (parts: string, i: number): string => parts.slice(i * PART_LENGTH, (i + 1) * PART_LENGTH);
  return KEY_PARTS.filter((_, i) => at(before, i) !== "" && at(before, i) !== at(now, i));
}
