import type { Ask, Wanted } from "../core/ask.ts";
import { nameOf } from "../core/hash.ts";
import { TRACE_HEADERS } from "../core/headers.ts";
import { isVoid, type Stamp } from "../core/marks.ts";
import type { Failure } from "../core/schemas/replies.ts";
import type { Listed } from "../core/session.ts";
import { type Circle, circlesOf } from "../core/sharing.ts";
import type { Era } from "../preflight/list-server.ts";
import type { Board, Notice, TenantStore } from "../store/store.ts";

export type Outcome = { listed: Listed } | { failure: Failure; credential: string };

/** A place where plans queue behind one listing. */
export interface Lane {
  key: string;
  reach: "credential" | "session" | Circle;
}

/** The bodies of the notices. `marks` are the poster's scope marks, which void a notice for everyone. */
export interface Notices {
  shared: { listed: Listed; marks: string[] };
  /** A listing under way, or just ended. */
  lane: { marks: string[]; outcome?: Outcome };
  backoff: { failure: Failure; failures: number; waitMs: number };
  server: { era?: Era; probedAt: number; isPublic: boolean };
}

/** The keys of all notices that concern one server on one plan. */
export interface Places {
  circles: Circle[];
  lanes: Lane[];
  credential: string;
  backoff: string;
  credentialBackoff: string;
  /** The first is written; any may be read. */
  server: [string, ...string[]];
}

export function placesOf(ask: Ask, wanted: Wanted): Places {
  const target = [wanted.key, wanted.endpoint];
  const headers = Object.entries(wanted.server.headers).map(([name, value]) => [name.toLowerCase(), value] as const);
  const credential = nameOf(target, headers.filter(([name]) => !TRACE_HEADERS.includes(name)).sort());
  // What a session token causes stays in its session: a failure, too, could be staged.
  const realm = [ask.scope, ask.confined ? ask.session : null];
  const credentialBackoff = nameOf("backoff", target, realm, credential);
  const circles = circlesOf(ask, wanted);
  const lanes: Lane[] = [
    { key: nameOf("lane", target, ask.session, ask.scope, credential), reach: "credential" },
    { key: nameOf("lane", target, ask.session, ask.scope), reach: "session" },
    ...circles.map((circle) => ({ key: nameOf("lane", circle.name), reach: circle })),
  ];
  const server = nameOf("server", target);
  return {
    circles,
    lanes: ask.scope === null ? [] : lanes,
    credential,
    credentialBackoff,
    // With no scope, only the credential tells one user from another.
    backoff: ask.scope === null ? credentialBackoff : nameOf("backoff", target, realm),
    server: ask.confined ? [nameOf("server", target, ask.session), server] : [server],
  };
}

export function outcomeKey(flight: Stamp): string {
  return `outcome.${flight}`;
}

/** The board as one plan saw it, at one moment. */
export class Survey {
  static async take(store: TenantStore, wanted: Wanted, places: Places): Promise<Survey> {
    const { circles, lanes, backoff, credentialBackoff, server } = places;
    const keys = [
      ...circles.map(({ name }) => name),
      ...lanes.map(({ key }) => key),
      backoff,
      credentialBackoff,
      ...server,
    ];
    const board = await store.readBoard(keys, wanted.marks);
    // A notice from another scope has marks of its own, which are known only now.
    const theirs = board.notices.flatMap(marksOn).filter((mark) => !wanted.marks.includes(mark));
    if (theirs.length === 0) return new Survey(board, keys, wanted);
    const { marks } = await store.readBoard([], [...wanted.marks, ...theirs]);
    return new Survey({ ...board, marks }, keys, wanted);
  }

  private constructor(
    private readonly board: Board,
    private readonly keys: string[],
    private readonly wanted: Wanted,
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
    if (!notice || isVoid(notice.rank, [...this.wanted.marks, ...marksOn(notice)], this.board.marks)) return undefined;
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
