import { closeSync, openSync, readSync } from "node:fs";
import { causeOf } from "../../core/text/system-error.ts";

const CHUNK_BYTES = 256 * 1024;

/** A user's file, which may be a pipe with no size and no end. Its error follows the file's name. */
export function readUpTo(file: string, mostBytes: number): Buffer {
  const chunks: Buffer[] = [];
  let handle: number | undefined;
  try {
    handle = openSync(file, "r");
    for (let total = 0; total <= mostBytes; ) {
      const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
      const length = readSync(handle, chunk);
      if (length === 0) return Buffer.concat(chunks);
      chunks.push(Buffer.from(chunk.subarray(0, length)));
      total += length;
    }
  } catch (error) {
    throw new Error(`cannot be read: ${causeOf(error)}`);
  } finally {
    if (handle !== undefined) closeSync(handle);
  }
  throw new Error(`is larger than ${mostBytes / 2 ** 20} MiB`);
}
