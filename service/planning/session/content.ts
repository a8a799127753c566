import type { Changes } from "../../core/schemas/replies.ts";
import { contentKey, type ListingInfo } from "../../core/session.ts";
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
