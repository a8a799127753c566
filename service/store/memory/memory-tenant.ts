import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import { type Marks, msOf, type Stamp } from "../../rules/marks.ts";
import type { Session } from "../../rules/session.ts";
import {
  digestOf,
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
import { MemoryTallies } from "./memory-tallies.ts";
import { RecencyMap } from "./recency-map.ts";

const RECORD_BYTES = 32 * 1024 * 1024;

export class MemoryTenant implements TenantStore {
  readonly #sessions = new RecencyMap<{ session: Session; revision: string }>();
  readonly #content = new RecencyMap<Buffer>();
  readonly #marks = new RecencyMap<Stamp>();
  readonly #records = new LRUCache<string, { json: string; until: number }>({
    maxSize: RECORD_BYTES,
    sizeCalculation: ({ json }, key) => json.length + key.length,
  });
  readonly #histories = new LRUCache<string, { latest: Sighting; changes: string }>({ max: HISTORY.names });
  readonly #lineages = new LRUCache<string, Sighting>({ max: HISTORY.lineages });
  readonly #baselines = new LRUCache<string, Buffer>({
    max: HISTORY.lineages * 2,
    maxSize: HISTORY.baselineBytes,
    sizeCalculation: ({ length }) => length,
  });
  readonly #tallies = new MemoryTallies();
  #bytes = 0;
  #bornAt: Stamp = 0;
  #last: Stamp = 0;

  constructor(
    private readonly limits: StoreLimits,
    private readonly clock: () => number,
  ) {}

  async readSession(name: string, marks: string[], touch: boolean): Promise<SessionRead> {
    const now = this.#stamp();
    const stored = this.#sessions.get(name);
    if (stored && touch) this.#sessions.use(name, stored, msOf(now));
    return { now, marks: this.#marksOf(marks), session: stored?.session, revision: stored?.revision ?? "" };
  }

  async swapSession(
    name: string,
    revision: string,
    next: Session | undefined,
  ): Promise<{ evicted: Session[] } | "conflict"> {
    const now = this.#stamp();
    const stored = this.#sessions.get(name);
    if ((stored?.revision ?? "") !== revision) return "conflict";
    if (!next) this.#sessions.delete(name);
    else if (stored) Object.assign(stored, { session: next, revision: randomUUID() });
    else this.#sessions.use(name, { session: next, revision: randomUUID() }, msOf(now));
    const evicted = this.#sessions.shed(() => this.#sessions.size > this.limits.maxSessions);
    return { evicted: evicted.map(({ session }) => session) };
  }

  async mark(name: string): Promise<void> {
    const now = this.#stamp();
    this.#marks.use(name, now, msOf(now));
    const horizon = msOf(now) - this.limits.markLifeMs;
    const pruned = this.#marks.shed((usedAt) => usedAt < horizon || this.#marks.size > MOST_MARKS);
    this.#bornAt = pruned.at(-1) ?? this.#bornAt;
  }

  async getContent(names: string[]): Promise<(Buffer | undefined)[]> {
    const now = msOf(this.#stamp());
    return names.map((name) => {
      const bytes = this.#content.get(name);
      if (bytes) this.#content.use(name, bytes, now);
      return bytes;
    });
  }

  async putContent(name: string, bytes: Buffer): Promise<Buffer> {
    const now = msOf(this.#stamp());
    const first = this.#content.get(name);
    if (!first && bytes.length > this.limits.maxBytes) return bytes;
    if (!first) this.#bytes += bytes.length;
    this.#content.use(name, first ?? bytes, now);
    this.#shedContent(() => this.#bytes > this.limits.maxBytes);
    return first ?? bytes;
  }

  async readRecords(keys: string[], marks: string[]): Promise<RecordsRead> {
    const now = this.#stamp();
    return { now, marks: this.#marksOf(marks), records: keys.map((key) => this.#record(key, now)) };
  }

  async writeRecords(writes: RecordWrite[]): Promise<boolean> {
    const now = this.#stamp();
    const rankAt = (key: string): Stamp => this.#record(key, now)?.rank ?? 0;
    if (writes.some(({ key, ifRank }) => ifRank !== undefined && ifRank !== rankAt(key))) return false;
    for (const { key, rank, body, ttlMs, ifRank } of writes) {
      if (ifRank === undefined && rankAt(key) > rank) continue;
      if (body === null) this.#records.delete(key);
      else this.#records.set(key, { json: JSON.stringify({ rank, writtenAt: now, body }), until: msOf(now) + ttlMs });
    }
    return true;
  }

  async noteListing(id: string, lineage: string, sighting: Sighting, byApiKey: boolean): Promise<Noted | undefined> {
    const [known, earlier] = [this.#histories.peek(id), this.#lineages.peek(lineage)];
    const isStranger = !byApiKey && known && known.latest.address !== sighting.address;
    if ((isStranger && !earlier) || (!known && !byApiKey && this.#histories.size >= HISTORY.names)) return undefined;
    const later = (other = sighting): Sighting => (other.begunAt > sighting.begunAt ? other : sighting);
    if (!isStranger) this.#histories.set(id, { latest: later(known?.latest), changes: known?.changes ?? "" });
    if (byApiKey || earlier || this.#lineages.size < HISTORY.lineages) this.#lineages.set(lineage, later(earlier));
    return { now: this.#stamp(), earlier, hasBaseline: this.#baselines.get(digestOf(sighting)) !== undefined };
  }

  async keepBaseline(digest: string, bytes: Buffer, byApiKey: boolean): Promise<void> {
    const baselines = this.#baselines;
    const isFull = (): boolean =>
      baselines.calculatedSize + bytes.length > baselines.maxSize || baselines.size >= baselines.max;
    if (isFull()) {
      const latest = [...this.#histories.values()].map((history) => history.latest);
      const used = new Set([...latest, ...this.#lineages.values()].map(digestOf));
      for (const each of [...baselines.keys()]) if (!used.has(each)) baselines.delete(each);
    }
    if (byApiKey || !isFull()) baselines.set(digest, bytes);
  }

  async readBaseline(digest: string): Promise<Buffer | undefined> {
    return this.#baselines.peek(digest);
  }

  async readHistory(id: string): Promise<{ latest?: Sighting; changes: string }> {
    return { changes: "", ...this.#histories.peek(id) };
  }

  async swapChanges(id: string, before: string, next: string): Promise<boolean> {
    const known = this.#histories.peek(id);
    if (known?.changes !== before) return false;
    known.changes = next;
    return true;
  }

  async tally(batch: Batch): Promise<void> {
    this.#tallies.add(batch, msOf(this.#stamp()));
  }

  async tallies(tier: Tier, count: number): Promise<Tallies> {
    return this.#tallies.read(tier, count, msOf(this.#stamp()));
  }

  async usage(): Promise<{ sessions: number; bytes: number }> {
    this.#stamp();
    return { sessions: this.#sessions.size, bytes: this.#bytes };
  }

  /** Also lets go of what has idled out by now, as Redis's TTLs would. */
  #stamp(): Stamp {
    this.#last = Math.max(Math.floor(this.clock()) * 1000, this.#last + 1);
    const isIdle = (usedAt: number): boolean => usedAt + this.limits.idleMs <= msOf(this.#last);
    this.#sessions.shed(isIdle);
    this.#shedContent(isIdle);
    return this.#last;
  }

  #shedContent(shouldGo: (usedAt: number) => boolean): void {
    this.#content.shed((usedAt, bytes) => {
      const goes = shouldGo(usedAt);
      if (goes) this.#bytes -= bytes.length;
      return goes;
    });
  }

  #marksOf(names: string[]): Marks {
    const stamps = new Map<string, Stamp>();
    for (const name of names) {
      const stamp = this.#marks.get(name);
      if (stamp !== undefined) stamps.set(name, stamp);
    }
    return { bornAt: this.#bornAt, stamps };
  }

  #record(key: string, now: Stamp): SharedRecord | undefined {
    const stored = this.#records.get(key);
    return stored && stored.until > msOf(now) ? (JSON.parse(stored.json) as SharedRecord) : undefined;
  }
}
