import { ListingError } from "./failure.ts";
import { sha256 } from "./hash.ts";
import { canonicalJson } from "./json.ts";
import { LIMITS } from "./limits.ts";
import type { Changes, Listing } from "./schemas/replies.ts";

/** A listing as it is stored and sent: JSON, ready for the socket. */
export interface Content {
  digest: string;
  bytes: Buffer;
}

export function contentOf(listing: Listing): Content {
  const bytes = Buffer.from(JSON.stringify(listing));
  if (bytes.length > LIMITS.listingBytes) throw listingTooLarge();
  return { digest: digestOf(listing), bytes };
}

export function listingTooLarge(): ListingError {
  return new ListingError("too_large", `The listing is larger than ${LIMITS.listingBytes / 2 ** 20} MiB.`);
}

/** Blind to the order of object keys and of the three lists, and to nothing else. */
export function digestOf({ tools, resources, prompts, ...rest }: Listing): string {
  const lists = [tools, resources, prompts].map((items) => items.map((item) => sha256(canonicalJson(item))).sort());
  return sha256(canonicalJson([lists, rest])).slice(0, 32);
}

export function changesBetween(before: Buffer, after: Buffer): Changes {
  const [old, now] = [definitions(before), definitions(after)];
  return {
    added: [...now.keys()].filter((name) => !old.has(name)),
    removed: [...old.keys()].filter((name) => !now.has(name)),
    changed: [...now.keys()].filter((name) => old.has(name) && old.get(name) !== now.get(name)),
  };
}

function definitions(bytes: Buffer): Map<string, string> {
  const { tools } = JSON.parse(bytes.toString()) as Listing;
  return new Map(tools.map((tool) => [tool.name, sha256(canonicalJson(tool))]));
}
