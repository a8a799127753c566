import { LIST_NAMES, type ListName } from "../api/codes.ts";
import { failureOf, ListingError } from "../api/failure.ts";
import type { RawListing } from "../api/requests.ts";
import { type Hints, hintsOf, type PagedList } from "../listing/freshness.ts";
import { settleWithin } from "../time/settle-within.ts";
import { isMethodNotFound, NeedsStreamError, RpcError } from "./errors.ts";
import type { Greeting, Send } from "./handshake.ts";
import { readPages } from "./pages.ts";

const NOTHING: PagedList = { items: [], pages: [] };
const GRACE_MS = 2_000;

export interface Found {
  listing: RawListing;
  hints: Hints;
}

/** Tools are asked for whatever the server says, since some serve them without advertising them. */
export function advertisedLists({ capabilities }: Greeting): ListName[] {
  return ["tools", ...(["resources", "prompts"] as const).filter((name) => capabilities[name])];
}

/** Reads the lists of one connection, side by side. */
export async function readLists(
  send: Send,
  { cacheScope, ...greeting }: Greeting,
  wanted: readonly ListName[] = LIST_NAMES,
): Promise<Found> {
  const begun = performance.now();
  const warnings: { code: string }[] = [];
  const without = (code: string): PagedList => {
    warnings.push({ code });
    return NOTHING;
  };
  const advertised = advertisedLists(greeting).filter((name) => wanted.includes(name));
  const list = async (name: ListName): Promise<PagedList> =>
    advertised.includes(name) ? readPages(send, name) : NOTHING;

  const reading = {
    tools: list("tools").catch((error: unknown) => {
      if (hasNoTools(greeting, error)) return NOTHING;
      throw error;
    }),
    resources: list("resources").catch((error: unknown) => {
      if (isMethodNotFound(error)) return without("resources_unsupported");
      throw incomplete(error);
    }),
    prompts: list("prompts"),
    // With `null` the server has said that it has no such list. After any other failure that is not known.
    templates: advertised.includes("resources")
      ? readPages(send, "resourceTemplates").catch((error: unknown) => (isMethodNotFound(error) ? null : undefined))
      : Promise.resolve(undefined),
  };
  reading.resources.catch(() => {});
  reading.prompts.catch(() => {});
  // In this order, so that when all fail alike the failure is named for what it is, and not `incomplete`.
  const tools = await reading.tools;
  const resources = await reading.resources;
  // The turn can do without prompts and templates, so a list that hangs gets only as long again as the others took.
  const grace = Math.max(GRACE_MS, performance.now() - begun);
  const lateTemplates = settleWithin(reading.templates, grace);
  const prompts = await settleWithin(reading.prompts, grace).then(
    (found) => found ?? without("prompts_failed"),
    (error: unknown) => {
      if (isOurRefusal(failureOf(error))) throw error;
      return without(isMethodNotFound(error) ? "prompts_unsupported" : "prompts_failed");
    },
  );
  const templates = await lateTemplates;
  const items = { tools: tools.items, resources: resources.items, prompts: prompts.items };
  return {
    listing: { ...items, resourceTemplates: templates === null ? null : templates?.items, ...greeting, warnings },
    hints: hintsOf(tools, [
      resources,
      prompts,
      templates ?? NOTHING,
      { items: cacheScope === undefined ? [] : [greeting], pages: [{ cacheScope }] },
    ]),
  };
}

/** A server that advertises other lists and no tools may refuse the request with any code. */
function hasNoTools({ capabilities: { tools, resources, prompts } }: Greeting, error: unknown): boolean {
  if (tools || !(error instanceof RpcError)) return false;
  return isMethodNotFound(error) || (Boolean(resources || prompts) && error.failure.httpStatus === undefined);
}

/** Pi makes tools of resources, so a listing without them would offer the model less than Pi alone. */
function incomplete(error: unknown): unknown {
  const { message, ...details } = failureOf(error);
  if (isOurRefusal(details) || error instanceof NeedsStreamError) return error;
  return new ListingError("incomplete", `The resources could not be listed. ${message}`, details);
}

/** A limit of ours is no fault of one list's, and ends the whole listing. */
function isOurRefusal({ code }: { code: string }): boolean {
  return code === "too_large" || code === "overloaded";
}
