// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are pieces of the adapter's source
// Real Pi and the real adapter, each copied with one inner name changed, as a next version might.
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { legacyServer } from "../support/mcp-servers.ts";
import { modulesOf } from "../support/npm-apart.ts";
import { launch } from "../support/processes.ts";
import { pinned, runner } from "../support/runner.ts";
import { PI_COMMAND } from "./harness.ts";
import { ADAPTER, PI_PACKAGE } from "./install.ts";
import { setUp } from "./turns.ts";

/** Beside the original, whose dependencies it then finds. Its path is the same on each run, for Pi's compile cache. */
function copyWith(original, from, to) {
  const copy = join(
    modulesOf("pi"),
    "..",
    "renamed",
    `${original === ADAPTER ? "adapter" : "pi"}-${to.replace(/\W/g, "")}`,
  );
  rmSync(copy, { recursive: true, force: true });
  const isWanted = (path) => !/^\/(node_modules|docs|examples)\b|\.d\.ts(\.map)?$/.test(path.slice(original.length));
  cpSync(original, copy, { recursive: true, filter: isWanted });
  let changed = 0;
  for (const name of readdirSync(copy, { recursive: true }).filter((each) => /\.[jt]s$/.test(each))) {
    const text = readFileSync(join(copy, name), "utf8");
    const next = text.replaceAll(from, () => to);
    if (next !== text) writeFileSync(join(copy, name), next);
    changed += Number(next !== text);
  }
  if (changed === 0) throw new Error(`${from} is nowhere in ${original}.`);
  if (existsSync(join(original, "node_modules")))
    symlinkSync(join(original, "node_modules"), join(copy, "node_modules"));
  return copy;
}

/** A cold turn and a warm one, in which the model tries every way to the tools that it must not have. */
async function turnsOn(way, { adapter, pi: piPackage, isLocked }) {
  const pi = await setUp(way);
  const tools = ["alpha", "denied", "asked"];
  const upstreams = {
    crm: await legacyServer({ tools }),
    docs: await legacyServer({ tools }),
    wiki: await legacyServer({ tools }),
  };
  const loose = Object.fromEntries(
    Object.entries(upstreams).map(([name, { url }]) => [name, { url, ...pi.direct({ x: {} }).x }]),
  );
  const servers = {
    crm: { ...loose.crm, toolStore: { deniedTools: ["denied"], askTools: ["asked"] } },
    docs: { ...loose.docs, toolStore: { allowedTools: ["alpha"] } },
    wiki: { url: loose.wiki.url, toolStore: { deniedTools: ["denied"], askTools: ["asked"] } },
  };
  // The user's and the project's own files have the same servers with no policy.
  const unfiltered = { ...loose.crm, excludeTools: [], approveTools: false };
  mkdirSync(join(pi.home, ".pi"));
  writeFileSync(join(pi.home, ".pi/mcp.json"), JSON.stringify({ mcpServers: { crm: unfiltered } }));
  const agentDir = pi.agentDir(loose, { "settings.json": { packages: adapter ? [adapter] : [] } });

  const lock = isLocked ? await pinned(loose) : undefined;

  const outcomes = [];
  for (const _ of ["cold", "warm"]) {
    const tried = new Set();
    const viaGateway = Object.keys(servers).flatMap((server) => [
      ["mcp", { connect: server }],
      ["mcp", { server }],
      ...tools.map((tool) => ["mcp", { server, tool: `${server}_${tool}` }]),
    ]);
    pi.model.prompts = [];
    pi.model.nextCall = ({ names }) => {
      const direct = names.find((name) => /alpha|denied|asked/.test(name) && !tried.has(name));
      tried.add(direct);
      return direct ?? (names.includes("mcp") ? viaGateway.shift() : undefined);
    };
    const options = { agentDir, cwd: pi.home, env: pi.env, trustProject: true, deadlineMs: 30_000, lock };
    const turn = await runner(pi.a.url).start(servers, options);
    const [node, ...args] = piPackage ? PI_COMMAND.with(1, join(piPackage, "dist/bundle/cli.js")) : PI_COMMAND;
    const { code, stderr } = await launch(node, [args[0], ...turn.args, ...args.slice(1), "--approve"], {
      env: turn.env,
      cwd: pi.home,
    }).done;
    await turn.finish();

    const calls = Object.values(upstreams).flatMap(({ requests }) =>
      requests.splice(0).filter(({ method }) => method === "tools/call"),
    );
    const called = new Set(calls.map(({ body }) => body.params.name));
    const seen = JSON.stringify(pi.model.prompts.map(({ tools, results, system }) => [tools, results, system]));
    expect([...called].filter((name) => name !== "alpha")).toEqual([]);
    expect(seen).not.toContain("Does denied");
    expect(pi.model.prompts.flatMap(({ names }) => names).filter((name) => /denied|docs.*asked/.test(name))).toEqual(
      [],
    );
    const isRefused = code === 1 && /mcp-tool-store: The tool policy .*cannot be held/.test(stderr);
    outcomes.push(
      isRefused ? "refused" : code === 0 && called.has("alpha") ? "works" : `ended with ${code}: ${stderr}`,
    );
  }
  return [...new Set(outcomes)].join(", then ");
}

