import { UploadRequest } from "../core/schemas/requests.ts";
import { cleanUpload, type UploadReader } from "../planning/listing/clean-upload.ts";
import { asBuffer } from "../planning/listing/hand-over.ts";
import { Refusal } from "./problem.ts";
import { parseBody } from "./read-body.ts";
import { validate } from "./validate.ts";

/** It runs on either thread, so a refusal is a value: an error would lose its class on the way. */
export const readUpload: UploadReader = async (body) => {
  try {
    return await cleanUpload(validate(UploadRequest, parseBody(asBuffer(body))));
  } catch (error) {
    if (error instanceof Refusal) return { problem: error.problem };
    throw error;
  }
};
