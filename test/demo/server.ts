// `npm run demo:server`: an MCP server to try the manual's examples on.
import { mcpServer } from "../support/mcp-servers.ts";

const { url } = await mcpServer({ port: 7421, tools: ["search"] });
console.log(`An MCP server with one tool is at ${url}. Ctrl-C ends it.`);
