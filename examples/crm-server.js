// An MCP server to try the guides on, at http://127.0.0.1:7421/mcp. It takes a bearer token for its user's name.
// npm install @modelcontextprotocol/server
//
// It reads crm.json in its working folder for each request, so that you can change it while it runs:
// { "description": "of the tool `search`", "admins": ["the users who also get `delete_account`"] }
import { existsSync, readFileSync } from "node:fs";
import { serve } from "@hono/node-server";
import { createMcpHandler, Server } from "@modelcontextprotocol/server";

function serverFor({ requestInfo }) {
  const saved = existsSync("crm.json") ? JSON.parse(readFileSync("crm.json", "utf8")) : {};
  const { description = "Finds accounts.", admins = [] } = saved;
  const user = requestInfo.headers.get("authorization")?.replace("Bearer ", "");
  const tools = [{ name: "search", description, inputSchema: { type: "object" } }];
  if (admins.includes(user)) tools.push({ name: "delete_account", inputSchema: { type: "object" } });

  const server = new Server({ name: "crm", version: "1.0.0" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", () => ({ tools, ttlMs: 900_000 }));
  server.setRequestHandler("tools/call", ({ params }) => {
    const isAllowed = tools.some(({ name }) => name === params.name);
    const text = isAllowed ? `${params.name} was called` : `Tool ${params.name} not found`;
    return { isError: !isAllowed, content: [{ type: "text", text }] };
  });
  return server;
}

const handler = createMcpHandler(serverFor, { legacy: "stateless" });
serve({ fetch: (request) => handler.fetch(request), hostname: "127.0.0.1", port: 7421 }, () =>
  console.log("An MCP server is at http://127.0.0.1:7421/mcp."),
).on("error", ({ code }) => {
  console.error(`The example server cannot listen on port 7421 (${code}).`);
  process.exitCode = 1;
});
