import { hash } from "node:crypto";

export function sha256(text: string): string {
  return hash("sha256", text, "hex");
}

/** A 132-bit hash of some values, safe in a key or a file name. JSON keeps the parts from running together. */
export function shortHash(...parts: unknown[]): string {
  return hash("sha256", JSON.stringify(parts), "base64url").slice(0, 22);
}
