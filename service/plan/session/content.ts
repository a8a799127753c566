import type { Changes } from "../../../core/api/replies.ts";
import { contentKey, type ListingInfo } from "../../rules/session.ts";
import type { PlanContext } from "../context.ts";

export async function loadContent(context: PlanContext, listed: ListingInfo): Promise<Buffer | undefined> {
  const key = contentKey(listed, context.request.sessionHash);
  return (await context.tryStore((store) => store.getContent([key])))?.[0];
}

/** Gives the bytes to serve. Those stored first under a digest stay, so that the order of tools does not change. */
export async function storeContent(context: PlanContext, listed: ListingInfo, bytes: Buffer): Promise<Buffer> {
  const key = contentKey(listed, context.request.sessionHash);
  return (await context.tryStore((store) => store.putContent(key, bytes))) ?? bytes;
}

/** The content of a listing that another plan offers. A confined one is copied from its `uploader`'s session to this one. */
export async function takeShared(
  context: PlanContext,
  listed: ListingInfo,
  uploader: string | undefined,
): Promise<Buffer | undefined> {
  const key = contentKey(listed, uploader ?? context.request.sessionHash);
  const [found] = (await context.tryStoreBriefly((store) => store.getContent([key]))) ?? [];
  return (found && uploader && (await context.tryStoreBriefly(() => storeContent(context, listed, found)))) || found;
}

/** There are none to tell where there was no previous listing, or its content is gone. */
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
