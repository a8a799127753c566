// Runs one case three times: Pi alone, then a cold and a warm turn under `run`. All three must come out the same.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "vitest";
import { CLI } from "../support/processes.ts";
import { world } from "../support/world.ts";
import { PI_COMMAND, piHarness } from "./harness.ts";

/** Variables that differ by the turn, or that only tell Pi where its turn's files are. */
const OURS = /^(TOOL_STORE_|PI_CODING_AGENT_DIR$|PI_MCP_CONFIG_MODE$|_$)/;

/**
 * `servers` and `top` make the `mcp.json`, which is the agent directory's own. `homeFiles` and `agentFiles` are more JSON
 * files; Pi runs in `project` under the home folder. `watch` names the servers whose input is compared. `differsIn` is a part of a tool's description
 * that is known to differ.
 */
export async function besidePiAlone(
  way,
  { servers, top, calls = [], flags = [], env, homeFiles = {}, agentFiles, watch = [], differsIn = /^$/ },
) {
  const [pi, { a }] = [await piHarness(way), await world()];
  const cwd = join(pi.home, "project");
  mkdirSync(cwd);
  for (const [name, json] of Object.entries(homeFiles)) {
    mkdirSync(dirname(join(pi.home, name)), { recursive: true });
    writeFileSync(join(pi.home, name), JSON.stringify(json));
  }
  const mcpServers = Object.fromEntries(
    Object.entries(servers).map(([name, entry]) => [name, { ...pi.direct, ...entry }]),
  );

  const turn = async (isOurs) => {
    const agentDir = pi.agentDir(undefined, { "mcp.json": { ...top, mcpServers }, ...agentFiles });
    const run = [
      process.execPath,
      CLI,
      "run",
      "--config",
      join(agentDir, "mcp.json"),
      "--session",
      "s",
      "--scope",
      "speaker=u1",
    ];
    const marks = watch.map((server) => inputOf(server).length);
    const prompts = await pi.run(
      [...(isOurs ? [...run, "--verbose", "--"] : []), ...PI_COMMAND, ...flags],
      { ...pi.env, ...env, PI_CODING_AGENT_DIR: agentDir, TOOL_STORE_URL: a.url },
      calls,
      cwd,
    );
    const outcome = {
      tools: Object.fromEntries(
        prompts[0].tools.map(({ function: each }) => [
          each.name,
          { ...each, description: each.description.replace(differsIn, "") },
        ]),
      ),
      results: prompts.at(-1).results,
      received: watch.map((server, i) => inputOf(server).slice(marks[i])),
    };
    return { outcome, prompts, said: prompts.stderr };
  };
  const [alone, cold, warm] = [await turn(false), await turn(true), await turn(true)];
  for (const ours of [cold, warm]) expect(ours.outcome).toEqual(alone.outcome);
  return { ...alone.outcome, names: Object.keys(alone.outcome.tools), cold, warm };
}

/** Of a command, how it was started. Of an HTTP server, its calls with their URLs and the headers that a user sets. */
function inputOf(server) {
  if (server.events) {
    const isUsers = ([name]) => !OURS.test(name);
    return server
      .events("start")
      .map(({ args, cwd, env }) => ({ args, cwd, env: Object.fromEntries(Object.entries(env).filter(isUsers)) }));
  }
  const isUsers = ([name]) => name === "authorization" || name.startsWith("x-");
  return server.requests
    .filter(({ method }) => method === "tools/call")
    .map(({ url, headers, body: { params } }) => ({
      url,
      name: params.name,
      args: params.arguments,
      headers: Object.fromEntries(Object.entries(headers).filter(isUsers)),
    }));
}

/** The adapter's gateway names servers in the order of all its files, and those that it cannot use too. */
export const SERVER_NAMES = /\s*^(Servers|Disabled servers).*/gm;
