import type { JsonObject } from "../../service/core/json.ts";
import type { Listing } from "../../service/core/schemas/replies.ts";
import type { Dialect } from "../config/dialect.ts";
import type { ConfiguredServer } from "../config/read-server.ts";
import type { Turn } from "../runner/turn.ts";
import type { SeededServer, SeedFile } from "./extension/seed-file.ts";

export const DIALECTS = {
  adapter: { shellVariables: false, inheritsEnv: "unless_declined" },
  builtin: { shellVariables: true, inheritsEnv: "always" },
} as const satisfies Record<string, Dialect>;

/** One server of the turn, as far as it is planned. */
export interface Seed {
  server: ConfiguredServer;
  /** Its entry in the turn's own configuration, so far the same for either kind of MCP support. */
  entry: JsonObject;
  state: SeededServer["state"];
  listing: Listing | undefined;
}

/** One of Pi's two kinds of MCP support. */
export interface Seeder {
  /** What this Pi will declare to the servers. */
  capabilities: JsonObject;
  /** Pi's arguments, other than those for our extension. */
  args: string[];
  adapter?: SeedFile["adapter"];
  /** Resolves when `describe` can make a seed. */
  load(): Promise<void>;
  /** Why this Pi cannot use the server at all, if so. */
  refuses(server: ConfiguredServer): string | undefined;
  /** The server's part of the seed file. `connects` says why Pi will connect to it although it has a listing. */
  describe(
    seed: Seed,
    env: NodeJS.ProcessEnv,
  ): Pick<SeededServer, "config" | "listing" | "cacheEntry"> & { connects?: { reason: string; message: string } };
  /** Tells the turn what Pi has left behind of its connections. With a name, only of that server's. */
  collect(turn: Turn, listed?: { server: string; ms: number }): void;
}
