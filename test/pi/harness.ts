// Real Pi, with a mock model.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { tempDir } from "../support/cleanup.ts";
import { mockModel } from "../support/mock-model.ts";
import { bareEnv, launch } from "../support/processes.ts";
import { CACHE, modernNode } from "../support/programs.ts";
import { ADAPTER, PI, PIS } from "./install.ts";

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

/** Each version of Pi with each kind of MCP support, and that Pi's command line. */
export const EVERY_PI = Object.entries(PIS).flatMap(([version, folder]) =>
  Object.keys(WAYS).map((way) => ({
    version,
    way,
    folder,
    command: PI_COMMAND.with(1, join(folder, "dist/bundle/cli.js")),
  })),
);

export async function piHarness(way) {
  const model = await mockModel();
  const baseUrl = model.url;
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
