import { ANONYMOUS_HEADERS } from "../../core/api/headers.ts";
import type { ParsedServer } from "../../core/api/requests.ts";
import { shortHash } from "../../core/text/hash.ts";
import type { KeyedRequest, KeyedServer } from "./keyed-request.ts";
import type { ListingInfo } from "./session.ts";

/** The plans that may use each other's listings of one server. */
export interface ShareGroup {
  /** The key of the group's shared listing. Only a plan that belongs to the group can compute it. */
  key: string;
  source: "public" | "scope";
  /** Whether it takes only what the server calls public. If not, every plan in it has said `share: scope`. */
  publicOnly: boolean;
  /** The group takes the listings of tokens that share, and no others. It never reaches beyond one scope. */
  ofTokens?: true;
}

function isAnonymous({ url, connectUrl, headers }: ParsedServer): boolean {
  const parsed = URL.parse(url);
  if (!parsed || connectUrl !== undefined || parsed.username || parsed.password || parsed.search) return false;
  return Object.keys(headers).every((name) => ANONYMOUS_HEADERS.includes(name.toLowerCase()));
}

/** The groups that a plan belongs to for one server, widest first. */
export function shareGroupsOf({ scopeHash }: KeyedRequest, { server, key, endpointHash }: KeyedServer): ShareGroup[] {
  if (scopeHash === null || server.share === "never") return [];
  const anonymous = isAnonymous(server);
  const byHint: ShareGroup = anonymous
    ? { key: shortHash("public", key, endpointHash), source: "public", publicOnly: true }
    : { key: shortHash("public", key, endpointHash, scopeHash), source: "scope", publicOnly: true };
  if (server.share === "auto") return [byHint];
  const consentKey = shortHash("consent", key, endpointHash, scopeHash, anonymous);
  return [byHint, { key: consentKey, source: "scope", publicOnly: false }];
}

/** Beside each group, the one in which this scope's tokens share. */
export function tokenGroupsOf({ scopeHash }: KeyedRequest, groups: ShareGroup[]): ShareGroup[] {
  return groups.map(({ key, publicOnly }) => ({
    key: shortHash("token", key, scopeHash),
    source: "scope",
    publicOnly,
    ofTokens: true,
  }));
}

/** Whether a caller may offer a listing to those who get it from this source, or take one from them. */
export function speaksFor({ hasToken, sharesInScope }: KeyedRequest, source: ShareGroup["source"]): boolean {
  return !hasToken || (sharesInScope && source === "scope");
}

export function admits(group: ShareGroup, listed: ListingInfo): boolean {
  return listed.confined === (group.ofTokens ?? false) && isShareable(group, listed);
}

/** Whether what the server has said lets a listing into a group, whoever has made it. */
export function isShareable(group: ShareGroup, listed: ListingInfo): boolean {
  // A group has one listing, whatever its plans' roots.
  return !listed.keyWithRoots && !listed.credentialEchoed && (listed.cacheScope === "public" || !group.publicOnly);
}

/** Where optimistic plans of one scope find what a runner has uploaded, with a key or a token that shares. */
export function sharedUploadKey(
  { scopeHash }: KeyedRequest,
  { server, key, endpointHash }: KeyedServer,
): string | undefined {
  if (scopeHash === null || !server.optimistic || server.share !== "scope") return undefined;
  return shortHash("upload", key, endpointHash, scopeHash, isAnonymous(server));
}
