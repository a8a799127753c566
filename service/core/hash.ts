import { hash } from "node:crypto";

export function sha256(text: string): string {
  return hash("sha256", text, "hex");
}

/** A 132-bit name for some values, safe in a key or a file name. JSON keeps the parts from running together. */
export function nameOf(...parts: unknown[]): string {
  return hash("sha256", JSON.stringify(parts), "base64url").slice(0, 22);
}
