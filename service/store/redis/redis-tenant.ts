import type { LRUCache } from "lru-cache";
import type { Marks, Stamp } from "../../rules/marks.ts";
import type { Session } from "../../rules/session.ts";
import {
  HISTORY,
  MOST_MARKS,
  type Noted,
  type RecordsRead,
  type RecordWrite,
  type SessionRead,
  type SharedRecord,
  type Sighting,
  type StoreLimits,
  type TenantStore,
} from "../store.ts";
import type { Batch, Tallies, Tier } from "../tallies.ts";
import type { Connection } from "./connection.ts";
import type { FailoverGuard } from "./failover.ts";
import type { Keys, Shard } from "./keys.ts";
import { RedisContent } from "./redis-content.ts";
import { RedisTallies } from "./redis-tallies.ts";
import { decodeSession, encodeSession } from "./session-codec.ts";

/** A name, its number, a name, its number... */
type Pairs = (string | number)[];
type Stamped<T> = [now: Stamp, bornAt: Stamp, marks: Pairs, found: T];

export class RedisTenant implements TenantStore {
  readonly content: RedisContent;
  readonly #tallies: RedisTallies;
  /** The marks and the index outlive all that they speak of. */
  readonly #shardTtlMs: number;

  constructor(
    private readonly connection: Connection,
    private readonly guard: FailoverGuard,
    private readonly keys: Keys,
    private readonly limits: StoreLimits,
    hot: LRUCache<string, Buffer>,
  ) {
    this.#shardTtlMs = Math.max(limits.idleMs, limits.markLifeMs) + 2_000;
    this.content = new RedisContent(connection, keys.home, limits, this.#shardTtlMs, hot);
    this.#tallies = new RedisTallies(connection, keys.home, this.#shardTtlMs);
  }

  async readSession(name: string, marks: string[], touch: boolean): Promise<SessionRead> {
    const args = [this.#shardTtlMs, marks.join(" "), name, touch ? this.limits.idleMs : 0];
    const read = await this.guard.onPrimary(() =>
      this.connection.run<Stamped<string | null>>("readSession", this.#sessionKeys(name), args),
    );
    const { session, revision } = decodeSession(read[3]);
    return { now: read[0], marks: marksOf(read), session, revision };
  }

  async swapSession(
    name: string,
    revision: string,
    next: Session | undefined,
  ): Promise<{ evicted: Session[] } | "conflict"> {
    const { idleMs, maxSessions } = this.limits;
    const most = Math.ceil(maxSessions / this.keys.shards.length);
    const value = next ? encodeSession(next) : "";
    const args = [this.#shardTtlMs, name, revision, value, idleMs, most, this.keys.shardOf(name).sessionPrefix];
    const evicted = await this.connection.run<string[] | null>("swapSession", this.#sessionKeys(name), args);
    return evicted ? { evicted: evicted.flatMap((gone) => decodeSession(gone).session ?? []) } : "conflict";
  }

  async mark(name: string, session?: string): Promise<void> {
    const { home, shards } = this.keys;
    const args = [this.#shardTtlMs, name, this.limits.markLifeMs, MOST_MARKS];
    const markIn = ({ marks }: Shard): Promise<void> =>
      this.guard.mark(() => this.connection.run("mark", [marks], args));
    // The shard with the shared records goes first. Otherwise a plan could read its session just after that shard's mark, find an old
    // shared listing not yet marked, and hold it as checked.
    await markIn(home);
    const others = (session === undefined ? shards : [this.keys.shardOf(session)]).filter((shard) => shard !== home);
    await Promise.all(others.map(markIn));
  }

  getContent(names: string[]): Promise<(Buffer | undefined)[]> {
    return this.content.get(names);
  }

  putContent(name: string, bytes: Buffer): Promise<Buffer> {
    return this.content.put(name, bytes);
  }

  async readRecords(keys: string[], marks: string[]): Promise<RecordsRead> {
    const args = [this.#shardTtlMs, marks.join(" ")];
    const read = await this.guard.onPrimary(() =>
      this.connection.run<Stamped<(string | null)[]>>("readRecords", this.#recordKeys(keys), args),
    );
    return { now: read[0], marks: marksOf(read), records: read[3].map(recordOf) };
  }

  async writeRecords(writes: RecordWrite[]): Promise<boolean> {
    const args = writes.flatMap(({ rank, ifRank, ttlMs, body }) => [
      rank,
      ifRank ?? "",
      ttlMs,
      body === null ? "" : JSON.stringify(body),
    ]);
    const keys = this.#recordKeys(writes.map(({ key }) => key));
    return (await this.connection.run<number>("writeRecords", keys, [this.#shardTtlMs, ...args])) === 1;
  }

  async noteListing(id: string, lineage: string, sighting: Sighting, byApiKey: boolean): Promise<Noted | undefined> {
    const { marks, history } = this.keys.home;
    const text = [sighting.begunAt, sighting.content, sighting.address, Number(sighting.narrowed ?? false)].join(" ");
    const args = [
      this.#shardTtlMs,
      id,
      lineage,
      text,
      Number(byApiKey),
      HISTORY.names,
      HISTORY.lineages,
      HISTORY.keptMs,
    ];
    type Reply = [now: Stamp, hasBaseline: number, earlier: string | null] | null;
    const noted = await this.connection.run<Reply>("noteListing", [marks, ...history], args);
    return noted ? { now: noted[0], hasBaseline: noted[1] === 1, earlier: sightingOf(noted[2]) } : undefined;
  }

  async keepBaseline(digest: string, bytes: Buffer, byApiKey: boolean): Promise<void> {
    const args = [digest, bytes, Number(byApiKey), HISTORY.baselineBytes, HISTORY.lineages * 2, HISTORY.keptMs];
    await this.connection.run("keepBaseline", this.keys.home.history, args);
  }

  async readBaseline(digest: string): Promise<Buffer | undefined> {
    const [, , , key] = this.keys.home.history;
    return (await this.connection.send(key, (redis) => redis.hgetBuffer(key, digest))) ?? undefined;
  }

  async readHistory(id: string): Promise<{ latest?: Sighting; changes: string }> {
    const [latestKey, changesKey] = this.keys.home.history;
    const read = (key: string): Promise<string | null> => this.connection.send(key, (redis) => redis.hget(key, id));
    const [latest, changes] = await Promise.all([read(latestKey), read(changesKey)]);
    return { latest: sightingOf(latest), changes: changes ?? "" };
  }

  async swapChanges(id: string, before: string, next: string): Promise<boolean> {
    const [latest, changes] = this.keys.home.history;
    return (await this.connection.run("swapChanges", [latest, changes], [id, before, next, HISTORY.keptMs])) === 1;
  }

  tally(batch: Batch): Promise<void> {
    return this.#tallies.add(batch);
  }

  tallies(tier: Tier, count: number): Promise<Tallies> {
    return this.#tallies.read(tier, count);
  }

  async usage(): Promise<{ sessions: number; bytes: number }> {
    const usage = { sessions: 0, bytes: 0 };
    const add = async ({ sessionIndex, contentIndex }: Shard): Promise<void> => {
      const [sessions, bytes] = await this.connection.run<[number, number]>(
        "usage",
        [sessionIndex, contentIndex],
        [this.limits.idleMs],
      );
      usage.sessions += sessions;
      usage.bytes += bytes;
    };
    await Promise.all(this.keys.shards.map(add));
    return usage;
  }

  #sessionKeys(name: string): [string, ...string[]] {
    const { marks, sessionIndex, sessionPrefix } = this.keys.shardOf(name);
    return [marks, sessionIndex, sessionPrefix + name];
  }

  #recordKeys(keys: string[]): [string, ...string[]] {
    const { marks, recordPrefix } = this.keys.home;
    return [marks, ...keys.map((key) => recordPrefix + key)];
  }
}

function marksOf([, bornAt, stamps]: Stamped<unknown>): Marks {
  return { bornAt, stamps: mapOf(stamps) };
}

function mapOf(pairs: Pairs): Map<string, number> {
  const map = new Map<string, number>();
  for (let i = 0; i < pairs.length; i += 2) map.set(String(pairs[i]), Number(pairs[i + 1]));
  return map;
}

function sightingOf(value: string | null): Sighting | undefined {
  const [begunAt, content, address, narrowed] = value?.split(" ") ?? [];
  if (content === undefined) return undefined;
  return { begunAt: Number(begunAt), content, address, narrowed: narrowed === "1" || undefined };
}

function recordOf(value: string | null): SharedRecord | undefined {
  const [, rank, writtenAt, body] = /^(\d+) (\d+) (.*)$/s.exec(value ?? "") ?? [];
  return body === undefined ? undefined : { rank: Number(rank), writtenAt: Number(writtenAt), body: JSON.parse(body) };
}
