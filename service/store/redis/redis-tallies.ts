import { shortHash } from "../../core/hash.ts";
import { type Batch, emptyTally, MOST_NAMES, OTHERS, type Tallies, type Tally, TIERS, type Tier } from "../tallies.ts";
import type { Connection } from "./connection.ts";
import type { Shard } from "./keys.ts";

// The stored format. A bucket is two hashes. One has the basic counts. The other has `<field>` for a total,
// `<id> <field>` for a server's count, `<id> ` for its name as JSON, and `#names`. The others' id is empty.

const DAY_MS = 86_400_000;
const ID_LENGTH = 10;

/** A field, its value, a field, its value... */
type Hash = string[];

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

  async read(tier: Tier, count: number): Promise<Tallies> {
    const { basicPrefix, prefix } = this.#prefixesOf(tier);
    const [since, buckets] = await this.connection.run<[string | null, [number, Hash, Hash][]]>(
      "readTallies",
      [this.home.marks, `${this.home.tallyPrefix}since`],
      [this.shardTtlMs, basicPrefix, prefix, tier.bucketMs, count],
    );
    return {
      since: since === null ? undefined : Number(since),
      buckets: buckets.map(([index, basic, rest]) => ({ at: index * tier.bucketMs, ...tallyOf(basic, rest) })),
    };
  }

  /** The minutes' basic counts are under the bare prefix, where older replicas have them. */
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
  for (const [field, count] of entriesOf(basic)) tally.basic[field] = Number(count);
  const fields = new Map(entriesOf(rest));
  const byId = new Map<string, Tally["totals"]>();
  for (const [key, value] of fields) {
    const [id = "", field] = key.split(" ");
    if (field === undefined && key !== "#names") tally.totals[key] = Number(value);
    if (!field) continue;
    const counts = byId.get(id) ?? {};
    counts[field] = Number(value);
    byId.set(id, counts);
  }
  for (const [id, counts] of byId) tally.servers.set(JSON.parse(fields.get(`${id} `) ?? '""'), counts);
  return tally;
}

function* entriesOf(hash: Hash): Generator<[string, string]> {
  for (let i = 0; i < hash.length; i += 2) yield [hash[i] as string, hash[i + 1] as string];
}
