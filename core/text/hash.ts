import { hash } from "node:crypto";
import { memoize } from "./memoize.ts";

export function sha256(text: string | Uint8Array): string {
  return hash("sha256", text, "hex");
}

/** A 132-bit hash of some values, safe in a key or a file name. JSON keeps the parts from running together. */
export function shortHash(...parts: unknown[]): string {
  return shortHashOf(JSON.stringify(parts));
}

/** The same, for values that plan after plan has. They stay in memory for a while, so none may be a credential. */
export function memoizedHash(...parts: unknown[]): string {
  return remembered(JSON.stringify(parts));
}

function shortHashOf(json: string): string {
  return hash("sha256", json, "base64url").slice(0, 22);
}

const remembered = memoize(shortHashOf);
