import { hashOf } from "../../core/content.ts";
import type { Changes, Listing } from "../../core/schemas/replies.ts";
import { contentKey, type ListingInfo } from "../../core/session.ts";
import { mapInSlices } from "../../timing/map-in-slices.ts";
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
  if (!before) return undefined;
  const [old, now] = [await toolHashes(before), await toolHashes(bytes)];
  return {
    added: [...now.keys()].filter((name) => !old.has(name)),
    removed: [...old.keys()].filter((name) => !now.has(name)),
    changed: [...now.keys()].filter((name) => old.has(name) && old.get(name) !== now.get(name)),
  };
}

async function toolHashes(bytes: Buffer): Promise<Map<string, string>> {
  const { tools } = JSON.parse(bytes.toString()) as Listing;
  return new Map(await mapInSlices(tools, (tool) => [tool.name, hashOf(tool)] as const));
}
