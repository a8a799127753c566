import type { Reason } from "../../core/api/codes.ts";
import type { Changes } from "../../core/api/replies.ts";
import type { KeyedServer } from "../rules/keyed-request.ts";
import { type CachedListing, cachedOf, contentKey, type ListingInfo } from "../rules/session.ts";
import type { PlanContext } from "./context.ts";
import { confirmUpload, noteListing } from "./history.ts";
import { type Committed, commitListing, type Fence, type Stale } from "./session/commit.ts";
import type { Offer } from "./single-flight/records.ts";

// The one way to borrow another plan's listing, and the one way to keep a listing in a session.

interface Found {
  status: "listed" | "uploaded" | "borrowed";
  listed: ListingInfo;
  bytes: Buffer;
}

export type Borrowed = Found & Pick<Offer, "source"> & { status: "borrowed" };

interface Occasion {
  reason: Reason;
  /** No turn has waited for the listing. */
  wasReady: boolean | undefined;
  previous?: CachedListing;
  stale?: Stale;
}

interface Kept {
  cached: CachedListing;
  /** The bytes that were stored first under the digest, so that the order of tools does not change. */
  bytes: Buffer;
  changes?: Changes;
  committed: Committed;
}

/** Returns undefined where the content is gone. A runner's content is copied from its uploader's session to this one. */
export async function borrow(context: PlanContext, { listed, uploader, source }: Offer): Promise<Borrowed | undefined> {
  const key = contentKey(listed, uploader ?? context.request.sessionHash);
  const [found] = (await context.tryStoreBriefly((store) => store.getContent([key]))) ?? [];
  if (!found) return undefined;
  const copy = uploader ? await context.tryStoreBriefly(() => storeContent(context, listed, found)) : undefined;
  return { status: "borrowed", listed, bytes: copy ?? found, source };
}

/** Stores the content, commits the listing to the session, and puts it into the server's history. */
export async function keep(
  context: PlanContext,
  fence: Fence,
  keyed: KeyedServer,
  found: Found,
  { reason, wasReady, previous, stale }: Occasion,
): Promise<Kept> {
  const { status, listed } = found;
  const { request, tenant, caller } = context;
  const cached = cachedOf(listed, keyed, request, { checkedAt: fence.checkedAt, reason, wasReady });
  // Of a listing that holds a credential the session keeps only that fact, as the reason for its next plan.
  if (listed.credentialEchoed)
    return { cached, bytes: found.bytes, committed: await commitListing(context, fence, cached, stale) };

  // The changes come first, since storing the new content may evict the old.
  const changes = await changesSince(context, previous, listed.digest, found.bytes);
  const bytes = status === "borrowed" ? found.bytes : await storeContent(context, listed, found.bytes);
  const kept = { cached, bytes, changes, committed: await commitListing(context, fence, cached, stale) };
  if (status === "uploaded" && kept.committed.status === "fenced") return kept;

  const isSame = previous?.digest === listed.digest;
  if (status !== "borrowed" && previous && previous.begunAt < listed.begunAt)
    tenant.emit({ type: "relisted", caller, server: keyed.server.name, isSame });
  // What another session has listed is news only to a scope that had something else.
  const isNews = status !== "borrowed" || (previous && !isSame && !listed.confined);
  if (status === "uploaded" && request.hasToken) confirmUpload(context, keyed, { listed, bytes }, previous);
  else if (isNews) noteListing(context, keyed, { listed, bytes }, previous);
  return kept;
}

export async function loadContent(context: PlanContext, listed: ListingInfo): Promise<Buffer | undefined> {
  const key = contentKey(listed, context.request.sessionHash);
  return (await context.tryStore((store) => store.getContent([key])))?.[0];
}

/** Returns undefined where there was no previous listing, or its content is gone. */
export async function changesSince(
  context: PlanContext,
  previous: ListingInfo | undefined,
  digest: string,
  bytes: Buffer,
): Promise<Changes | undefined> {
  if (!previous) return undefined;
  if (previous.digest === digest) return { added: [], removed: [], changed: [] };
  const before = await loadContent(context, previous);
  return before && context.tenant.preflighter.compare(before, bytes);
}

async function storeContent(context: PlanContext, listed: ListingInfo, bytes: Buffer): Promise<Buffer> {
  const key = contentKey(listed, context.request.sessionHash);
  return (await context.tryStore((store) => store.putContent(key, bytes))) ?? bytes;
}
