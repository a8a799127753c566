// What every example here gives the store. A harness takes the session and the speaker from its own request.
import { readFileSync } from "node:fs";
import { ToolStoreClient } from "mcp-tool-store/client";

export const options = {
  store: new ToolStoreClient(),
  sessionId: "thread-42",
  scope: { speaker: "u1" },
  config: readFileSync("mcp.json"),
};
