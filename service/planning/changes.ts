import { hashOf } from "../core/content.ts";
import type { Changes, Listing } from "../core/schemas/replies.ts";
import { contentKey, type ListingInfo } from "../core/session.ts";
import { mapInSlices } from "../timing/map-in-slices.ts";
import type { PlanContext } from "./context.ts";

/** `undefined` where there was no previous listing, or its content is gone. */
export async function changesSince(
  context: PlanContext,
  previous: ListingInfo | undefined,
  digest: string,
  bytes: Buffer,
): Promise<Changes | undefined> {
  if (!previous) return undefined;
  if (previous.digest === digest) return { added: [], removed: [], changed: [] };
  const [before] =
    (await context.attempt((store) => store.getContent([contentKey(previous, context.request.sessionHash)]))) ?? [];
  if (!before) return undefined;
  const [old, now] = [await definitions(before), await definitions(bytes)];
  return {
    added: [...now.keys()].filter((name) => !old.has(name)),
    removed: [...old.keys()].filter((name) => !now.has(name)),
    changed: [...now.keys()].filter((name) => old.has(name) && old.get(name) !== now.get(name)),
  };
}

async function definitions(bytes: Buffer): Promise<Map<string, string>> {
  const { tools } = JSON.parse(bytes.toString()) as Listing;
  return new Map(await mapInSlices(tools, (tool) => [tool.name, hashOf(tool)] as const));
}
