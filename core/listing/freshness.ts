type CacheScope = "public" | "private";

/** What a server says about keeping its listing. */
export interface Hints {
  ttlMs?: number;
  cacheScope: CacheScope;
  /** The server asked for the client's roots, so the listing holds only for those. */
  usedRoots?: true;
  /** The listing holds a credential, so it goes to the caller who sent that, and is not kept. */
  credentialEchoed?: true;
}

/** One list as it came, with the hints of each page unchecked. */
export interface PagedList {
  items: unknown[];
  pages: { ttlMs?: unknown; cacheScope?: unknown }[];
}

export function hintsOf(tools: PagedList, others: PagedList[]): Hints {
  // The server SDKs send 0 on any list left unconfigured, which must not undo the tools' own hint.
  const ttls = [...ttlsOf(tools), ...others.flatMap(ttlsOf).filter((ttl) => ttl > 0)];
  const pages = [tools, ...others.filter((list) => list.items.length > 0)].flatMap((list) => list.pages);
  const isPublic = tools.pages.length > 0 && pages.every((page) => page.cacheScope === "public");
  return { ttlMs: ttls.length > 0 ? Math.min(...ttls) : undefined, cacheScope: isPublic ? "public" : "private" };
}

function ttlsOf({ pages }: PagedList): number[] {
  return pages.flatMap(({ ttlMs }) =>
    typeof ttlMs === "number" ? Math.min(Math.max(Math.floor(ttlMs), 0), Number.MAX_SAFE_INTEGER) : [],
  );
}
