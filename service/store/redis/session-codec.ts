import { randomBytes } from "node:crypto";
import type { DropReason, ErrorCode, KeyPart, Reason } from "../../../core/api/codes.ts";
import type { CachedListing, PendingListing, Session } from "../../rules/session.ts";

// The stored format. Rows without field names keep a session small; new fields go at the end of a row.
type CachedRow = [
  name: string,
  key: string,
  endpointHash: string,
  urlMarks: string[],
  digest: string,
  begunAt: number,
  checkedAt: number,
  tookMs: number,
  ttlMs: number | null,
  minTtlMs: number,
  isPublic: number,
  confined: number,
  reason: Reason,
  droppedAt: number | null,
  keyParts?: string | null,
  flags?: number,
  // Version 0.1.0 has more flags here.
  unkeyed?: string | number | null,
  rotating?: string,
];
type SessionRow = [
  generation: string,
  scopeHash: string | null,
  scopeMarks: string[],
  listings: CachedRow[],
  drops: [name: string, reason: DropReason, at: number, times?: number, changedParts?: KeyPart[]][],
  failures: [name: string, code: ErrorCode, at: number, lastAt?: number | null, key?: string | null][],
  parked?: [scopeHash: string, listings: CachedRow[]][] | null,
  called?: string[] | null,
  pending?: [name: string, reason: Reason, listBy: PendingListing["listBy"], at: number, warmUntil?: number][],
];

/** A listing's `flags`, in one number. A stored session may have 4 and 8 too, which mean nothing. */
const FLAGS = { uploaded: 1, wasReady: 2, credentialEchoed: 16 };

/** A new revision, a space, and the session as JSON. */
export function encodeSession({
  generation,
  scopeHash,
  scopeMarks,
  listings,
  drops,
  failures,
  parked,
  called,
  pending,
}: Session): string {
  const row: SessionRow = [
    generation,
    scopeHash,
    scopeMarks,
    listings.map(rowOf),
    drops.map(({ name, reason, at, times, changedParts }) =>
      changedParts ? [name, reason, at, 1, changedParts] : times ? [name, reason, at, times] : [name, reason, at],
    ),
    failures.map(({ name, code, at, lastAt, key }) => [name, code, at, lastAt, key]),
    parked?.map((scope) => [scope.scopeHash, scope.listings.map(rowOf)]),
    called,
  ];
  if (pending)
    row[8] = pending.map(({ name, reason, listBy, at, warmUntil }) =>
      warmUntil ? [name, reason, listBy, at, warmUntil] : [name, reason, listBy, at],
    );
  return `${randomBytes(9).toString("base64url")} ${JSON.stringify(row)}`;
}

/** A value that cannot be read counts as no session, and its revision lets the next plan replace it. */
export function decodeSession(value: string | null): { session: Session | undefined; revision: string } {
  const revision = /^\S*/.exec(value ?? "")?.[0] ?? "";
  if (value === null) return { session: undefined, revision };
  try {
    const [generation, scopeHash, scopeMarks, listings, drops, failures, parked, called, pending] = JSON.parse(
      value.slice(revision.length),
    ) as SessionRow;
    const session: Session = {
      generation,
      scopeHash,
      scopeMarks,
      listings: listings.map(cachedOf),
      drops: drops.map(([name, reason, at, times, changedParts]) =>
        changedParts ? { name, reason, at, changedParts } : { name, reason, at, times },
      ),
      failures: failures.map(([name, code, at, lastAt, key]) => ({
        name,
        code,
        at,
        lastAt: lastAt ?? undefined,
        key: key ?? undefined,
      })),
      parked: parked?.map(([hash, rows]) => ({ scopeHash: hash, listings: rows.map(cachedOf) })),
      called: called ?? undefined,
      pending: pending?.map(([name, reason, listBy, at, warmUntil]) => ({ name, reason, listBy, at, warmUntil })),
    };
    return { session, revision };
  } catch {
    return { session: undefined, revision };
  }
}

function rowOf(cached: CachedListing): CachedRow {
  const {
    name,
    key,
    endpointHash,
    urlMarks,
    digest,
    begunAt,
    checkedAt,
    tookMs,
    ttlMs = null,
    minTtlMs,
    reason,
  } = cached;
  const flags = (["uploaded", "wasReady", "credentialEchoed"] as const).filter((flag) => cached[flag]);
  const [isPublic, confined] = [Number(cached.cacheScope === "public"), Number(cached.confined)];
  return [
    name,
    key,
    endpointHash,
    urlMarks,
    digest,
    begunAt,
    checkedAt,
    tookMs,
    ttlMs,
    minTtlMs,
    isPublic,
    confined,
    reason,
    cached.droppedAt ?? null,
    cached.keyParts,
    flags.reduce((sum, flag) => sum + FLAGS[flag], 0),
    cached.unkeyed,
    ...((cached.rotating ? [cached.rotating] : []) as [string?]),
  ];
}

function cachedOf(row: CachedRow): CachedListing {
  const [
    name,
    key,
    endpointHash,
    urlMarks,
    digest,
    begunAt,
    checkedAt,
    tookMs,
    ttlMs,
    minTtlMs,
    isPublic,
    confined,
    reason,
    droppedAt,
    keyParts,
    firstFlags = 0,
    unkeyed,
    rotating,
  ] = row;
  const flags = firstFlags + (typeof unkeyed === "number" ? unkeyed : 0);
  return {
    name,
    key,
    endpointHash,
    urlMarks,
    digest,
    begunAt,
    checkedAt,
    tookMs,
    ttlMs: ttlMs ?? undefined,
    minTtlMs,
    cacheScope: isPublic ? "public" : "private",
    confined: confined === 1,
    reason,
    droppedAt: droppedAt ?? undefined,
    keyParts: keyParts ?? undefined,
    uploaded: (flags & FLAGS.uploaded) > 0 || undefined,
    wasReady: (flags & FLAGS.wasReady) > 0 || undefined,
    credentialEchoed: (flags & FLAGS.credentialEchoed) > 0 || undefined,
    unkeyed: typeof unkeyed === "string" ? unkeyed : undefined,
    rotating,
  };
}
