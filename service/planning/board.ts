import { shortHash } from "../core/hash.ts";
import { TRACE_HEADERS } from "../core/headers.ts";
import type { KeyedRequest, KeyedServer } from "../core/keyed-request.ts";
import { isVoid, type Stamp } from "../core/marks.ts";
import type { Failure } from "../core/schemas/replies.ts";
import type { ListingInfo } from "../core/session.ts";
import { type ShareGroup, shareGroupsOf } from "../core/sharing.ts";
import type { Era } from "../preflight/list-server.ts";
import type { Board, Notice, TenantStore } from "../store/store.ts";

export type Outcome = { listed: ListingInfo } | { failure: Failure; credential: string };

/** A place where plans queue behind one listing. */
export interface LeaseKey {
  key: string;
  reach: "credential" | "session" | ShareGroup;
}

/** The bodies of the notices. `marks` are the poster's scope marks, which void a notice for everyone. */
export interface Notices {
  shared: { listed: ListingInfo; marks: string[] };
  /** A listing under way, or just ended. */
  lane: { marks: string[]; outcome?: Outcome };
  backoff: { failure: Failure; failures: number; waitMs: number };
  server: { era?: Era; probedAt: number; isPublic: boolean };
}

/** The keys of all notices that concern one server on one plan. */
export interface Places {
  groups: ShareGroup[];
  leaseKeys: LeaseKey[];
  credential: string;
  backoff: string;
  credentialBackoff: string;
  /** The first is written; any may be read. */
  server: [string, ...string[]];
}

export function placesOf(request: KeyedRequest, keyed: KeyedServer): Places {
  const target = [keyed.key, keyed.endpointHash];
  const headers = Object.entries(keyed.server.headers).map(([name, value]) => [name.toLowerCase(), value] as const);
  const credential = shortHash(target, headers.filter(([name]) => !TRACE_HEADERS.includes(name)).sort());
  // What a session token causes stays in its session: a failure, too, could be staged.
  const realm = [request.scopeHash, request.confined ? request.sessionHash : null];
  const credentialBackoff = shortHash("backoff", target, realm, credential);
  const groups = shareGroupsOf(request, keyed);
  const leaseKeys: LeaseKey[] = [
    { key: shortHash("lane", target, request.sessionHash, request.scopeHash, credential), reach: "credential" },
    { key: shortHash("lane", target, request.sessionHash, request.scopeHash), reach: "session" },
    ...groups.map((group) => ({ key: shortHash("lane", group.key), reach: group })),
  ];
  const server = shortHash("server", target);
  return {
    groups,
    leaseKeys: request.scopeHash === null ? [] : leaseKeys,
    credential,
    credentialBackoff,
    // With no scope, only the credential tells one user from another.
    backoff: request.scopeHash === null ? credentialBackoff : shortHash("backoff", target, realm),
    server: request.confined ? [shortHash("server", target, request.sessionHash), server] : [server],
  };
}

export function outcomeKey(flight: Stamp): string {
  return `outcome.${flight}`;
}

/** The board as one plan saw it, at one moment. */
export class BoardSnapshot {
  static async take(store: TenantStore, keyed: KeyedServer, places: Places): Promise<BoardSnapshot> {
    const { groups, leaseKeys, backoff, credentialBackoff, server } = places;
    const keys = [
      ...groups.map(({ key }) => key),
      ...leaseKeys.map(({ key }) => key),
      backoff,
      credentialBackoff,
      ...server,
    ];
    const board = await store.readBoard(keys, keyed.marks);
    // A notice from another scope has marks of its own, which are known only now.
    const theirs = board.notices.flatMap(marksOn).filter((mark) => !keyed.marks.includes(mark));
    if (theirs.length === 0) return new BoardSnapshot(board, keys, keyed);
    const { marks } = await store.readBoard([], [...keyed.marks, ...theirs]);
    return new BoardSnapshot({ ...board, marks }, keys, keyed);
  }

  private constructor(
    private readonly board: Board,
    private readonly keys: string[],
    private readonly keyed: KeyedServer,
  ) {}

  get now(): Stamp {
    return this.board.now;
  }

  /** The rank of whatever is there, void or not; 0 for nothing. */
  rankAt(key: string): Stamp {
    return this.#at(key)?.rank ?? 0;
  }

  /** A notice that no invalidation has covered, for the plan that asks or the one that posted it. */
  valid<Kind extends keyof Notices>(key: string): Notice<Notices[Kind]> | undefined {
    const notice = this.#at(key);
    if (!notice || isVoid(notice.rank, [...this.keyed.marks, ...marksOn(notice)], this.board.marks)) return undefined;
    return notice as Notice<Notices[Kind]>;
  }

  /** What is known of the server itself. It holds no listing, so it outlasts an invalidation. */
  server({ server }: Places): Notices["server"] | undefined {
    return server.map((key) => this.#at(key)).find(Boolean)?.body as Notices["server"] | undefined;
  }

  #at(key: string): Notice | undefined {
    return this.board.notices[this.keys.indexOf(key)];
  }
}

function marksOn(notice: Notice | undefined): string[] {
  return (notice?.body as { marks?: string[] } | undefined)?.marks ?? [];
}
