// Whole turns of real Pi under `run`, beside Pi alone. The model thinks, and then calls a legacy server's tool.
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { PI_COMMAND, piHarness } from "../pi/harness.ts";
import installPi from "../pi/install.ts";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { CLI, cliOf, cli as runCli } from "../support/processes.ts";
import { runner, stdioServer } from "../support/runner.ts";
import { KEYS } from "../support/world.ts";
import { interleaved, show, showRatio } from "./figures.ts";
import { WAYS } from "./runner.ts";
import { stage } from "./stage.ts";

const REQUEST_MS = 300;
const THINK_MS = 2000;
/** From the start of `warm` to that of a turn that does not wait for it. */
const HEAD_START_MS = 250;
/** It counts the stdio server's listings, and JSON leaves it out. */
const LISTINGS = Symbol();
const WARM = /^(.*; warm, .*\n){5}$/;

export async function pi({ lists, rounds, only = "", beside }) {
  installPi();
  const [usual, expiring] = [await stage(), await stage({ TOOL_STORE_MAX_AGE_MS: "1" })];
  const [servers, unkept] = [await fiveServers(lists, 3_600_000), await fiveServers(lists, 0)];
  const anywhere = { ...servers, files: { ...servers.files, toolStore: { volatileCwd: true } } };
  const { files: _, ...httpOnly } = servers;
  const turns = {
    cold: { store: usual, servers, isNew: true, expected: /^(.*; cold \(first_seen.*\n){5}$/ },
    warm: { store: usual, servers, expected: WARM },
    "a first turn after warm": { store: usual, servers: anywhere, isNew: true, warmed: "before", expected: WARM },
    "a first turn begun during warm": {
      store: usual,
      servers: anywhere,
      isNew: true,
      warmed: "meanwhile",
      expected: /./,
    },
    "optimistic and stale": { store: expiring, servers, flags: ["--optimistic"], expected: /^(.*but stale.*\n){5}$/ },
    "warm but for ttlMs: 0": { store: usual, servers: unkept, expected: /server_ttl.*\n.*server_ttl/ },
  };
  const groups = Object.entries(WAYS).flatMap(([way, label]) => [
    { way, label, servers, turns },
    {
      way,
      label: `${label}, no stdio server`,
      servers: httpOnly,
      turns: { cold: { ...turns.cold, servers: httpOnly, expected: /cold/ } },
    },
  ]);
  groups.push({
    way: "builtin",
    label: "built-in MCP's default exposure",
    servers,
    turns: { cold: turns.cold },
    viaScript: true,
  });
  for (const group of groups) if (group.label.match(only)) await compare(group, rounds, beside);
}

/** With no flags and no policy, where `run` only starts Pi. */
export async function personal({ lists, rounds }) {
  installPi();
  const [{ url }, servers] = [await stage(), await fiveServers(lists, 3_600_000)];
  for (const [way, label] of Object.entries(WAYS)) {
    const harness = await piHarness(way);
    const entries = Object.entries(servers).map(([name, entry]) => [name, { ...entry, directTools: true }]);
    const env = {
      ...harness.env,
      PI_CODING_AGENT_DIR: harness.agentDir(Object.fromEntries(entries)),
      TOKEN: "t",
      TOOL_STORE_URL: url,
    };
    const toPrompt = (command) => async () => {
      const begun = performance.now();
      return (await harness.run(command, env))[0].at - begun;
    };
    const sides = { alone: toPrompt(PI_COMMAND), ours: toPrompt([process.execPath, CLI, "run", "--", ...PI_COMMAND]) };
    await interleaved(1, sides);
    const ms = await interleaved(rounds * 2, sides);
    show(`${label}: Pi alone`, ms.alone, "ms");
    showRatio("  under run", ms.ours, ms.alone);
  }
}

async function compare({ way, label, servers, turns, viaScript }, rounds, beside) {
  const harness = await piHarness(way);
  const exposed = (entries, query = "") =>
    Object.fromEntries(
      Object.entries(entries).map(([name, entry]) => [
        name,
        { ...entry, ...(entry.url && { url: entry.url + query }), ...(!viaScript && harness.direct) },
      ]),
    );
  const name = harness.nameOf("legacy1", "ping");
  const call = viaScript ? ["codemode", { code: `return await tools.${name}({})` }] : name;
  const offered = new Set();
  let listingsAtPrompt = 0;
  harness.model.onPrompt = () => {
    if (harness.model.calls.length === 0) return;
    // Later, Pi's own connection may list too, as it does alone.
    listingsAtPrompt = servers.files?.[LISTINGS]();
    return pause(THINK_MS);
  };

  const timeOf = async (command, env, expected = /^$/) => {
    const begun = performance.now();
    const prompts = await harness.run(command, { ...env, ...harness.env, TOKEN: randomUUID() }, [call]);
    const said = prompts.stderr.replace(/^(?!mcp-tool-store: ).*\n/gm, "");
    if (!prompts[1].results[0].includes("ping was called")) throw new Error(`The call failed: ${prompts[1].results}`);
    if (offered.add(prompts[0].names.toSorted().join()).size > 1) throw new Error("The sides offered different tools.");
    return { prompt: prompts[0].at - begun, result: prompts[1].at - begun, isAsExpected: expected.test(said), said };
  };
  const sides = { alone: () => timeOf(PI_COMMAND, { PI_CODING_AGENT_DIR: harness.agentDir(exposed(servers)) }) };
  const versions = Object.entries(turns).flatMap(([kind, turn]) => [
    { kind, turn, cli: CLI },
    ...(beside && !turn.warmed ? [{ kind: `${kind} beside`, turn, cli: cliOf(beside) }] : []),
  ]);
  for (const { kind, turn, cli } of versions) {
    const [own, speaker] = [runner(turn.store.url, KEYS.runner), randomUUID()];
    sides[kind] = async () => {
      // A cold turn is of a new session, on servers that the service has never seen.
      const [session, query] = turn.isNew ? [randomUUID(), `?n=${Math.floor(Math.random() * 1e9)}`] : [speaker, ""];
      const args = () => [
        ...own.flags(exposed(turn.servers, query)),
        ...["--session", session, "--scope", `bench=${speaker}`, ...(turn.flags ?? [])],
        ...["--verbose", "--agent-dir", harness.agentDir(), "--", ...PI_COMMAND],
      ];
      const run = (env) => timeOf([process.execPath, cli, "run", ...args()], env, turn.expected);
      if (!turn.warmed) return run(own.env);

      const { token } = await turn.store.client.createToken({ session, scope: { speaker: "u1", bench: speaker } });
      const sandbox = () => runner(turn.store.url, token).env;
      const listed = () => turn.store.metric("preflight_duration_seconds_count");
      const [before, locally] = [await listed(), turn.servers.files[LISTINGS]()];
      const warming = runCli(["warm", ...args(), "-p"], { ...sandbox(), ...harness.env, TOKEN: randomUUID() });
      await (turn.warmed === "before" ? warming : pause(HEAD_START_MS));
      const [times] = await Promise.all([run(sandbox()), warming]);
      const counts = [(await listed()) - before, listingsAtPrompt - locally];
      if (counts.join() !== "4,1") throw new Error(`The service and the runners listed ${counts.join(" and ")} times.`);
      return times;
    };
  }

  // The least that any turn could take.
  const toPrompt = async (command, env) => {
    const begun = performance.now();
    return { prompt: (await harness.run(command, { ...env, ...harness.env }))[0].at - begun, isAsExpected: true };
  };
  const { env, flags } = runner(turns.cold.store.url, KEYS.runner);
  const emptyRun = () => [process.execPath, CLI, "run", ...flags({}), "--agent-dir", harness.agentDir(), "--"];
  const floors = turns.warm
    ? {
        "Pi with no server at all": () => toPrompt(PI_COMMAND, { PI_CODING_AGENT_DIR: harness.agentDir() }),
        "the same under run": () => toPrompt([...emptyRun(), ...PI_COMMAND], env),
      }
    : {};
  Object.assign(sides, floors);

  await interleaved(1, sides);
  const results = await interleaved(rounds, sides);
  const odd = Object.values(results)
    .flat()
    .find(({ isAsExpected }) => !isAsExpected);
  if (odd) throw new Error(`A turn was not of the kind that it is measured as:\n${odd.said}`);
  console.log(`  With ${label}`);
  for (const [moment, text] of Object.entries({ prompt: "first prompt", result: "first tool result" })) {
    const times = (side) => results[side].map((each) => each[moment]);
    show(`  ${text}: Pi alone`, times("alone"), "ms");
    for (const kind of Object.keys({ ...turns, ...(moment === "prompt" && floors) })) {
      showRatio(`    ${kind}`, times(kind), times("alone"));
      if (results[`${kind} beside`]) showRatio("      beside the other version", times(kind), times(`${kind} beside`));
    }
  }
}

/** Two legacy servers, two that speak only 2026-07-28, and a stdio one. */
async function fiveServers(lists, ttlMs) {
  const toolsOf = (i) => lists[i % lists.length];
  const remote = async (start, tools, more) => ({
    url: (await start({ tools, delayMs: REQUEST_MS, ttlMs, ...more })).url,
    headers: { Authorization: `Bearer \${TOKEN}` },
    ...(more && { protocolVersion: "auto" }),
  });
  const TOOLS_FILE = join(tempDir(), "tools.json");
  writeFileSync(TOOLS_FILE, JSON.stringify(toolsOf(4)));
  const files = stdioServer("plain", { TOOLS_FILE, DELAY_MS: String(REQUEST_MS) });
  return {
    legacy1: await remote(legacyServer, ["ping", ...toolsOf(0)]),
    legacy2: await remote(legacyServer, toolsOf(1)),
    modern1: await remote(mcpServer, toolsOf(2), { only2026: true }),
    modern2: await remote(mcpServer, toolsOf(3), { only2026: true }),
    files: { ...files.entry, [LISTINGS]: () => files.events("list").length },
  };
}
