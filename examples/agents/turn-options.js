// What every example here gives the store. A harness takes the session and the speaker from its own request.
import { readFileSync } from "node:fs";
import { ToolStoreClient } from "mcp-tool-store/client";

export const options = {
  store: new ToolStoreClient({
    url: process.env.TOOL_STORE_URL ?? "http://127.0.0.1:7420",
    apiKey: process.env.TOOL_STORE_API_KEY,
  }),
  sessionId: "thread-42",
  scope: { speaker: "u1" },
  config: readFileSync("mcp.json"),
};
