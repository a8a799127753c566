/** The same as in package.json, which a test checks. */
export const VERSION = "0.1.0";

/** The MCP revision that has no sessions, and the newest that is spoken here. */
export const MODERN_VERSION = "2026-07-28";
