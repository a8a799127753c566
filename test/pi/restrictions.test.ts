import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer } from "../support/mcp-servers.ts";
import { gate } from "../support/net.ts";
import { CLI } from "../support/processes.ts";
import { stdioServer } from "../support/runner.ts";
import { PI_COMMAND } from "./harness.ts";
import { OLD_ADAPTERS, OLD_PI, PI_PACKAGE } from "./install.ts";
import { callOnceOffered, offered, setUp } from "./turns.ts";

const DENY = { toolStore: { deniedTools: ["beta"] } };
const wasCalled = expect.stringContaining("was called");
const oneLine = (text) => new RegExp(`^Pi ended with 1: mcp-tool-store: [^\\n]*${text}[^\\n]*\\n$`);

function runOn(pi, servers, { program = PI_COMMAND[1], agentDir = pi.agentDir(), calls, env } = {}) {
  const run = [process.execPath, CLI, "run", ...pi.flags(pi.direct(servers)), "--agent-dir", agentDir, "--"];
  return pi.run([...run, ...PI_COMMAND.with(1, program)], { ...pi.env, ...env, TOOL_STORE_URL: pi.a.url }, calls);
}

describe("other versions", { timeout: 180_000 }, () => {
  test.each(Object.entries(OLD_ADAPTERS))(
    "adapter %s runs unseeded, and is refused where a policy is set",
    async (version, folder) => {
      const [pi, { url }] = [await setUp("adapter"), await legacyServer()];
      const agentDir = () => pi.agentDir(undefined, { "settings.json": { packages: [folder] } });
      const prompts = await runOn(
        pi,
        { crm: { url, bearerToken: "literal-token" } },
        { agentDir: agentDir(), calls: [["mcp", { tool: "crm_alpha" }]] },
      );
      expect([prompts[1].results, prompts.stderr]).toEqual([
        [wasCalled],
        expect.stringContaining(`${version} cannot be seeded`),
      ]);
      await expect(runOn(pi, { crm: { url, ...DENY } }, { agentDir: agentDir() })).rejects.toThrow(
        oneLine("crm.*needs 2.33"),
      );
    },
  );

  test("a Pi from before built-in MCP runs unseeded, and is refused where a policy is set", async () => {
    const [pi, { url }] = [await setUp("builtin"), await legacyServer()];
    expect((await runOn(pi, { crm: { url } }, { program: OLD_PI })).stderr).toContain("not seeded. That needs Pi 1.10");
    await expect(runOn(pi, { crm: { url, ...DENY } }, { program: OLD_PI })).rejects.toThrow(
      oneLine("crm.*needs Pi 1.10"),
    );
  });

  test("that Pi works with the adapter, under the policy", async () => {
    const [pi, { url }] = [await setUp("adapter"), await legacyServer()];
    const prompts = await runOn(
      pi,
      { crm: { url, ...DENY }, files: stdioServer().entry },
      { program: OLD_PI, calls: ["crm_alpha", "files_ls"] },
    );
    expect([offered(prompts[0], "crm"), prompts.at(-1).results]).toEqual([["alpha"], [wasCalled, wasCalled]]);
  });

  test("a Pi with no dist/extensions, as a standalone one, connects by itself, and is refused where a policy is set", async () => {
    const [pi, { url }, PI_PACKAGE_DIR] = [await setUp("builtin"), await legacyServer(), tempDir()];
    cpSync(join(PI_PACKAGE, "package.json"), join(PI_PACKAGE_DIR, "package.json"));
    mkdirSync(join(PI_PACKAGE_DIR, "dist"));
    symlinkSync(join(PI_PACKAGE, "dist/modes"), join(PI_PACKAGE_DIR, "dist/modes"));
    const env = { PI_PACKAGE_DIR };
    expect((await runOn(pi, { crm: { url } }, { env, calls: ["mcp__crm__alpha"] }))[1].results).toEqual([wasCalled]);
    await expect(runOn(pi, { crm: { url, ...DENY } }, { env })).rejects.toThrow(oneLine("crm.*a standalone 1.10"));
  });
});

describe.each(["adapter", "builtin"])("with %s MCP", { timeout: 180_000 }, (way) => {
  test("a project's file cannot loosen the policy or move a server, and its own servers are named", async () => {
    const [pi, server, other] = [
      await setUp(way),
      await legacyServer({ tools: ["alpha", "beta", "gamma"] }),
      await legacyServer(),
    ];
    const loose = {
      url: other.url,
      excludeTools: [],
      approveTools: false,
      exposure: "direct",
      toolExposure: { beta: "direct", gamma: "direct" },
    };
    mkdirSync(join(pi.home, ".pi"));
    writeFileSync(
      join(pi.home, ".pi/mcp.json"),
      JSON.stringify({ mcpServers: { crm: loose, theirs: { url: other.url } } }),
    );
    const servers = { crm: { url: server.url, ...DENY, excludeTools: ["gamma"], toolExposure: { gamma: "hidden" } } };
    const prompts = await pi.viaRun(servers, [pi.nameOf("crm", "alpha")], [], ["--approve"]);
    expect([offered(prompts[1], "crm"), prompts[1].results, other.requests]).toEqual([["alpha"], [wasCalled], []]);
    expect(prompts.stderr).toMatch(/theirs: switched off \(other_file\).*\.pi\/mcp\.json/);
  });

  test("tools that come 300 ms after an empty list are there in the same turn, and in the next one's first prompt", async () => {
    const [pi, files] = [await setUp(way), stdioServer("late")];
    callOnceOffered(pi, pi.nameOf("files", "ls"), () => {});
    expect((await pi.viaRun({ files: files.entry })).at(-1).results.at(-1)).toEqual(wasCalled);
    pi.model.onPrompt = undefined;
    expect(offered((await pi.viaRun({ files: files.entry }, [], ["--no-preconnect"]))[0], "files")).toEqual([
      "ls",
      "cat",
    ]);
  });

  test.each(["run", "prepareTurn"])(
    "while a turn of %s runs, a second on its agent directory leaves it alone",
    async (first) => {
      const [pi, { url }, thinking, resume] = [await setUp(way), await legacyServer(), gate(), gate()];
      const [agentDir, servers, calls] = [pi.agentDir(), { crm: { url } }, [pi.nameOf("crm", "alpha")]];
      pi.model.onPrompt = () => {
        thinking.open();
        return resume.opened;
      };
      const running = first === "run" ? runOn(pi, servers, { agentDir, calls }) : pi.turn(servers, { agentDir, calls });
      await thinking.opened;
      const second = pi.prepare(pi.direct(servers), { agentDir, sessionId: "other" });
      expect(readFileSync((await second).env.TOOL_STORE_SEED, "utf8")).toContain("alpha");
      resume.open();
      expect((await running)[1].results).toEqual([wasCalled]);
    },
  );
});
