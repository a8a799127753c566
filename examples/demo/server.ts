// `npm run demo:server`: an MCP server to try the manual's examples on.
import { mcpServer } from "../../test/support/mcp-servers.ts";

await mcpServer({ port: 7421, tools: ["search"] }).then(
  ({ url }) => console.log(`An MCP server with one tool is at ${url}. Ctrl-C ends it.`),
  ({ code }) => {
    console.error(`It cannot listen on port 7421 (${code}).`);
    process.exit(1);
  },
);
