export { ConfigError } from "../config/config-error.ts";
export { type PreparedTurn, type PrepareOptions, prepareTurn } from "./prepare-turn.ts";
export type { ServerReport } from "./report.ts";
