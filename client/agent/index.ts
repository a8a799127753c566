export { ConfigError } from "../config/config-error.ts";
export type { ToolsReport } from "./agent-turn.ts";
export { type OpenToolsOptions, openTools, type ToolsTurn } from "./open-tools.ts";
export type { Approve, McpTransport } from "./pipe.ts";
export { type ServedTools, serveTools } from "./serve-tools.ts";
export { ToolCallError } from "./tool-call-error.ts";
