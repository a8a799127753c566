import { failureOf } from "../../../core/api/failure.ts";
import type { Failure, Problem } from "../../../core/api/replies.ts";
import type { ParsedUploadRequest } from "../../../core/api/requests.ts";
import { policyOf } from "../../../core/listing/policy.ts";
import { type Cleaned, clean } from "./preflighter.ts";

type CleanListing = Omit<ParsedUploadRequest["listings"][number], "listing"> &
  (Omit<Cleaned, "credentialEchoed"> | { failure: Failure });

/** An upload whose listings are ready to store, or have failed. It is plain data, so that a thread can make it. */
export interface CleanUpload extends Omit<ParsedUploadRequest, "listings"> {
  listings: CleanListing[];
}

/** Parses, checks and cleans the body of an upload. */
export type UploadReader = (body: Uint8Array) => Promise<CleanUpload | { problem: Problem }>;

export async function cleanUpload(request: ParsedUploadRequest): Promise<CleanUpload> {
  const listings: CleanListing[] = [];
  for (const server of request.servers) {
    const given = request.listings.find(({ name }) => name === server.name);
    if (!given) continue;
    const { listing, ...hints } = given;
    const cleaning = clean(listing, { server, policy: policyOf(server, request.unattended) });
    listings.push({ ...hints, ...(await cleaning.catch((error: unknown) => ({ failure: failureOf(error) }))) });
  }
  return { ...request, listings };
}
