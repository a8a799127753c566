import type { JsonObject } from "../../../service/core/json.ts";
import type { Listing } from "../../../service/core/schemas/replies.ts";

/** Holds the path of the turn's seed file. */
export const SEED_VARIABLE = "TOOL_STORE_SEED";

/** What `prepareTurn` leaves for the extension. */
export interface SeedFile {
  version: 1;
  preconnect: boolean;
  autoEnableCodemode: boolean;
  servers: {
    name: string;
    /** As in Pi's `mcp.json`, with `${NAME}` in any string. */
    config: JsonObject;
    askTools: string[];
    /** Absent where Pi is to connect by itself. */
    listing?: Listing;
  }[];
}
