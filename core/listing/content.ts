import { ListingError } from "../api/failure.ts";
import { LIMITS } from "../api/limits.ts";
import type { Listing } from "../api/replies.ts";
import { sha256 } from "../text/hash.ts";
import { canonicalJson } from "../text/json.ts";
import { stringifyExactly, untagLongNumbers } from "../text/long-numbers.ts";

/** A listing as it is stored and sent: JSON, ready for the socket. */
export interface Content {
  digest: string;
  bytes: Buffer;
}

export function hashOf(item: unknown): string {
  return sha256(untagLongNumbers(canonicalJson(item)));
}

export function listsOf({ tools, resources, prompts }: Listing): unknown[][] {
  return [tools, resources, prompts];
}

/**
 * The digest is blind to the order of object keys and of the lists, and to nothing else. Hashing the items is
 * most of the work, so a caller that must not block can bring the hashes.
 */
export function contentOf(
  listing: Listing,
  itemHashes: string[][] = listsOf(listing).map((items) => items.map(hashOf)),
): Content {
  const bytes = Buffer.from(stringifyExactly(listing));
  if (bytes.length > LIMITS.listingBytes) throw listingTooLarge();
  const resourceTemplates = listing.resourceTemplates === null ? null : listing.resourceTemplates?.map(hashOf).sort();
  const rest = { ...listing, tools: undefined, resources: undefined, prompts: undefined, resourceTemplates };
  return { digest: hashOf([itemHashes.map((hashes) => hashes.toSorted()), rest]).slice(0, 32), bytes };
}

export function listingTooLarge(): ListingError {
  return new ListingError("too_large", `The listing is larger than ${LIMITS.listingBytes / 2 ** 20} MiB.`);
}
