// npm install @modelcontextprotocol/client
// CRM_TOKEN=... node official-client.js
import { Client } from "@modelcontextprotocol/client";
import { openTools } from "mcp-tool-store/agent";
import { options } from "./turn-options.js";

const turn = await openTools(options);
try {
  const client = new Client({ name: "example", version: "1.0.0" });
  await client.connect(turn.transport("crm"));
  const { tools } = await client.listTools();
  console.log(tools.map(({ name }) => name).join(", "));

  // Only now is the server reached.
  const { content } = await client.callTool({ name: "search", arguments: {} });
  console.log(content[0].text);
} finally {
  await turn.close();
}
