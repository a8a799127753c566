import { TRACE_HEADERS } from "../../../core/api/headers.ts";
import type { Failure } from "../../../core/api/replies.ts";
import type { Era } from "../../../core/mcp/connect.ts";
import { shortHash } from "../../../core/text/hash.ts";
import type { KeyedRequest, KeyedServer } from "../../rules/keyed-request.ts";
import { isVoid, type Stamp } from "../../rules/marks.ts";
import type { ListingInfo } from "../../rules/session.ts";
import { type ShareGroup, sharedUploadKey, shareGroupsOf, tokenGroupsOf } from "../../rules/sharing.ts";
import type { RecordsRead, SharedRecord, TenantStore } from "../../store/store.ts";

// The bodies of the records, which are a stored format. `marks` are the scope marks of the plan that wrote one.

/** How a listing ended. `credential` is the hash of the one that it was tried with. */
export type Outcome = { listed: ListingInfo } | { failure: Failure; credential: string };

export interface SharedListing {
  listed: ListingInfo;
  marks: string[];
  /** For an upload or a token's listing: the hash of the session under which its content is stored. */
  uploader?: string;
}

/** A listing under way or, with an outcome, one that has just ended. */
export interface LeaseRecord {
  marks: string[];
  outcome?: Outcome;
}

export interface Backoff {
  failure: Failure;
  failures: number;
  waitMs: number;
}

export interface ServerFacts {
  era?: Era;
  probedAt: number;
  isPublic: boolean;
  tookMs?: number;
}

/** The key of a shared record. Its type says what is written under it; at run time it is only a string. */
type RecordKey<Body> = string & { readonly body?: Body };

/** A key under which one plan lists, and the plans that wait for it. */
export type LeaseKey = { key: RecordKey<LeaseRecord> } & (
  | { waiters: "same_credential" | "same_session" }
  | { waiters: "share_group"; group: ShareGroup }
);

/** The keys of all the records that concern one server on one plan. */
export interface RecordKeys {
  shared: { key: RecordKey<SharedListing>; group: ShareGroup }[];
  upload: RecordKey<SharedListing> | undefined;
  leases: LeaseKey[];
  credentialHash: string;
  backoff: RecordKey<Backoff>;
  credentialBackoff: RecordKey<Backoff>;
  /** The plan writes the first, and reads the first that is there. */
  facts: [RecordKey<ServerFacts>, ...RecordKey<ServerFacts>[]];
}

/** The words that are hashed here are part of the stored format. */
export function recordKeysOf(request: KeyedRequest, keyed: KeyedServer): RecordKeys {
  const { sessionHash, scopeHash, hasToken } = request;
  const target = [keyed.key, keyed.endpointHash];
  const headers = Object.entries(keyed.server.headers).map(([name, value]) => [name.toLowerCase(), value] as const);
  const credentialHash = shortHash(target, headers.filter(([name]) => !TRACE_HEADERS.includes(name)).sort());
  // A token's holder could stage a failure, so its backoff holds for its own session only.
  const affected = [scopeHash, hasToken ? sessionHash : null];
  const credentialBackoff = shortHash("backoff", target, affected, credentialHash);
  const groups = shareGroupsOf(request, keyed);
  const leases: LeaseKey[] = [
    { key: shortHash("lane", target, sessionHash, scopeHash, credentialHash), waiters: "same_credential" },
    { key: shortHash("lane", target, sessionHash, scopeHash), waiters: "same_session" },
    ...groups.map((group): LeaseKey => ({ key: shortHash("lane", group.key), waiters: "share_group", group })),
  ];
  const facts = shortHash("server", target);
  return {
    shared: [...groups, ...tokenGroupsOf(request, groups)].map((group) => ({ key: group.key, group })),
    upload: sharedUploadKey(request, keyed),
    leases: scopeHash === null ? [] : leases,
    credentialHash,
    credentialBackoff,
    // With no scope, only the credential tells one user from another.
    backoff: scopeHash === null ? credentialBackoff : shortHash("backoff", target, affected),
    facts: hasToken ? [shortHash("server", target, sessionHash), facts] : [facts],
  };
}

/** Another plan's listing. One that the plan has waited for has no `source`. */
export interface Offer extends Pick<SharedListing, "listed" | "uploader"> {
  source?: ShareGroup["source"];
}

/** What the shared records said of one server, at one moment. */
export class ServerRecords {
  static async read(
    store: TenantStore,
    { marks: ownMarks }: Pick<KeyedServer, "marks">,
    keys: RecordKeys,
  ): Promise<ServerRecords> {
    const { shared, upload, leases, backoff, credentialBackoff, facts } = keys;
    const all = [...[...shared, ...leases].map(({ key }) => key), backoff, credentialBackoff, ...facts];
    if (upload) all.push(upload);
    const read = await store.readRecords(all, ownMarks);
    // A record from another scope has marks of its own, which are known only now.
    const theirs = read.records.flatMap(marksOn).filter((mark) => !ownMarks.includes(mark));
    const { marks } = theirs.length === 0 ? read : await store.readRecords([], [...ownMarks, ...theirs]);
    return new ServerRecords(keys, all, { ...read, marks }, ownMarks);
  }

  private constructor(
    readonly keys: RecordKeys,
    private readonly order: string[],
    private readonly read: RecordsRead,
    private readonly ownMarks: string[],
  ) {}

  get now(): Stamp {
    return this.read.now;
  }

  /** What is known of the server itself. It holds no listing, so it outlasts an invalidation. */
  get facts(): ServerFacts | undefined {
    return this.keys.facts.map((key) => this.#at(key)).find(Boolean)?.body;
  }

  /** The listings that other sessions offer this plan, latest first. */
  sharedListings({ withUploads }: { withUploads: boolean }): (Offer & { key: string; source: ShareGroup["source"] })[] {
    const { shared, upload } = this.keys;
    const places = shared.map(({ key, group }) => ({ key, source: group.source }));
    if (withUploads && upload) places.push({ key: upload, source: "scope" });
    const offers = places.flatMap(({ key, source }) => {
      const body = this.valid(key)?.body;
      return body ? { ...body, key, source } : [];
    });
    return offers.sort((a, b) => b.listed.begunAt - a.listed.begunAt);
  }

  /** The rank of whatever is there, invalidated or not; 0 for nothing. */
  rankAt(key: string): Stamp {
    return this.#at(key)?.rank ?? 0;
  }

  /** The record under a key, unless an invalidation covers it for this plan or for the one that wrote it. */
  valid<Body>(key: RecordKey<Body>): SharedRecord<Body> | undefined {
    const record = this.#at(key);
    return record && !isVoid(record.rank, [...this.ownMarks, ...marksOn(record)], this.read.marks) ? record : undefined;
  }

  #at<Body>(key: RecordKey<Body>): SharedRecord<Body> | undefined {
    return this.read.records[this.order.indexOf(key)] as SharedRecord<Body> | undefined;
  }
}

function marksOn(record: SharedRecord | undefined): string[] {
  return (record?.body as { marks?: string[] } | undefined)?.marks ?? [];
}
