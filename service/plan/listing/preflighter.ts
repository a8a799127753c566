import { setImmediate as yieldToLoop } from "node:timers/promises";
import { deflateRawSync } from "node:zlib";
import { ListingError } from "../../../core/api/failure.ts";
import { LIMITS } from "../../../core/api/limits.ts";
import type { Changes, Listing, Warning } from "../../../core/api/replies.ts";
import type { ParsedPlanRequest, RawListing } from "../../../core/api/requests.ts";
import type { ServerTool } from "../../../core/api/server-history.ts";
import { withTraceparent } from "../../../core/api/traceparent.ts";
import { cleanListing } from "../../../core/listing/clean-listing.ts";
import { comparable } from "../../../core/listing/compare-tools.ts";
import { type Content, contentOf, hashOf, listsOf } from "../../../core/listing/content.ts";
import type { Hints } from "../../../core/listing/freshness.ts";
import { echoesAny, secretsOf } from "../../../core/listing/secrets.ts";
import type { Era } from "../../../core/mcp/connect.ts";
import type { Dialer } from "../../../core/mcp/dialer.ts";
import { httpConnector } from "../../../core/mcp/http-connector.ts";
import { listServer } from "../../../core/mcp/list-server.ts";
import { parseExactly } from "../../../core/text/long-numbers.ts";
import { mapInSlices } from "../../../core/time/map-in-slices.ts";
import { type Edits, editsBetween } from "../../insight/edits.ts";
import { toolsBySize } from "../../insight/history.ts";
import type { KeyedServer } from "../../rules/keyed-request.ts";

export interface Cleaned extends Content {
  /** For the log. */
  warnings: Warning[];
  credentialEchoed?: true;
}

export interface Taken extends Cleaned {
  hints: Hints;
  era: Era | undefined;
}

/** What to list. It is plain data, so that it can go to another thread. */
export interface Order
  extends Pick<KeyedServer, "server" | "policy">,
    Pick<ParsedPlanRequest, "clientCapabilities" | "roots"> {
  era: Era | undefined;
  traceparent: string | undefined;
}

/** The part of a cold plan that takes CPU: speaking MCP, and parsing, cleaning, hashing and comparing listings. */
export interface Preflighter {
  /** `admits` is asked for the bytes that are read. Throws `ListingError`. */
  take(order: Order, signal: AbortSignal, admits: (bytes: number) => boolean): Promise<Taken>;
  /** Returns undefined if that cannot be done now. */
  compare(before: Uint8Array, after: Uint8Array): Promise<Changes | undefined>;
  /** The same, field by field. */
  editsBetween(before: Uint8Array, after: Uint8Array): Promise<Edits | undefined>;
  toolsBySize(bytes: Uint8Array): Promise<ServerTool[]>;
  /** What a history compares of a listing, compressed. */
  baselineOf(bytes: Uint8Array): Promise<Uint8Array>;
  close(): Promise<void>;
}

/** A preflighter that works on the thread that calls it. */
export function preflighterOn(dialer: Dialer): Preflighter {
  return {
    async take(order, signal, admits) {
      const { url, connectUrl = url, headers, type, lists } = order.server;
      const era = order.era ?? (type === "sse" ? ({ name: "sse" } as const) : undefined);
      const { clientCapabilities, roots, traceparent } = order;
      const connector = httpConnector(dialer, {
        url: connectUrl,
        headers: withTraceparent(headers, traceparent),
        admits,
      });
      const found = await listServer(connector, { clientCapabilities, roots, lists, era, traceparent, signal });
      return { ...(await clean(found.listing, order)), hints: found.hints, era: found.era };
    },
    async compare(before, after) {
      const [old, now] = [await toolHashes(before), await toolHashes(after)];
      return {
        added: [...now.keys()].filter((name) => !old.has(name)),
        removed: [...old.keys()].filter((name) => !now.has(name)),
        changed: [...now.keys()].filter((name) => old.has(name) && old.get(name) !== now.get(name)),
      };
    },
    editsBetween: async (before, after) => editsBetween(listingIn(before), listingIn(after)),
    toolsBySize: async (bytes) => toolsBySize(listingIn(bytes)),
    async baselineOf(bytes) {
      const { protocolVersion, instructions, tools } = listingIn(bytes);
      return deflateRawSync(JSON.stringify({ protocolVersion, instructions, tools }));
    },
    close: () => dialer.close(),
  };
}

/** The one way from what was sent to what is stored, for the service's listings and the runner's alike. */
export async function clean(sent: RawListing, { server, policy }: Pick<Order, "server" | "policy">): Promise<Cleaned> {
  const secrets = secretsOf(server);
  if (secrets.length > LIMITS.secrets) {
    throw new ListingError("too_large", `The server's headers and URL hold more than ${LIMITS.secrets} credentials.`);
  }
  // Each step of a large listing takes a while, and other work gets its turn in between.
  await yieldToLoop();
  const listing = cleanListing(sent, policy, server.type !== "stdio");
  await yieldToLoop();
  const itemHashes = await Promise.all(listsOf(listing).map((items) => mapInSlices(items, hashOf)));
  const content = contentOf(listing, itemHashes);
  if (!echoesAny(content.bytes, secrets)) return { ...content, warnings: listing.warnings };
  // The credential may be in a tool's name.
  return { ...content, warnings: listing.warnings.map(({ code }) => ({ code })), credentialEchoed: true };
}

async function toolHashes(bytes: Uint8Array): Promise<Map<string, string>> {
  return new Map(
    await mapInSlices(listingIn(bytes, parseExactly).tools, (tool) => [tool.name, hashOf(comparable(tool))] as const),
  );
}

function listingIn(bytes: Uint8Array, parse: (json: string) => unknown = JSON.parse): Listing {
  return parse(new TextDecoder().decode(bytes)) as Listing;
}
