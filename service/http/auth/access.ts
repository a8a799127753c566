import { timingSafeEqual } from "node:crypto";
import type { Scope } from "../../../core/api/requests.ts";
import { hashScope, scopePairs } from "../../../core/api/scope.ts";
import { hashSessionId } from "../../rules/keyed-request.ts";
import { Refusal } from "../problem.ts";
import { digestOf, type Key } from "./keys.ts";
import { type Grant, readToken } from "./tokens.ts";

export const DEFAULT_TENANT = "default";

export interface Principal {
  tenant: string;
  role: Key["role"];
  /** Absent where the service has no keys. */
  key?: Key;
  /** Present for a session token. */
  grant?: Grant;
}

/** How long after it has expired a token may still say that a listing is wrong, which can only make a turn cold. */
export const LATE_REPORT_MS = 86_400_000;

export function authenticate(authorization: string | undefined, keys: Key[], graceMs = 0): Principal {
  if (keys.length === 0) return { tenant: DEFAULT_TENANT, role: "admin" };
  const presented = /^Bearer +(\S+)$/i.exec(authorization ?? "")?.[1];
  if (presented === undefined) throw new Refusal(401, "unauthorized", "Send a key as Authorization: Bearer <key>.");

  // Digests have one length, and every key is compared, so the time says nothing about any of them.
  const digest = digestOf(presented);
  const [key] = keys.filter((each) => timingSafeEqual(each.digest, digest));
  if (key) return { tenant: key.tenant, role: key.role, key };

  const token = readToken(presented, keys);
  if (!token) throw new Refusal(401, "unauthorized", "The key or token is not known.");
  if (hasExpired(token, graceMs)) throw tokenExpired();
  return { tenant: token.key.tenant, role: "runner", ...token };
}

export function hasExpired({ grant }: Pick<Principal, "grant">, graceMs = 0): boolean {
  return grant !== undefined && Date.now() >= grant.expiresAt + graceMs;
}

export function tokenExpired(): Refusal {
  return new Refusal(401, "token_expired", "The session token has expired.");
}

export function requireAdmin({ role }: Principal): void {
  if (role !== "admin") throw new Refusal(403, "forbidden", "This needs an admin key.");
}

export function requireSession({ grant }: Principal, sessionId: string): void {
  if (grant && grant.sessionHash !== hashSessionId(sessionId))
    throw new Refusal(403, "forbidden", "The token is for another session.");
}

export function requireScope({ grant }: Principal, scope: Scope | null | undefined): void {
  if (grant && grant.scopeHash !== hashScope(scopePairs(scope)))
    throw new Refusal(403, "forbidden", "The token is for another scope.", "scope");
}
