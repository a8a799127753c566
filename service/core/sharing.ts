import type { Ask, Wanted } from "./ask.ts";
import { nameOf } from "./hash.ts";
import { ANONYMOUS_HEADERS } from "./headers.ts";
import type { ParsedServer } from "./schemas/requests.ts";
import type { Listed } from "./session.ts";

/** Plans that may use each other's listings of a server. Only those that belong can name it. */
export interface Circle {
  name: string;
  source: "public" | "scope";
  /** Whether it takes only what the server calls public, or anything, because every plan in it says `share: scope`. */
  publicOnly: boolean;
}

function isAnonymous({ url, connectUrl, headers }: ParsedServer): boolean {
  const parsed = URL.parse(url);
  if (!parsed || connectUrl !== undefined || parsed.username || parsed.password || parsed.search) return false;
  return Object.keys(headers).every((name) => ANONYMOUS_HEADERS.includes(name.toLowerCase()));
}

/** The circles that a plan belongs to for one server, widest first. */
export function circlesOf(ask: Ask, { server, key, endpoint }: Wanted): Circle[] {
  if (ask.scope === null || server.share === "never") return [];
  const anonymous = isAnonymous(server);
  const byHint: Circle = anonymous
    ? { name: nameOf("public", key, endpoint), source: "public", publicOnly: true }
    : { name: nameOf("public", key, endpoint, ask.scope), source: "scope", publicOnly: true };
  if (server.share === "auto") return [byHint];
  return [byHint, { name: nameOf("consent", key, endpoint, ask.scope, anonymous), source: "scope", publicOnly: false }];
}

export function admits(circle: Circle, listed: Listed): boolean {
  return !listed.confined && (listed.cacheScope === "public" || !circle.publicOnly);
}
