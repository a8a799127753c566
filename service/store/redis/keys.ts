const FORMAT = "v1";

/** A fixed number, so that an invalidation can reach every shard at a fixed cost. */
const CLUSTER_SHARDS = 16;

/** The keys under one hash tag, which one script may use together. */
export interface Shard {
  marks: string;
  sessionIndex: string;
  sessionPrefix: string;
  contentIndex: string;
  contentPrefix: string;
  recordPrefix: string;
  tallyPrefix: string;
  history: [latest: string, changes: string, lineages: string, baselines: string];
}

/**
 * Where a tenant's keys are. Sessions spread over the shards, each with its own marks and index. What they have in
 * common (content, shared records, tallies, histories) is in the first. No text of a caller's is in a key, only hashes.
 */
export class Keys {
  readonly home: Shard;
  readonly shards: Shard[];

  constructor(prefix: string, tenant: string, isCluster: boolean) {
    const shard = (index: number): Shard => {
      const base = `${prefix}:${FORMAT}:{${tenant}:${index}}:`;
      return {
        marks: `${base}marks`,
        sessionIndex: `${base}sessions`,
        sessionPrefix: `${base}s:`,
        contentIndex: `${base}contents`,
        contentPrefix: `${base}c:`,
        recordPrefix: `${base}b:`,
        tallyPrefix: `${base}t:`,
        history: [`${base}h:latest`, `${base}h:changes`, `${base}h:lineages`, `${base}h:baselines`],
      };
    };
    this.home = shard(0);
    this.shards = [this.home, ...Array.from({ length: isCluster ? CLUSTER_SHARDS - 1 : 0 }, (_, i) => shard(i + 1))];
  }

  /** A session's name is a hash already, so its first byte spreads evenly. */
  shardOf(session: string): Shard {
    if (this.shards.length === 1) return this.home;
    return this.shards[(Buffer.from(session, "base64url")[0] ?? 0) % this.shards.length] ?? this.home;
  }
}

export function healthKey(prefix: string): string {
  return `${prefix}:${FORMAT}:{health}`;
}
