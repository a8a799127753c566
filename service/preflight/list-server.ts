import { failureOf, ListingError } from "../core/failure.ts";
import type { JsonObject } from "../core/json.ts";
import { settleWithin } from "../timing/settle-within.ts";
import type { Channel } from "./channel.ts";
import { garbled, NeedsStreamError } from "./errors.ts";
import { discover, type Greeting, initialize, modernSender } from "./handshake.ts";
import { advertisedLists, type Found, Lists } from "./lists.ts";
import type { ListName } from "./pages.ts";

/** Some legacy servers never answer a method that they do not know. */
const PROBE_MS = 1_500;
const SSE_GUESS_MS = 3_000;

type Wire = "post_only" | "post_and_listen" | "sse";

interface Connection {
  channel: Channel;
  close(): Promise<void>;
}

/** A way to reach one server, as often as needed. */
export interface Connector {
  hasSse: boolean;
  open(wire: Wire, signal: AbortSignal): Connection;
}

/** How a server was last spoken to. Knowing it saves the probe, and for a modern server a round trip more. */
export type Era = ({ name: "modern"; lists: ListName[] } | { name: "legacy" | "sse" }) & {
  /** The probe was not refused but failed, as it may on a modern server that is having a bad moment. */
  unsure?: boolean;
};

export interface Preflighted extends Found {
  /** Absent where a passing fault may have hidden the server's real era. */
  era?: Era;
}

interface ListOptions {
  clientCapabilities: JsonObject;
  era?: Era;
  /** Its reason, a `ListingError`, is what the listing then fails with. */
  signal: AbortSignal;
}

/** Lists one MCP server, in whichever era it speaks. It throws `ListingError`. */
export async function listServer(connector: Connector, options: ListOptions): Promise<Preflighted> {
  const { era, signal } = options;
  signal.throwIfAborted();
  // Ends whichever attempt lost a race, too.
  const over = new AbortController();
  const abort = (): void => over.abort(signal.reason ?? new ListingError("unreachable", "The listing is over."));
  signal.addEventListener("abort", abort);
  const preflight = new Preflight(connector, { ...options, signal: over.signal });
  try {
    return await (era ? preflight.speak(era) : preflight.negotiate());
  } catch (error) {
    if (!era || preflight.greeted || !suggestsAnotherEra(error)) throw error;
    return await preflight.negotiate();
  } finally {
    signal.removeEventListener("abort", abort);
    abort();
  }
}

class Preflight {
  /** Once a handshake has worked, a failure is the server's and not a sign of another era. */
  greeted = false;
  #answeredProbe = false;

  constructor(
    private readonly connector: Connector,
    private readonly options: ListOptions,
  ) {}

  speak(era: Era): Promise<Preflighted> {
    if (era.name === "modern") return this.#modern(era.lists);
    return era.name === "sse" ? this.#sse() : this.#legacy();
  }

  async negotiate(): Promise<Preflighted> {
    const { channel, close } = this.connector.open("post_only", this.options.signal);
    try {
      await channel.start();
      const send = modernSender(channel, this.options.clientCapabilities);
      const probe = discover(send);
      const modern = (greeting: Greeting): Promise<Preflighted> => this.#gatherModern(greeting, new Lists(send));

      let greeting: Greeting | undefined;
      try {
        greeting = await settleWithin(probe, PROBE_MS);
      } catch (error) {
        const { code, httpStatus = 0 } = failureOf(error);
        // A gateway may forbid, or hang up on, a method that it does not know, and yet let `initialize` through.
        if (["auth_required", "rate_limited", "egress_denied", "timeout"].includes(code)) throw error;
        await close();
        const listed = await this.#legacyOrSse();
        if (httpStatus > 501) return { ...listed, era: undefined };
        return httpStatus === 500 || code === "unreachable" ? unsure(listed) : listed;
      }
      if (greeting) return await modern(greeting);

      // The probe is unanswered: the server is legacy and silent, or modern and slow. Both stay in the race.
      const slowModern = probe.then(modern);
      const legacy = this.#legacyOrSse().then((listed) => (this.#answeredProbe ? slowModern : unsure(listed)));
      return await Promise.any([slowModern, legacy]).catch(() => (this.#answeredProbe ? slowModern : legacy));
    } finally {
      await close();
    }
  }

  async #gatherModern(greeting: Greeting, lists: Lists): Promise<Preflighted> {
    this.greeted = this.#answeredProbe = true;
    return { ...(await lists.gather(greeting)), era: { name: "modern", lists: advertisedLists(greeting) } };
  }

  #modern(expected: ListName[]): Promise<Preflighted> {
    return this.#over("post_only", async (channel) => {
      await channel.start();
      const send = modernSender(channel, this.options.clientCapabilities);
      const greeting = discover(send);
      const lists = new Lists(send);
      for (const name of expected) void lists.read(name);
      return this.#gatherModern(await greeting, lists);
    });
  }

  async #legacyOrSse(): Promise<Preflighted> {
    try {
      return await this.#legacy();
    } catch (error) {
      if (this.greeted || !this.connector.hasSse || !suggestsAnotherEra(error)) throw error;
      return this.#sse(SSE_GUESS_MS).catch((sseError: unknown) => {
        throw this.greeted || !suggestsAnotherEra(sseError) ? sseError : error;
      });
    }
  }

  async #legacy(): Promise<Preflighted> {
    const attempt = (wire: Wire): Promise<Found> =>
      this.#over(wire, async (channel) => {
        await channel.start();
        return this.#session(channel);
      });
    // A server that was told of roots may ask for them, on the standalone stream, before it answers.
    const wire = this.options.clientCapabilities.roots ? "post_and_listen" : "post_only";
    const found = await attempt(wire).catch((error: unknown) => {
      if (error instanceof NeedsStreamError) return attempt("post_and_listen");
      // A 404 after the handshake means that the server lost the session, and the client is to open another.
      if (this.greeted && failureOf(error).httpStatus === 404) return attempt(wire);
      throw error;
    });
    return { ...found, era: { name: "legacy" } };
  }

  #sse(patienceMs?: number): Promise<Preflighted> {
    return this.#over("sse", async (channel) => {
      // A Streamable HTTP server may hold the GET open too, and never name an endpoint.
      const started = channel.start().then(() => true);
      if (!(await (patienceMs ? settleWithin(started, patienceMs) : started))) throw garbled("no SSE endpoint");
      return { ...(await this.#session(channel)), era: { name: "sse" } };
    });
  }

  async #session(channel: Channel): Promise<Found> {
    const greeting = await initialize(channel, this.options.clientCapabilities);
    this.greeted = true;
    return new Lists((method, params) => channel.request(method, params)).gather(greeting);
  }

  async #over<T>(wire: Wire, work: (channel: Channel) => Promise<T>): Promise<T> {
    this.options.signal.throwIfAborted();
    const { channel, close } = this.connector.open(wire, this.options.signal);
    try {
      return await work(channel);
    } finally {
      await close();
    }
  }
}

function unsure(listed: Preflighted): Preflighted {
  return { ...listed, era: listed.era && { ...listed.era, unsure: true } };
}

function suggestsAnotherEra(error: unknown): boolean {
  const { code, httpStatus = 0 } = failureOf(error);
  return code === "protocol_error" || (code === "http_error" && httpStatus <= 501);
}
