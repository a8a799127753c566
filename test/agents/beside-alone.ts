// Runs one case three times in one home: the agent alone, and then a cold and a warm turn under `run`, with no flags of ours.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { legacyServer } from "../support/mcp-servers.ts";
import { CLI } from "../support/processes.ts";
import { world } from "../support/world.ts";
import { agentHome, COMMANDS } from "./homes.ts";

/** Variables that differ on each run of the agent, and ours. */
const OF_THE_RUN = /^(TOOL_STORE_|CLAUDE_CODE_(SESSION_ID|LAUNCHED_BY|MESSAGING|CHILD_NOTES|MCP_STARTUP_WAIT))/;

/** A server whose one tool tells which entry has reached it. */
export const tellingServer = () =>
  legacyServer({
    tools: (headers) => [`from_${(headers.authorization ?? headers["x-from"] ?? "nobody").replace(/\W/g, "_")}`],
  });

export async function underRun(agent) {
  const [home, { a }] = [await agentHome(), await world()];
  const ours = (line, own = []) => [process.execPath, CLI, "run", "--verbose", ...own, "--", ...line];
  Object.assign(home.env, { TOOL_STORE_URL: a.url });
  return { ...home, a, ours, command: COMMANDS[agent] };
}

/** `files` is given the home. `watch` are the servers whose input is compared. `left` are those that we must leave to the agent. */
export async function besideAlone(agent, { files, flags = [], calls = [], env, watch = [], left = [], before }) {
  const home = await underRun(agent);
  const written = files(home);
  home.write(written);
  await before?.(home);
  // Claude Code keeps its own state in the first of these, alone too.
  const users = () =>
    Object.keys(written).map((name) => {
      const text = readFileSync(join(home.home, name), "utf8");
      return name === ".claude.json"
        ? [JSON.parse(text).mcpServers, text.includes("relay.sh") || /\/\d+\/mcp"/.test(text)]
        : text;
    });
  const [saved, line] = [users(), [...home.command, ...flags]];
  const turn = async (whole) => {
    const marks = watch.map((server) => inputOf(server).length);
    const prompts = await home.run(whole, calls, env);
    const received = watch.map((server, i) => inputOf(server).slice(marks[i]));
    return { outcome: { names: prompts[0].names, results: prompts.at(-1).results, received }, said: prompts.stderr };
  };
  const [alone, cold, warm] = [await turn(line), await turn(home.ours(line)), await turn(home.ours(line))];
  for (const ours of [cold, warm]) expect(ours.outcome, ours.said).toEqual(alone.outcome);
  expect(users()).toEqual(saved);
  const saidOf = (pattern) => [...warm.said.matchAll(pattern)].map(([, name]) => name).sort();
  expect(saidOf(/^mcp-tool-store: (.+?): left to/gm)).toEqual(left);
  expect(saidOf(/^mcp-tool-store: (.+?): (?!left to|served.*; warm)/gm), warm.said).toEqual([]);
  return { ...alone.outcome, warm: saidOf(/^mcp-tool-store: (.+?): served.*; warm/gm) };
}

/** Of a command, how it was started. Of an HTTP server, its calls, and the roots that it was told. */
function inputOf(server) {
  if (server.events) {
    const users = (env) =>
      Object.entries(env)
        .filter(([name]) => !OF_THE_RUN.test(name))
        .map(([name, value]) => [name, value.replace(/codex-arg0\w+/, "")]);
    return server.events("start").map(({ args, cwd, env }) => ({ args, cwd, env: Object.fromEntries(users(env)) }));
  }
  return server.requests
    .filter(({ method }) => method === "tools/call")
    .map(({ url, headers, body }) => [url, headers.authorization, headers["x-from"], body.params.name]);
}
