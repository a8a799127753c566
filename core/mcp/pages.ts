import type { ListName } from "../api/codes.ts";
import { ListingError } from "../api/failure.ts";
import { LIMITS } from "../api/limits.ts";
import type { PagedList } from "../listing/freshness.ts";
import { isObject, type JsonObject } from "../text/json.ts";
import { garbled, RpcError } from "./errors.ts";
import type { Send } from "./handshake.ts";

const INVALID_PARAMS = -32602;

/** Templates are read wherever resources are. */
type PagedName = ListName | "resourceTemplates";

export function methodOf(name: PagedName): string {
  return name === "resourceTemplates" ? "resources/templates/list" : `${name}/list`;
}

/** Reads one list to its end. Returns the whole list, or throws. */
export async function readPages(send: Send, name: PagedName): Promise<PagedList> {
  const list: PagedList = { items: [], pages: [] };
  const cursors = new Set<string>();
  let firstPage: unknown[] = [];
  let cursor: unknown;
  do {
    if (list.pages.length === LIMITS.pages) throw tooMany(`${LIMITS.pages} pages of ${name}`);
    // An empty cursor is valid, yet some servers mean "the end" by it, and then refuse it or start again.
    const mayBeTheEnd = cursor === "";
    let page: JsonObject;
    try {
      page = await send(methodOf(name), cursor === undefined ? undefined : { cursor });
    } catch (error) {
      if (mayBeTheEnd && error instanceof RpcError && error.rpcCode === INVALID_PARAMS) break;
      if (list.pages.length === 0 || !(error instanceof RpcError)) throw error;
      // No longer an RpcError: "method not found" on a later page must not pass for an empty list.
      throw new ListingError(error.failure.code, error.message, error.failure);
    }
    const items = itemsOf(page, name);
    if (mayBeTheEnd && namesOf(items) === namesOf(firstPage)) break;
    if (list.items.length + items.length > LIMITS.listItems) throw tooMany(`${LIMITS.listItems} ${name}`);
    if (list.pages.length === 0) firstPage = items;
    list.items.push(...items);
    list.pages.push({ ttlMs: page.ttlMs, cacheScope: page.cacheScope });

    cursor = page.nextCursor ?? undefined;
    if (cursor === "" && mayBeTheEnd && items.length === 0) break;
    if (cursor !== "" && cursors.size === cursors.add(JSON.stringify(cursor)).size) {
      throw garbled(`its list of ${name} repeats a cursor`);
    }
  } while (cursor !== undefined);
  return list;
}

function itemsOf(page: JsonObject, name: PagedName): unknown[] {
  const items = page[name];
  // Go writes an empty slice as `null`.
  if (items === null) return [];
  if (!Array.isArray(items)) throw garbled(`no list of ${name}`);
  return items;
}

function namesOf(items: unknown[]): string {
  return JSON.stringify(items.map((item) => (isObject(item) ? JSON.stringify([item.name, item.uri]) : "")).sort());
}

function tooMany(what: string): ListingError {
  return new ListingError("too_large", `The listing has more than ${what}.`);
}
