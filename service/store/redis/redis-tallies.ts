import { shortHash } from "../../../core/text/hash.ts";
import { msOf, type Stamp } from "../../rules/marks.ts";
import { type Batch, emptyTally, MOST_NAMES, OTHERS, type Tallies, type Tally, TIERS, type Tier } from "../tallies.ts";
import type { Connection } from "./connection.ts";
import type { Shard } from "./keys.ts";

// The stored format. A bucket is two hashes. One has the basic counts. The other has `<field>` for a total,
// `<id> <field>` for a server's count, `<id> ` for its name as JSON, and `#names`. The others' id is empty.

const DAY_MS = 86_400_000;
const ID_LENGTH = 10;

type Hash = Record<string, string>;

export class RedisTallies {
  constructor(
    private readonly connection: Connection,
    private readonly home: Shard,
    private readonly shardTtlMs: number,
  ) {}

  async add({ sender, servers, ...rest }: Batch): Promise<void> {
    const { marks, tallyPrefix } = this.home;
    const batch = {
      ...rest,
      // A name is JSON within JSON, since Lua's parser refuses half a surrogate pair.
      servers: [...servers].map(([name, counts]) => ({ id: idOf(name), name: JSON.stringify(name), counts })),
      tiers: TIERS.map((tier) => ({ ...tier, ...this.#prefixesOf(tier) })),
      mostNames: MOST_NAMES,
      serialTtlMs: DAY_MS,
      sinceTtlMs: 8 * DAY_MS,
    };
    const keys: [string, ...string[]] = [marks, `${tallyPrefix}from:${sender}`, `${tallyPrefix}since`];
    await this.connection.run("tally", keys, [this.shardTtlMs, JSON.stringify(batch)]);
  }

  /** One bucket at a time, so that a full week holds up neither Redis nor this process. */
  async read(tier: Tier, count: number): Promise<Tallies> {
    const { marks, tallyPrefix } = this.home;
    const { basicPrefix, prefix } = this.#prefixesOf(tier);
    const [now, since] = await this.connection.run<[Stamp, string | null]>(
      "tallyTimes",
      [marks, `${tallyPrefix}since`],
      [this.shardTtlMs],
    );
    const hashAt = (key: string): Promise<Hash> => this.connection.send(key, (redis) => redis.hgetall(key));
    const buckets: Tallies["buckets"] = [];
    const last = Math.floor(msOf(now) / tier.bucketMs);
    for (let index = last - count + 1; index <= last; index++) {
      const [basic, rest] = await Promise.all([hashAt(basicPrefix + index), hashAt(prefix + index)]);
      buckets.push({ at: index * tier.bucketMs, ...tallyOf(basic, rest) });
    }
    return { since: since === null ? undefined : Number(since), buckets };
  }

  /** The minutes' basic counts are stored under the bare prefix. */
  #prefixesOf({ bucketMs }: Tier): { basicPrefix: string; prefix: string } {
    const [{ tallyPrefix }, minutes] = [this.home, bucketMs / 60_000];
    return {
      basicPrefix: minutes === 1 ? tallyPrefix : `${tallyPrefix}${minutes}:basic:`,
      prefix: `${tallyPrefix}${minutes}:`,
    };
  }
}

function idOf(name: string): string {
  return name === OTHERS ? "" : shortHash(name).slice(0, ID_LENGTH);
}

function tallyOf(basic: Hash, rest: Hash): Tally {
  const tally = emptyTally();
  for (const [field, count] of Object.entries(basic)) tally.basic[field] = Number(count);
  const byId = new Map<string, Tally["totals"]>();
  for (const [key, value] of Object.entries(rest)) {
    const [id = "", field] = key.split(" ");
    if (field === undefined && key !== "#names") tally.totals[key] = Number(value);
    if (!field) continue;
    const counts = byId.get(id) ?? {};
    counts[field] = Number(value);
    byId.set(id, counts);
  }
  for (const [id, counts] of byId) tally.servers.set(JSON.parse(rest[`${id} `] ?? '""'), counts);
  return tally;
}
