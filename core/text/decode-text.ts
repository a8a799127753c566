import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";

/** A file's text: UTF-8, unless a byte order mark says UTF-16. Its error follows the file's name, and quotes nothing. */
export function decodeText(bytes: Uint8Array): string {
  try {
    const text = new TextDecoder(getBOMEncoding(bytes) ?? "utf-8", { fatal: true }).decode(bytes);
    // UTF-16 with no mark is valid UTF-8 too, with a NUL beside each letter.
    if (!text.includes("\0")) return text;
  } catch {
    // The message below says what to do, and the decoder's does not.
  }
  throw new Error("has an encoding that is not read. Save it as UTF-8");
}
