import { LIST_NAMES } from "../../core/api/codes.ts";
import { failureOf, ListingError } from "../../core/api/failure.ts";
import { LAST_LEGACY_VERSION, MODERN_VERSION } from "../../core/api/version.ts";
import type { Connection, Era } from "../../core/mcp/connect.ts";
import { readPages } from "../../core/mcp/pages.ts";
import { canonicalJson, isObject, type JsonObject } from "../../core/text/json.ts";
import type { Shown } from "../turn/reach/reach.ts";
import type { Target } from "../turn/reach/targets.ts";
import type { TurnServer } from "../turn/turn-server.ts";
import type { Client } from "./messages.ts";
import { ToolCallError } from "./tool-call-error.ts";

/**
 * Compares a connection's lists with the plan, beside the calls: once it is open, and when the server `isAnnounced` to
 * have changed. `onWrong` is told each list that differs.
 */
type Check = (isAnnounced: boolean, onWrong?: (list: string) => void) => void;

/** The real connections to one server of a turn, and what they show about its listing. */
export class Upstream {
  /** The sessions of the clients that have introduced themselves. */
  readonly sessions = new Set<{ connect(): Promise<unknown> }>();
  /** A connection has shown other lists than the plan has. */
  isOutdated = false;
  readonly #stop = new AbortController();
  readonly #all = new Set<Connection>();
  readonly #opening = new Set<Promise<unknown>>();
  /** Opened before any client was known. */
  #spare: Promise<Connection | undefined> | undefined;
  #isUsed = false;
  #relisted: JsonObject[] | undefined;
  /** Under a lock: the tools that have passed on each connection, and how many changes it had announced by then. */
  readonly #passed = new WeakMap<Connection, { changes: number; names: Promise<Set<unknown>> }>();

  /** `knowsRoots`: the roots that the server was listed with are the client's. */
  constructor(
    readonly server: TurnServer,
    private readonly knowsRoots = false,
  ) {}

  /** The client that the plan was made for, in the era of the listing. */
  get ownClient(): Client {
    const isModern = this.server.listing?.protocolVersion === MODERN_VERSION;
    return { isModern, capabilities: this.server.reachOptions.clientCapabilities, hello: {} };
  }

