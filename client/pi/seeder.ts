import type { ListName } from "../../core/api/codes.ts";
import type { Listing } from "../../core/api/replies.ts";
import type { JsonObject } from "../../core/text/json.ts";
import type { ConfiguredServer } from "../config/read-server.ts";
import type { Pins } from "../turn/policy-check.ts";
import type { Agent } from "../turn/turn.ts";
import type { TurnServer } from "../turn/turn-server.ts";
import type { Seed, SeededServer } from "./protocol.ts";

/** One of Pi's two kinds of MCP support. */
export interface Seeder extends Pick<Agent, "clientCapabilities" | "roots" | "keepsFields"> {
  /** The lists that this Pi reads of a server, where that is not all of them. */
  listsOf(server: ConfiguredServer): ListName[] | undefined;
  adapter?: Seed["adapter"];
  /** Resolves when `describe` can make a seed. */
  load?(): Promise<void>;
  /** Whether Pi alone holds its first prompt for the server. */
  holdsPromptFor(server: ConfiguredServer): boolean;
  /** Why this Pi cannot use the server at all, if so. */
  refuses?(server: ConfiguredServer, listing?: Listing): string | undefined;
  /**
   * The server's part of the seed, from its `entry` in the turn's own configuration, and the `socket` on which the
   * runner serves it if it does. `connects` says why Pi will
   * connect to it although it has a listing.
   */
  describe(
    server: ConfiguredServer,
    made: { entry: JsonObject; listing: Listing | undefined; socket: string | undefined; pins: Pins | undefined },
    env: NodeJS.ProcessEnv,
  ): Pick<SeededServer, "config" | "listing" | "cacheEntry" | "socket"> & {
    connects?: { reason: string; message: string };
  };
  /** Shows these servers what Pi has left behind of its connections to them. */
  collect?(servers: TurnServer[], listMs: number): void;
}
