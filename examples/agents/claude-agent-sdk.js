// Claude's Agent SDK, which takes our `mcpServers` as they are. Tools keep their names, and so its rules hold.
// npm install @anthropic-ai/claude-agent-sdk
// CRM_TOKEN=… ANTHROPIC_API_KEY=… node claude-agent-sdk.js
import { query } from "@anthropic-ai/claude-agent-sdk";
import { serveTools } from "mcp-tool-store/agent";
import { options } from "./turn-options.js";

const { mcpServers, close } = await serveTools(options);
try {
  const messages = query({ prompt: "Search for Acme", options: { mcpServers, allowedTools: ["mcp__crm__search"] } });
  for await (const message of messages) if (message.type === "result") console.log(message.result);
} finally {
  await close();
}
