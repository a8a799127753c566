import type { Marks, Stamp } from "../rules/marks.ts";
import type { Session } from "../rules/session.ts";
import type { Batch, Tallies, Tier } from "./tallies.ts";

/** The only error that a store throws. A write that ended so may still take effect later. */
export class StoreUnavailableError extends Error {
  override name = "StoreUnavailableError";
}

export interface StoreLimits {
  /** Per tenant. */
  maxSessions: number;
  /** Per tenant. */
  maxBytes: number;
  idleMs: number;
  maxAgeMs: number;
  /** How long an invalidation's mark is kept. */
  markLifeMs: number;
}

export interface SessionRead {
  now: Stamp;
  marks: Marks;
  session: Session | undefined;
  /** Random for each write; empty where there is no session. */
  revision: string;
}

/** A short-lived record that a tenant's sessions have in common: a shared listing, a lease, a backoff. */
export interface SharedRecord<T = unknown> {
  /** The stamp of the work that it comes from. */
  rank: Stamp;
  writtenAt: Stamp;
  body: T;
}

export interface RecordWrite {
  key: string;
  rank: Stamp;
  /** `null` deletes the record. */
  body: unknown;
  ttlMs: number;
  /** The rank that must be there now, 0 for none. If one write's is not, none is made. */
  ifRank?: Stamp;
}

export interface RecordsRead {
  now: Stamp;
  marks: Marks;
  records: (SharedRecord | undefined)[];
}

/** The bounds of a tenant's histories. */
export const HISTORY = {
  names: 100,
  /** The pairs of a scope and a server key whose last listing is remembered. */
  lineages: 1_000,
  /** A baseline is such a listing's tools and instructions, compressed. */
  baselineBytes: 16 * 1024 * 1024,
  /** Only so that the keys of a tenant that has gone do not stay for good. */
  keptMs: 400 * 86_400_000,
} as const;

export interface Noted {
  now: Stamp;
  earlier?: Sighting;
  /** The listing that was noted has a baseline. */
  hasBaseline: boolean;
}

export function digestOf({ content }: Sighting): string {
  return content.split(".")[0] as string;
}

/** A listing, as a server's history remembers it. */
export interface Sighting {
  begunAt: Stamp;
  /** The name of its content, which begins with its digest. */
  content: string;
  /** A hash of where it was listed. Version 0.1.0 stored none. */
  address?: string;
  /** The listing was made under a tool policy. */
  narrowed?: true;
}

/**
 * One tenant's part of a store. It makes steps atomic and holds no reuse rule.
 *
 * On a Cluster a session and the shared records can be on different masters, so a stamp is compared only with marks from the
 * same kind of call: `readSession`'s with `readSession`'s, and `readRecords`'s with `readRecords`'s.
 */
export interface TenantStore {
  /** One round trip. With `touch`, the session counts as planned now. */
  readSession(sessionHash: string, marks: string[], touch: boolean): Promise<SessionRead>;
  /** Replaces or deletes a session if it is still at `revision`, and gives the sessions evicted to make room. */
  swapSession(
    sessionHash: string,
    revision: string,
    next: Session | undefined,
  ): Promise<{ evicted: Session[] } | "conflict">;

  /** Stamps a mark for the shared records, and then for one session or for all. Its cost does not depend on their number. */
  mark(name: string, sessionHash?: string): Promise<void>;

  /** Counts as a use of each. Content that this process holds costs no round trip. */
  getContent(names: string[]): Promise<(Buffer | undefined)[]>;
  /** Returns the bytes that stand under the name, which are the first ever put there. */
  putContent(name: string, bytes: Buffer): Promise<Buffer>;

  readRecords(keys: string[], marks: string[]): Promise<RecordsRead>;
  /** Whether the `ifRank`s held. A write without one gives way, silently, to a record of a higher rank. */
  writeRecords(writes: RecordWrite[]): Promise<boolean>;

  /**
   * Makes a listing the latest of a server's name and of a lineage, unless they have a later one, and gives what the
   * lineage had. A key's listing makes room for itself. A token's evicts nothing, and has to be of the address that the
   * name has, or of a lineage that is known. Where it is not noted, nothing is given.
   */
  noteListing(id: string, lineage: string, sighting: Sighting, byApiKey: boolean): Promise<Noted | undefined>;
  /** Keeps a baseline for as long as a lineage or a name has its digest. Only a key's evicts one that is in use. */
  keepBaseline(digest: string, bytes: Buffer, byApiKey: boolean): Promise<void>;
  readBaseline(digest: string): Promise<Buffer | undefined>;
  /** `changes` is empty where there are none. */
  readHistory(id: string): Promise<{ latest?: Sighting; changes: string }>;
  /** Replaces a name's changes if they are still `before`. */
  swapChanges(id: string, before: string, next: string): Promise<boolean>;

  tally(batch: Batch): Promise<void>;
  /** The last `count` buckets of a tier. */
  tallies(tier: Tier, count: number): Promise<Tallies>;
  usage(): Promise<{ sessions: number; bytes: number }>;
}

export interface Store {
  tenant(name: string): TenantStore;
  isUp(): boolean;
  close(): Promise<void>;
}

/** Beyond this many marks the oldest go, and all that is older than they were becomes void. */
export const MOST_MARKS = 100_000;