  /** Connects ahead of a call: as each client that is known, or else for whichever comes. */
  preconnect(): void {
    if (this.#isUsed || this.#spare || !this.server.listing) return;
    const opening = [...this.sessions].map((session) => session.connect());
    if (opening.length === 0 && !this.server.connection) {
      this.#spare = this.#open(this.ownClient).then(
        (connection) => {
          this.#checkOf(connection, this.ownClient, false)(false);
          return connection;
        },
        (error: unknown) => void this.explain(error),
      );
    }
    this.server.track(Promise.allSettled([...opening, this.#spare]));
  }

  async connectAs(client: Client): Promise<{ connection: Connection; check: Check }> {
    const spare = this.#isUsed ? undefined : await this.#takeSpare(client);
    const connection = spare ?? (await this.#open(client));
    return { connection, check: this.#checkOf(connection, client, spare !== undefined) };
  }

  /** Under a lock, a call waits until its own connection's list has been checked. Throws for a tool that fails that. */
  async admit(connection: Connection, tool: unknown): Promise<void> {
    const { server } = this;
    const { changes, changesRead } = connection.channel;
    if (this.#passed.get(connection)?.changes !== changes) {
      if (connection === server.connection && changes === changesRead && server.check.mayCall(tool)) return;
      this.#listOver(connection, { ...server.target, server: { ...server.target.server, lists: ["tools"] } });
    }
    if (!(await this.#passed.get(connection)?.names)?.has(tool))
      throw new ToolCallError(server.name, "withheld", `The tool ${tool} is withheld by the tool policy.`);
  }

  toolNamed(name: unknown): JsonObject | undefined {
    return (this.#relisted ?? this.server.listing?.tools)?.find((tool) => tool.name === name);
  }

  /** For when the server has refused a call's headers, which follow from the tool. Returns whether that worked. */
  async relist({ send }: Connection): Promise<boolean> {
    const found = await readPages(send, "tools").catch(() => undefined);
    this.#relisted = found?.items.filter(isObject);
    if (found) this.server.check.offered(found.items);
    if (found) this.server.take({ type: "checked", sign: "changed" });
    return found !== undefined;
  }

  /** Names the server and the cause, and notes the failure for the turn's report. */
  explain(error: unknown): unknown {
    if (this.#stop.signal.aborted) return this.#stop.signal.reason;
    if (!(error instanceof ListingError)) return error;
    const { code, message, httpStatus } = failureOf(error);
    this.server.take({ type: "failed", code });
    const status = httpStatus && !message.includes(String(httpStatus)) ? ` It answered HTTP ${httpStatus}.` : "";
    return new ToolCallError(this.server.name, code, message + status);
  }

  async close(): Promise<void> {
    this.#stop.abort(new ToolCallError(this.server.name, "unreachable", "The turn is over."));
    await Promise.allSettled([...this.#opening]);
    await Promise.all([...this.#all].map((connection) => connection.close()));
  }

  /** The spare connection goes only to a client of its era and capabilities. Otherwise it is closed, or a command would run twice. */
  async #takeSpare(client: Client): Promise<Connection | undefined> {
    this.#isUsed = true;
    if (!this.server.connection) await this.server.connecting;
    const spare = (await this.#spare) ?? this.server.connection;
    if (!spare) return undefined;
    const { channel, greeting, era } = spare;
    const isNewer =
      !channel.isModern && greeting.protocolVersion > String(client.hello.protocolVersion ?? MODERN_VERSION);
    // A server that was told our roots would go on working in them, and a client's own may be narrower.
    const hasOurRoots = channel.usedRoots && !this.knowsRoots && client.hello.clientInfo !== undefined;
    // A command that was started for this very client serves it in whichever era it has opened.
    const isOwn = this.server.target.launch !== undefined && this.server.client !== undefined;
    const fits =
      (isOwn || (era?.name ?? "legacy") === this.#eraFor(client).name) && this.isPlannedFor(client) && !isNewer;
    if (fits && !hasOurRoots && !channel.hasFailed) return spare;
    await spare.close();
    return undefined;
  }

  /** The client's own, unless the server is known to lack it. */
  #eraFor({ isModern }: Client): Era {
    const { target, listing } = this.server;
    const version = listing?.protocolVersion ?? LAST_LEGACY_VERSION;
    if (target.server.type === "sse" || listing?.transport === "sse") return { name: "sse" };
    // A command is listed in the new era only once it has refused the old one, or where its entry asks for that.
    const isOnlyModern = target.launch !== undefined && !target.prefersModern && version === MODERN_VERSION;
    // A server that names an earlier revision is older than the new era, and may not survive being asked about it.
    return isOnlyModern || (isModern && version >= LAST_LEGACY_VERSION)
      ? { name: "modern", lists: [] }
      : { name: "legacy" };
  }

  /** For other capabilities the server may rightly list other tools, which says nothing about the plan. */
  isPlannedFor({ capabilities }: Client): boolean {
    return canonicalJson(capabilities) === canonicalJson(this.server.reachOptions.clientCapabilities);
  }

  #checkOf(connection: Connection, client: Client, isChecked: boolean): Check {
    const { server } = this;
    let isChecking = false;
    return (isTold, onWrong) => {
      const [{ state }, { channel }] = [server, connection];
      // Nobody was listening between the runner's listing and the hand-over.
      const isAnnounced = isTold || (connection === server.connection && channel.changes > channel.changesRead);
      if (state.status !== "seeded" || isChecking) return;
      if (!this.isPlannedFor(client)) return void server.take({ type: "other_capabilities" });
      // A listing that was made for this very turn is not made again.
      if (!isAnnounced && (isChecked || state.planned.status === "listed")) return;
      // An announcement counts against the listing, unless the lists turn out the same.
      if (isAnnounced) server.take({ type: "checked", sign: "notified" });
      isChecking = true;
      const begun = Date.now();
      const check = async (): Promise<void> => {
        // A failure is no sign of a change.
        const shown = await this.#listOver(connection, server.target).catch(() => undefined);
        isChecking = false;
        const parts = shown ? server.observe(shown, Date.now() - begun) : [];
        this.isOutdated ||= parts.length > 0;
        for (const list of LIST_NAMES) if (parts.includes(list)) onWrong?.(list);
      };
      server.track(check());
    };
  }

  #listOver(connection: Connection, target: Target): Promise<Shown> {
    const { check } = this.server;
    const shown = import("../turn/reach/reach.ts").then(({ listOver }) => listOver(connection, target));
    if (!check.isLocked) return shown;
    const names = shown.then(({ listing }) => new Set(check.offered(listing.tools).map((tool) => Object(tool).name)));
    this.#passed.set(connection, { changes: connection.channel.changes, names });
    names.catch(() => this.#passed.delete(connection));
    return shown;
  }

  /** Only here is the MCP SDK loaded, so a turn that connects to nothing never pays for it. */
  async #open(client: Client): Promise<Connection> {
    const { signal } = this.#stop;
    const options = {
      ...this.server.reachOptions,
      clientCapabilities: client.capabilities,
      client: client.hello,
      signal,
    };
    const opening = import("../turn/reach/reach.ts").then(({ connectTo }) =>
      connectTo(this.server.target, options, this.#eraFor(client)),
    );
    this.#opening.add(opening);
    const connection = await opening.finally(() => this.#opening.delete(opening));
    this.#all.add(connection);
    return connection;
  }
}
