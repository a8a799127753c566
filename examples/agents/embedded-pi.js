// npm install @earendil-works/pi-coding-agent
// node embedded-pi.js TOKEN...
// One Pi session for each token, side by side in this process, with the model that Pi is set up to use.
import * as pi from "@earendil-works/pi-coding-agent";
import { embedTurn } from "mcp-tool-store/pi";
import { options } from "./turn-options.js";

async function answer(speaker, token, prompt) {
  const turn = await embedTurn({ ...options, sessionId: speaker, scope: { speaker }, env: { CRM_TOKEN: token }, pi });
  try {
    const resourceLoader = new pi.DefaultResourceLoader({
      cwd: process.cwd(),
      agentDir: pi.getAgentDir(),
      extensionFactories: [pi.createCodemodeExtension(), turn.extension],
    });
    await resourceLoader.reload();
    const { session } = await pi.createAgentSession({ resourceLoader, sessionManager: pi.SessionManager.inMemory() });
    await session.bindExtensions({});
    await session.prompt(prompt);
    const text = session.getLastAssistantText();
    session.dispose();
    return text;
  } finally {
    await turn.finish();
  }
}

const answers = process.argv.slice(2).map((token, i) => answer(`user-${i}`, token, `Look up customer ${i}.`));
console.log((await Promise.all(answers)).join("\n"));
