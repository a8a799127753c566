// A new home for a real agent, with an environment that is built from nothing.
import { mkdirSync, realpathSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { stringify } from "smol-toml";
import { tempDir } from "../support/cleanup.ts";
import { launch } from "../support/processes.ts";
import { modernNode } from "../support/programs.ts";
import { CLAUDE, CODEX, isOffline } from "./install.ts";
import { agentModel } from "./models.ts";

export const COMMANDS = {
  claude: [CLAUDE, "-p", "hi"],
  codex: [CODEX, "exec", "--skip-git-repo-check", "hi"],
};

export async function agentHome() {
  if (!isOffline())
    throw new Error("Real agents run only where there is no network but loopback: use `npm run test:agents`.");
  const [model, home] = [await agentModel(), realpathSync(tempDir())];
  const cwd = join(home, "project");
  mkdirSync(cwd);
  const env = {
    HOME: home,
    PATH: [dirname(modernNode()), "/usr/bin", "/bin"].join(delimiter),
    TMPDIR: tempDir(),
    ...{ ANTHROPIC_BASE_URL: model.url, ANTHROPIC_API_KEY: "made-up" },
    ...{ CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1", DISABLE_TELEMETRY: "1", DISABLE_AUTOUPDATER: "1" },
  };
  const codexBase = {
    model: "m",
    model_provider: "mock",
    check_for_update_on_startup: false,
    analytics: { enabled: false },
    feedback: { enabled: false },
    model_providers: { mock: { name: "mock", base_url: model.url, wire_api: "responses" } },
  };
  /** Paths are under the home. Codex's own file gets what leads it to the mock model. */
  const write = (files) => {
    for (const [name, content] of Object.entries(files)) {
      const whole = name === ".codex/config.toml" ? { ...codexBase, ...content } : content;
      mkdirSync(dirname(join(home, name)), { recursive: true });
      writeFileSync(
        join(home, name),
        typeof whole === "string" ? whole : name.endsWith(".toml") ? stringify(whole) : JSON.stringify(whole),
        { mode: 0o700 },
      );
    }
  };
  write({ ".codex/config.toml": {} });
  /** Runs a command line to its end, and gives the prompts that the model got. */
  const run = async ([program, ...args], calls = [], more = {}, onStart = undefined) => {
    Object.assign(model, { prompts: [], calls: [...calls] });
    const { child, done } = launch(program, args, { env: { ...env, ...more }, cwd });
    onStart?.(child);
    const { code, stdout, stderr } = await done;
    if (code !== 0 || !stdout.includes("done")) throw new Error(`It ended with ${code}: ${stdout}${stderr}`);
    return Object.assign(model.prompts, { stdout, stderr });
  };
  return { model, home, cwd, env, write, run };
}
