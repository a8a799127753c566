import { createHmac, timingSafeEqual } from "node:crypto";
import type { Key } from "./keys.ts";

const SHAPE = /^(mts1\.([\w-]{22})\.([\w-]{22})\.(s?)(\d{1,16}))\.([\w-]{43})$/;

/** A grant holds only hashes, so a token tells its holder nothing. */
export interface Grant {
  sessionHash: string;
  scopeHash: string;
  expiresAt: number;
  /** What it lists may reach the other sessions of its scope. */
  shares: boolean;
}

/** Signed with the admin's key and stored nowhere: any replica can check it, and it dies with that key. */
export function mintToken(key: Key, { sessionHash, scopeHash, expiresAt, shares }: Grant): string {
  const claims = `mts1.${sessionHash}.${scopeHash}.${shares ? "s" : ""}${expiresAt}`;
  return `${claims}.${sign(key, claims)}`;
}

export function readToken(token: string, keys: Key[]): { key: Key; grant: Grant } | undefined {
  const [, claims, sessionHash = "", scopeHash = "", sharing, expiresAt, signature = ""] = SHAPE.exec(token) ?? [];
  if (claims === undefined) return undefined;
  const given = Buffer.from(signature);
  const key = keys.find((each) => each.role === "admin" && timingSafeEqual(given, Buffer.from(sign(each, claims))));
  return key && { key, grant: { sessionHash, scopeHash, expiresAt: Number(expiresAt), shares: sharing === "s" } };
}

function sign({ secret, tenant }: Key, claims: string): string {
  return createHmac("sha256", secret).update(`${tenant} ${claims}`).digest("base64url");
}
