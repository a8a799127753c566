import { existsSync, writeSync } from "node:fs";
import { join } from "node:path";
import type { ExtensionApi } from "./pi-types.ts";

const COMPLAINT =
  "mcp-tool-store: this turn is seeded for built-in MCP, but Pi has loaded pi-mcp-adapter, which would offer the " +
  "servers of the agent directory's mcp.json with no tool policy. Name the adapter with --adapter, or do not load it.\n";

/** Ends Pi before its first prompt, since nothing can tell a loaded adapter to leave that file alone. */
export function refuseAdapter(api: ExtensionApi): void {
  if (!existsSync(join(process.env.PI_CODING_AGENT_DIR ?? "", "mcp.json"))) return;
  api.on("session_start", () => {
    if (!api.getCommands().some(({ name }) => name === "mcp-auth")) return;
    writeSync(2, COMPLAINT);
    process.exit(1);
  });
}
