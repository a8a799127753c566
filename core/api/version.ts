/** The same as in package.json, which a test checks. */
export const VERSION = "0.2.0";

/** The MCP revision that has no sessions, and the newest that is spoken here. */
export const MODERN_VERSION = "2026-07-28";
export const LAST_LEGACY_VERSION = "2025-11-25";

const PREFIX = "io.modelcontextprotocol/";
/** The keys in that revision's `_meta`. They stand here so that a command can be listed without loading the SDK. */
export const META = {
  version: `${PREFIX}protocolVersion`,
  clientInfo: `${PREFIX}clientInfo`,
  capabilities: `${PREFIX}clientCapabilities`,
  serverInfo: `${PREFIX}serverInfo`,
  logLevel: `${PREFIX}logLevel`,
  subscription: `${PREFIX}subscriptionId`,
};
