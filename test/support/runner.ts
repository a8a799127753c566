import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { U1 } from "./api.ts";
import { atEnd, tempDir } from "./cleanup.ts";
import { serveHttp, textOf } from "./net.ts";
import { bareEnv, cli } from "./processes.ts";
import { ROOT } from "./programs.ts";

// The built package, since a turn points Pi at files in it.
export const { prepareTurn, startTurn, warmTurn } = await import("../../dist/client/pi/index.js");
export const { openTools, serveTools } = await import("../../dist/client/agent/index.js");
export const { ToolStoreClient } = await import("../../dist/client/index.js");

/** An `mcp.json` entry for the fixture server, and what that server has done so far. */
export function stdioServer(mode = "plain", env = {}) {
  const log = join(tempDir(), "log");
  const all = () =>
    existsSync(log)
      ? readFileSync(log, "utf8")
          .split("\n")
          .filter(Boolean)
          .map((line) => JSON.parse(line))
      : [];
  return {
    entry: {
      command: process.execPath,
      args: [process.env.TEST_STDIO_SERVER ?? join(ROOT, "test/fixtures/stdio-server.js"), mode],
      env: { LOG: log, ...env },
    },
    events: (kind) => all().filter(({ event }) => !kind || event === kind),
  };
}

/** A runner with a home of its own. */
export function runner(url, apiKey) {
  const home = tempDir();
  const env = bareEnv({ HOME: home, TOOL_STORE_URL: url, TOOL_STORE_API_KEY: apiKey ?? "" });
  const optionsOf = (mcpServers, more = {}) => ({
    store: new ToolStoreClient({ url, apiKey }),
    sessionId: "s",
    scope: U1,
    config: { mcpServers },
    cwd: home,
    ...more,
    env: { ...env, ...more.env },
  });
  return {
    home,
    env,
    optionsOf,
    prepare: (mcpServers, more) => prepareTurn(optionsOf(mcpServers, more)),
    start: (mcpServers, more) => startTurn(optionsOf(mcpServers, more)),
    async open(mcpServers, more) {
      const turn = await openTools(optionsOf(mcpServers, more));
      atEnd(turn.close);
      return turn;
    },
    async serve(mcpServers, more) {
      const turn = await serveTools(optionsOf(mcpServers, more));
      atEnd(turn.close);
      return turn;
    },
    /** The arguments that name a config file with these servers, a session and a scope. */
    flags(mcpServers) {
      const file = join(tempDir(), "mcp.json");
      writeFileSync(file, typeof mcpServers === "string" ? mcpServers : JSON.stringify({ mcpServers }));
      return ["--config", file, "--session", "s", "--scope", "speaker=u1"];
    },
    files: () =>
      readdirSync(home, { recursive: true, withFileTypes: true })
        .filter((entry) => entry.isFile())
        .map((entry) => join(entry.parentPath, entry.name)),
  };
}

/** The lock that `pin` writes for these servers. */
export async function pinned(mcpServers) {
  const folder = tempDir();
  writeFileSync(join(folder, "mcp.json"), JSON.stringify({ mcpServers }));
  const { code, stderr } = await cli(["pin", "--config", join(folder, "mcp.json")], { HOME: folder });
  if (code !== 0) throw new Error(stderr);
  return readFileSync(join(folder, "mcp.lock.json"), "utf8");
}

/** SIGKILL is signal 9, and the masks in /proc count from 1. */
const SIGKILL_BIT = 1n << 8n;

/** A process counts as gone once it has ended or been sent SIGKILL, though a busy machine takes a moment to remove it. */
export function isRunning(pid) {
  try {
    process.kill(pid, 0);
    if (!existsSync("/proc")) return true;
    const status = readFileSync(`/proc/${pid}/status`, "utf8");
    const pending = [...status.matchAll(/^(?:Sig|Shd)Pnd:\s*(\w+)/gm)].map(([, mask]) => BigInt(`0x${mask}`));
    return !/^State:\s*[ZX]/m.test(status) && !pending.some((mask) => mask & SIGKILL_BIT);
  } catch {
    return false;
  }
}

/**
 * Stands between a runner and the service, and notes the calls. It does not stream. `edit` may change a reply.
 */
export async function spyOn(service, edit = () => {}) {
  const calls = [];
  const url = await serveHttp(async (request, response) => {
    const [route, sent] = [request.url.split("/").pop(), JSON.parse(await textOf(request))];
    const { status, body } = await service.call("POST", request.url, sent);
    edit(body, sent);
    calls.push({ route, sent, status, body });
    response.writeHead(status).end(JSON.stringify(body));
  });
  return { url, calls };
}
