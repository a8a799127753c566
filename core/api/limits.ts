const MiB = 1024 * 1024;

export const LIMITS = {
  requestBytes: MiB,
  uploadBytes: 32 * MiB,
  /** An `mcp.json` or a lock. */
  documentBytes: 32 * MiB,
  /** An `envFile` or a file of keys. */
  smallFileBytes: MiB,
  servers: 128,
  requestItems: 100_000,
  scopePairs: 64,
  depth: 100,
  /** Parsed JSON can take twenty times its text, so values are counted as well as bytes. */
  jsonValues: 2_000_000,
  listingBytes: 16 * MiB,
  listItems: 10_000,
  pages: 1_000,
  /** The secrets of one server. Each is sought in the whole listing. */
  secrets: 128,
  /** The variables and files that one command is checked by. */
  unkeyed: 1_000,
  replyBytes: 64 * MiB,
  listingMs: 30_000,
  defaultDeadlineMs: 10_000,
  deadlineMs: 60_000,
  staleWindowMs: 3_600_000,
  /** The oldest listing that an optimistic plan is served. */
  optimisticAgeMs: 86_400_000,
  /** The scopes of one session, the parked ones included. */
  scopes: 8,
  statsHours: 168,
} as const;
