// Whole turns of real Claude Code and Codex under `run`, beside each alone. The model thinks, and then calls the slow command.
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { processIds, readProcessFile } from "../../client/files/processes.ts";
import { agentHome, COMMANDS } from "../agents/homes.ts";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { CLI } from "../support/processes.ts";
import { stdioServer } from "../support/runner.ts";
import { KEYS } from "../support/world.ts";
import { interleaved, show, showRatio } from "./figures.ts";
import { stage } from "./stage.ts";

const [REQUEST_MS, THINK_MS, START_SECONDS, WARM_TURNS] = [300, 2000, 4, 20];
const OWN = {
  claude: {
    files: (servers) => ({
      ".claude.json": { mcpServers: servers },
      ".claude/settings.json": { permissions: { allow: ["mcp__slow"] } },
    }),
    entry: (entry) => (entry.url ? { type: "http", ...entry } : entry),
    waits: { flags: ['--mcp-config={"mcpServers":{}}'], env: { CLAUDE_CODE_MCP_STARTUP_WAIT_MS: "30000" } },
  },
  codex: {
    files: (servers) => ({ ".codex/config.toml": { mcp_servers: servers } }),
    entry: ({ headers, ...entry }) => ({ ...entry, http_headers: headers, default_tools_approval_mode: "approve" }),
    waits: { flags: ["-c", "mcp_optional_startup_grace_ms=30000"] },
  },
};

export async function hosts({ lists, rounds, only = "" }) {
  const store = await stage();
  for (const [agent, own] of Object.entries(OWN).filter(([name]) => name.match(only))) {
    const [{ servers, slow, count }, home, bare] = [await fiveServers(lists), await agentHome(), await agentHome()];
    home.write(own.files(Object.fromEntries(Object.entries(servers).map(([name, entry]) => [name, own.entry(entry)]))));
    const env = { TOOL_STORE_URL: store.url, TOOL_STORE_API_KEY: KEYS.runner };
    const turn = async ({ run, model }, line, more, calls = ["mcp__slow__ping"]) => {
      let pid: unknown;
      model.onPrompt = () =>
        model.prompts.length === 1 && calls.length > 0 ? pause(THINK_MS) : pid && megabytesOf(pid, home.home);
      const [begun, starts] = [performance.now(), slow.events("start").length];
      const [first, second = first] = await run(line, calls, more, (child) => {
        pid = child.pid;
      });
      if (calls.length > 0 && !second.results[0].includes("ping was called")) throw new Error(second.results[0]);
      return {
        prompt: first.at - begun,
        result: second.at - begun,
        tools: first.names.length,
        starts: slow.events("start").length - starts,
        MB: second.noted,
      };
    };
    const ours = (...flags) => [process.execPath, CLI, "run", ...flags, "--", ...COMMANDS[agent]];
    const sides = {
      none: () => turn(bare, COMMANDS[agent], {}, []),
      impatient: () => turn(home, COMMANDS[agent], {}, []),
      waits: () => turn(home, [...COMMANDS[agent], ...own.waits.flags], own.waits.env),
      cold: () => turn(home, ours("--scope", `speaker=${randomUUID()}`), env),
      warm: () => turn(home, ours(), env),
    };
    await interleaved(1, sides);
    const results = await interleaved(rounds, sides);
    const of = (side, what) => results[side].map((each) => each[what]);
    console.log(`  ${agent}, with ${count} tools`);
    show("  first prompt with no server", of("none", "prompt"), "ms");
    show("  first prompt alone", of("impatient", "prompt"), "ms");
    show("    its tools", of("impatient", "tools"), "");
    show("  first prompt alone, when it waits", of("waits", "prompt"), "ms");
    show("  first prompt warm", of("warm", "prompt"), "ms");
    showRatio("    beside no server", of("warm", "prompt"), of("none", "prompt"));
    showRatio("    beside waiting", of("warm", "prompt"), of("waits", "prompt"));
    showRatio("  first prompt cold, beside waiting", of("cold", "prompt"), of("waits", "prompt"));
    show("  the slow command's result, warm", of("warm", "result"), "ms");
    const soonest = await interleaved(rounds, {
      alone: () => resultAlone(home, agent),
      warm: () => sides.warm().then(({ result }) => result),
    });
    if (soonest.alone.every(Boolean)) showRatio("    beside the agent alone", soonest.warm, soonest.alone);
    for (const side of ["warm", "cold"]) show(`  our processes, ${side}`, of(side, "MB"), "MB");
    const more = await interleaved(WARM_TURNS, { warm: () => turn(home, ours(), env, []) });
    const starts = new Set([...of("cold", "starts"), ...of("warm", "starts")]);
    console.log(
      `    warm turns with every tool: ${more.warm.filter(({ tools }) => tools === count).length} of ${WARM_TURNS}; starts of the command in a turn: ${[...starts]}`,
    );
  }
}

/** The model calls the tool as soon as it has thought, and again until the agent has it. Codex alone never gets it in time. */
async function resultAlone({ run, model }, agent) {
  if (agent !== "claude") return undefined;
  model.onPrompt = async () => {
    await pause(model.prompts.length === 1 ? THINK_MS : 20);
    if (!model.prompts.at(-1).results.at(-1)?.includes("ping was called")) model.calls.push("mcp__slow__ping");
  };
  const begun = performance.now();
  return (await run(COMMANDS[agent])).at(-1).at - begun;
}

/** The peak of `run` itself, and what the relays hold. */
function megabytesOf(pid, home) {
  const relays = processIds().filter(
    (each) =>
      /^cat\0|relay\.sh\0\d+\0$/.test(readProcessFile(each, "cmdline")) &&
      readProcessFile(each, "environ").includes(home),
  );
  const kB = (each) => Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${each}/status`, "utf8"))[1]);
  return ([pid, ...relays].reduce((sum, each) => sum + kB(each), 0) * 1024) / 1e6;
}

async function fiveServers(lists) {
  const toolsOf = (i) => lists[i % lists.length];
  const remote = async (start, i) => ({
    url: (await start({ tools: toolsOf(i), delayMs: REQUEST_MS, ttlMs: 3_600_000 })).url,
    headers: { Authorization: "Bearer token-0123456789" },
  });
  const TOOLS_FILE = join(tempDir(), "tools.json");
  writeFileSync(TOOLS_FILE, JSON.stringify([{ name: "ping", inputSchema: { type: "object" } }, ...toolsOf(4)]));
  const slow = stdioServer("plain", { TOOLS_FILE, DELAY_MS: String(REQUEST_MS) });
  const { command, args, env } = slow.entry;
  const servers = {
    a: await remote(legacyServer, 0),
    b: await remote(legacyServer, 1),
    c: await remote(mcpServer, 2),
    d: await remote(mcpServer, 3),
    slow: { command: "sh", args: ["-c", `sleep ${START_SECONDS} && exec "$@"`, "sh", command, ...args], env },
  };
  return { servers, slow, count: [0, 1, 2, 3, 4].reduce((sum, i) => sum + toolsOf(i).length, 1) };
}
