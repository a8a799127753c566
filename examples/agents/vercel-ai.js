// npm install ai @ai-sdk/mcp @ai-sdk/openai-compatible
// CRM_TOKEN=... OPENAI_BASE_URL=... OPENAI_API_KEY=... MODEL=... node vercel-ai.js
import { createMCPClient } from "@ai-sdk/mcp";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs } from "ai";
import { openTools } from "mcp-tool-store/agent";
import { options } from "./turn-options.js";

const { OPENAI_BASE_URL: baseURL, OPENAI_API_KEY: apiKey, MODEL } = process.env;
const model = createOpenAICompatible({ name: "provider", baseURL, apiKey })(MODEL);

const turn = await openTools(options);
try {
  const tools = {};
  for (const { name } of turn.report.filter(({ status }) => status === "ready")) {
    const client = await createMCPClient({ transport: turn.transport(name) });
    Object.assign(tools, await client.tools());
  }
  const { text } = await generateText({ model, tools, stopWhen: stepCountIs(5), prompt: "Look up Acme." });
  console.log(text);
} finally {
  await turn.close();
}
