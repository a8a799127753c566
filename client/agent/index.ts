export { ConfigError } from "../config/config-error.ts";
export { type OpenToolsOptions, openTools, type ToolsReport, type ToolsTurn } from "./open-tools.ts";
export type { Approve, McpTransport } from "./tool-transport.ts";
export { ToolCallError } from "./upstream.ts";
