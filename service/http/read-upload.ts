import { UploadRequest } from "../../core/api/requests.ts";
import { mayHoldLongNumber, parseExactly } from "../../core/text/long-numbers.ts";
import { cleanUpload, type UploadReader } from "../plan/listing/clean-upload.ts";
import { asBuffer } from "../plan/listing/transfer.ts";
import { Refusal } from "./problem.ts";
import { parseBody } from "./read-body.ts";
import { validate } from "./validate.ts";

/** This runs on either thread, so a refusal is a value: an error would lose its class on the way. */
export const readUpload: UploadReader = async (body) => {
  try {
    const upload = validate(UploadRequest, parseBody(asBuffer(body)));
    const text = new TextDecoder().decode(body);
    // Only the listings keep their long numbers: the other fields have been checked as plain ones.
    const exact = mayHoldLongNumber(text) ? (parseExactly(text) as typeof upload) : undefined;
    for (const [i, each] of upload.listings.entries()) each.listing = exact?.listings[i]?.listing ?? each.listing;
    return await cleanUpload(upload);
  } catch (error) {
    if (error instanceof Refusal) return { problem: error.problem };
    throw error;
  }
};
