/** An `mcp.json` that cannot be used. The message names the place and the cause, and quotes no value. */
export class ConfigError extends Error {
  override name = "ConfigError";

  constructor(
    /** Such as `mcpServers.crm.url` or `line 3, column 7`. */
    readonly place: string,
    complaint: string,
  ) {
    super(`${place}: ${complaint}`);
  }
}
