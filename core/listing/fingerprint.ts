import type { Scope } from "../api/requests.ts";
import { sha256 } from "../text/hash.ts";
import { byCodeUnit, canonicalJson, sortedSet } from "../text/json.ts";

interface Toolset {
  scope?: Scope | null;
  servers: readonly { name: string; url: string; allowedTools?: readonly string[] | null }[];
}

/** Names a toolset. Harnesses compute the same value, so the recipe is fixed; it has no part in reuse. */
export function fingerprint({ scope, servers }: Toolset): string {
  const named = servers
    .map(({ allowedTools, name, url }) => ({ allowedTools: allowedTools ? sortedSet(allowedTools) : null, name, url }))
    .sort((a, b) => byCodeUnit(a.name, b.name));
  return sha256(`{"scope":${canonicalJson(scope ?? {})},"servers":${JSON.stringify(named)},"version":1}`);
}
