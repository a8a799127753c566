// Real Pi, with a mock model that notes what it is offered and calls the tools that it is told to.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { tempDir } from "../support/cleanup.ts";
import { serveHttp, textOf } from "../support/net.ts";
import { bareEnv, launch } from "../support/processes.ts";
import { CACHE, modernNode } from "../support/programs.ts";
import { ADAPTER, PI } from "./install.ts";

export const PI_COMMAND = [
  modernNode(),
  PI,
  "--offline",
  "--no-session",
  "--provider",
  "mock",
  "--model",
  "m",
  "-p",
  "hi",
];

/** How each kind of MCP support is told to declare a server's tools to the model, and what it calls them. */
export const WAYS = {
  adapter: { direct: { directTools: true }, nameOf: (server, tool) => `${server}_${tool}` },
  builtin: { direct: { exposure: "direct" }, nameOf: (server, tool) => `mcp__${server}__${tool}` },
};

export async function piHarness(way) {
  const model = { prompts: [], calls: [], onPrompt: undefined };
  const baseUrl = await serveHttp(async (request, response) => {
    const { tools = [], messages } = JSON.parse(await textOf(request));
    const results = messages.filter(({ role }) => role === "tool").map(({ content }) => JSON.stringify(content));
    const prompt = {
      at: performance.now(),
      tools,
      names: tools.map((each) => each.function.name),
      results,
      system: messages[0].content,
      said: messages.filter(({ role }) => role === "user").length,
    };
    response.writeHead(200, { "content-type": "text/event-stream" });
    model.prompts.push(prompt);
    prompt.noted = await model.onPrompt?.(response);
    // A call is a tool's name, or that and its arguments.
    const [name, args = {}] = [model.calls.shift()].flat();
    const delta = name
      ? {
          tool_calls: [
            {
              index: 0,
              id: `c${model.prompts.length}`,
              type: "function",
              function: { name, arguments: JSON.stringify(args) },
            },
          ],
        }
      : { content: "done" };
    response.end(
      `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason: name ? "tool_calls" : "stop" }] })}\n\ndata: [DONE]\n\n`,
    );
  });

  const home = tempDir();
  // Kept between runs: Pi's compile caches are there, and cost seconds to rebuild.
  const TMPDIR = join(CACHE, "pi-tmp");
  mkdirSync(TMPDIR, { recursive: true });
  return {
    ...WAYS[way],
    model,
    home,
    env: bareEnv({ HOME: home, TMPDIR, PI_TELEMETRY: "0" }),
    /** `files` are more JSON files for it, by name. */
    agentDir(mcpServers, files = {}) {
      const folder = tempDir();
      const write = (name, json) => writeFileSync(join(folder, name), JSON.stringify(json));
      write("models.json", {
        providers: { mock: { baseUrl, api: "openai-completions", apiKey: "x", models: [{ id: "m" }] } },
      });
      write("settings.json", way === "adapter" ? { packages: [ADAPTER] } : {});
      if (mcpServers) write("mcp.json", { mcpServers });
      for (const [name, json] of Object.entries(files)) write(name, json);
      return folder;
    },
    /** Runs a command line to its end, and gives the prompts that the model got. */
    async run([program, ...args], env, calls = [], cwd = home) {
      Object.assign(model, { prompts: [], calls: [...calls] });
      const { code, stdout, stderr } = await launch(program, args, { env, cwd }).done;
      if (code !== 0 || stdout !== "done\n") throw new Error(`Pi ended with ${code}: ${stdout}${stderr}`);
      return Object.assign(model.prompts, { stderr });
    },
  };
}
