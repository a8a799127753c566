import type { JsonObject } from "../../service/core/json.ts";
import type { Listing } from "../../service/core/schemas/replies.ts";
import type { Dialect } from "../config/dialect.ts";
import type { ConfiguredServer } from "../config/read-server.ts";
import type { Target } from "../runner/targets.ts";
import type { ServerReport } from "./report.ts";

export const DIALECTS = {
  adapter: { shellVariables: false, inheritsEnv: "unless_declined" },
  builtin: { shellVariables: true, inheritsEnv: "always" },
} as const satisfies Record<string, Dialect>;

/** One server of the turn, once it is planned. */
export interface Seed {
  server: ConfiguredServer;
  target: Target | undefined;
  /** Its entry in the turn's own configuration, so far the same for either kind of MCP support. */
  entry: JsonObject;
  listing: Listing | undefined;
  report: ServerReport;
}

/** One of Pi's two kinds of MCP support. */
export interface Seeder {
  /** What this Pi will declare to the servers. */
  capabilities: JsonObject;
  args: string[];
  env: Record<string, string>;
  /** Why this Pi cannot use the server at all, if so. */
  refuses(server: ConfiguredServer): string | undefined;
  /** Writes the turn's files, and corrects the report of a server that Pi will connect to after all. */
  write(seeds: Seed[], env: NodeJS.ProcessEnv): Promise<void>;
  /** After the turn: the servers whose listing, as Pi found it, differed from the seed. */
  drifted(): string[];
}
