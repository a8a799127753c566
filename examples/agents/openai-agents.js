// npm install @openai/agents
// CRM_TOKEN=... OPENAI_BASE_URL=... OPENAI_API_KEY=... MODEL=... node openai-agents.js
import { Agent, run, setOpenAIAPI } from "@openai/agents";
import { openTools } from "mcp-tool-store/agent";
import { options } from "./turn-options.js";

setOpenAIAPI("chat_completions");

const turn = await openTools(options);
try {
  // The SDK takes no transport, but any object with these methods.
  const mcpServers = turn.report.map(({ name }) => ({
    name,
    // Its cache is by name, for the whole process, and would give one user another's tools.
    cacheToolsList: false,
    listTools: async () => turn.tools.filter(({ server }) => server === name),
    callTool: async (tool, args, _meta, options) => (await turn.call(name, tool, args ?? {}, options)).content,
    connect: async () => {},
    close: async () => {},
    invalidateToolsCache: async () => {},
  }));
  const { finalOutput } = await run(
    new Agent({ name: "example", model: process.env.MODEL, mcpServers }),
    "Look up Acme.",
  );
  console.log(finalOutput);
} finally {
  await turn.close();
}