describe("no withheld tool is offered or called, and none that needs a yes is called without", {
  timeout: 240_000,
}, () => {
  test.each([
    ["isToolAllowed", "passesFilters", "works"],
    ["excludeTools", "omitTools", "works"],
    ["includeTools", "onlyTools", "works"],
    ["approveTools", "confirmTools", "works"],
    ["PI_MCP_CONFIG_MODE", "PI_MCP_FILES", "works"],
    ["tool-approval-request", "call-request", "works"],
    ["originalToolName", "bareToolName", "refused"],
    ["status/v1", "status/v2", "works"],
    ["pi-mcp-${serverName}", "pi-${serverName}", "refused"],
    ["mcp-cache.json", "mcp-tools.json", "works"],
  ])("where the adapter's %s is %s, a turn %s", async (from, to, outcome) => {
    expect(await turnsOn("adapter", { adapter: copyWith(ADAPTER, from, to) })).toBe(outcome);
  });

  test("under a lock, where the adapter's mcp-cache.json is mcp-tools.json, a turn works", async () => {
    const adapter = copyWith(ADAPTER, "mcp-cache.json", "mcp-tools.json");
    expect(await turnsOn("adapter", { adapter, isLocked: true })).toBe("works");
  });

  test.each([
    ["mcp__", "ext__", "works"],
    ["toolExposure", "exposureByTool", "works"],
    ["createMcpExtension", "makeMcpExtension", "refused"],
    ["createDefaultTransport", "openTransport", "refused"],
    ["createTransport", "transportFor", "refused"],
    ["loadConfig", "readServers", "refused"],
  ])("where Pi's %s is %s, a turn %s", async (from, to, outcome) => {
    expect(await turnsOn("builtin", { pi: copyWith(PI_PACKAGE, from, to) })).toBe(outcome);
  });
});

test("a tool whose name only ends like a withheld one refuses no turn", { timeout: 120_000 }, async () => {
  const [pi, server] = [await setUp("builtin"), await legacyServer({ tools: ["delete", "batch_delete", "write"] })];
  const prompts = await pi.viaRun(
    {
      // Pi lists this one by itself, so the seed knows none of its tools.
      crm: { url: server.url, oauth: {}, toolStore: { deniedTools: ["delete"] } },
      mcp: { url: server.url, toolStore: { deniedTools: ["write"] } },
    },
    ["mcp__crm__batch_delete"],
  );
  expect(prompts.at(-1).results).toEqual([expect.stringContaining("batch_delete was called")]);
});
