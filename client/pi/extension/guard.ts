import { LIMITS } from "../../../core/api/limits.ts";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import { PolicyCheck, pinsOf } from "../../turn/policy-check.ts";
import { filledIn, type Rules, type SeededServer, secretsIn, type TurnLink } from "../protocol.ts";
import type { Context, ExtensionApi, Message } from "./pi-types.ts";

/** The key of a 2026 request's `_meta` that belongs to a call, and not to its client. */
const OF_THE_CALL = "progressToken";

/**
 * Holds the policy on each connection that Pi's MCP support opens. A tool can come only from the seed or from such a
 * connection, so no tool is judged by its name in Pi. A turn with any other connection is refused.
 */
export class Guard {
  /** The latest that Pi has given, for asking the user. */
  context: Context | undefined;
  /** By server, as its latest connection was opened. */
  readonly #rules = new Map<string, Rules>();

  /** `fault` says why the policy is not known to hold, if it is not. */
  constructor(
    api: ExtensionApi,
    private readonly link: TurnLink,
    fault: () => string | undefined,
  ) {
    const verify = async (_: unknown, context: Context): Promise<undefined> => {
      this.context = context;
      const cause = fault();
      if (cause === undefined) return undefined;
      context.abort();
      return this.refuse(cause);
    };
    api.on("turn_start", verify);
    api.on("before_provider_request", verify);
    api.on("tool_call", verify);
  }

  refuse(cause: string): never {
    return this.link.refuse(`The tool policy cannot be held, so the turn is refused: ${cause}`);
  }

  hasScreened(server: string): boolean {
    return this.#rules.has(server);
  }

  asksAbout(server: string, tool: string): boolean {
    return (this.#rules.get(server) ?? this.#server(server))?.askTools.includes(tool) ?? false;
  }

  screen(server: string, url: unknown, send: (message: Message) => Promise<void>): Screen {
    const { link } = this;
    const rules = this.#rulesOf(server, url);
    this.#rules.set(server, rules);
    const secrets = (): string[] => secretsIn(this.#server(server)?.secrets ?? [], link.env);
    const check = new PolicyCheck(rules.policy, rules.pins, secrets, (warnings) =>
      link.note({ type: "withheld", server, warnings }),
    );
    return new Screen(check, send);
  }

  #server(name: string): SeededServer | undefined {
    return this.link.seed.servers.find((server) => server.name === name);
  }

  /** A server that appears in mid-turn has the common policy, and that of any server at its address. A lock has none of its tools. */
  #rulesOf(name: string, url: unknown): Rules {
    const { seed, env } = this.link;
    const address = addressOf(url);
    const twins = seed.servers.filter(
      ({ config }) => address && addressOf(filledIn(String(config.url), env)) === address,
    );
    const stranger = { ...seed.common, pins: seed.isLocked && pinsOf(undefined) };
    return this.#server(name) ?? twins.reduce(underBoth, stranger);
  }
}

/** One connection under its server's policy and lock. */
export class Screen {
  /** The tools that have passed since the server last announced a change, and whether that is a whole list. */
  #listed = { names: new Set<unknown>(), isWhole: false };
  #listing: Promise<void> | undefined;
  readonly #ownRequests = new Map<unknown, (answer: Message) => void>();
  #lastId = 0;

  constructor(
    readonly check: PolicyCheck,
    private readonly send: (message: Message) => Promise<void>,
  ) {}

  /** What Pi may see of a server's message. It goes by shape, since a server could answer under another request's id. */
  incoming(message: Message): Message | undefined {
    const { check } = this;
    if (message.method === "notifications/tools/list_changed") this.#listed = { names: new Set(), isWhole: false };
    const result = message.result && check.screen("initialize", check.screen("tools/list", message.result));
    if (Array.isArray(result?.tools)) {
      for (const { name } of result.tools) this.#listed.names.add(name);
      this.#listed.isWhole ||= !result.nextCursor;
    }
    const onAnswer = message.method === undefined ? this.#ownRequests.get(message.id) : undefined;
    onAnswer?.(message);
    return onAnswer ? undefined : { ...message, ...(result && { result }) };
  }

  /** Throws for a withheld tool. Under a lock, a call waits until this connection's own list has been checked. */
  async admit({ name: tool, _meta }: JsonObject = {}): Promise<void> {
    const { check } = this;
    // A change that is announced while we list voids that list.
    for (let tries = 0; check.isLocked && check.mayCall(tool) && !this.#listed.isWhole && tries < 3; tries++) {
      const { [OF_THE_CALL]: _, ...ofTheClient } = isObject(_meta) ? _meta : {};
      this.#listing ??= this.#list(ofTheClient).finally(() => {
        this.#listing = undefined;
      });
      await this.#listing;
    }
    if (!check.mayCall(tool) || (check.isLocked && !this.#listed.names.has(tool)))
      throw new Error(`The tool ${tool} is withheld by the tool policy.`);
  }

  async #list(_meta: JsonObject): Promise<void> {
    let cursor: unknown;
    for (let pages = 0; pages === 0 || (cursor && pages < LIMITS.pages); pages++) {
      const id = `tool-store-list-${this.#lastId++}`;
      const answer = new Promise<Message>((resolve) => this.#ownRequests.set(id, resolve));
      await this.send({ jsonrpc: "2.0", id, method: "tools/list", params: { cursor, _meta } });
      const { result, error } = await answer.finally(() => this.#ownRequests.delete(id));
      if (!result) throw new Error(`The server's tools cannot be compared with the lock: ${error?.message}`);
      cursor = result.nextCursor;
    }
  }
}

function underBoth(one: Rules, { policy, askTools }: Rules): Rules {
  const { allowed, denied, unanswerable } = one.policy;
  return {
    ...one,
    askTools: [...one.askTools, ...askTools],
    policy: {
      allowed: allowed?.filter((tool) => policy.allowed?.includes(tool) ?? true) ?? policy.allowed,
      denied: [...denied, ...policy.denied],
      unanswerable: [...unanswerable, ...policy.unanswerable],
    },
  };
}

function addressOf(url: unknown): string | undefined {
  const { port, hostname, pathname } = URL.parse(String(url)) ?? {};
  const host = hostname?.replace(/^(127\.0\.0\.1|\[::1\])$/, "localhost").replace(/\.$/, "");
  return host && `${host}:${port}${pathname?.replace(/\/+$/, "")}`;
}
