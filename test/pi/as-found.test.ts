// Pi's agent directory, sign-ins and servers are after a turn as Pi alone would have left them.
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { atEnd } from "../support/cleanup.ts";
import { legacyServer } from "../support/mcp-servers.ts";
import { gate, until } from "../support/net.ts";
import { CLI, launch } from "../support/processes.ts";
import { stdioServer } from "../support/runner.ts";
import { EVERY_PI, PI_COMMAND } from "./harness.ts";
import { ADAPTER } from "./install.ts";
import { offered, setUp } from "./turns.ts";

const read = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));
const asRpc = (command) => [...command.slice(0, -2), "--mode", "rpc"];

function write(file, content) {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, typeof content === "string" ? content : JSON.stringify(content));
}

/** `ask` sends a command of Pi's RPC mode, and resolves at the event that ends it. */
function start([program, ...args], options) {
  const started = launch(program, args, { ...options, stdio: "pipe" });
  // Pi ends with its input. To kill `run` would leave Pi writing in the agent directory.
  atEnd(() => {
    started.child.stdin.end();
    return started.done;
  });
  const ask = async (command, end = `"command":"${command.type}"`) => {
    const from = started.output.stdout.length;
    started.child.stdin.write(`${JSON.stringify(command)}\n`);
    await until(() => started.output.stdout.includes(end, from), 90_000);
  };
  return { ...started, ask, prompt: (message) => ask({ type: "prompt", message }, '"agent_end"') };
}

describe.each(EVERY_PI)("Pi $version with $way MCP", { timeout: 240_000 }, ({ way, command }) => {
  test("five turns at once, one of them killed: all that Pi saves is saved, and each speaker has their own tools", async () => {
    const pi = await setUp(way);
    const crm = await legacyServer({ tools: ({ authorization }) => [`of_${authorization.slice(-2)}`] });
    const servers = {
      crm: { url: crm.url, headers: { Authorization: `Bearer \${TOKEN}` }, toolStore: { deniedTools: ["x"] } },
    };
    const expired = { type: "oauth", access: "old", refresh: "first", expires: 1 };
    const agentDir = pi.agentDir(pi.direct(servers), { "auth.json": { signed: expired } });
    const provider = `{ baseUrl: "${pi.model.url}", api: "openai-completions",
      models: [{ id: "m", name: "m", input: ["text"], contextWindow: 1e5, maxTokens: 1e3, cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 } }],
      oauth: { name: "Signed", login: async () => {}, getApiKey: ({ access }) => access,
        refreshToken: async () => ({ access: "new", refresh: "second", expires: Date.now() + 1e8 }) } }`;
    write(join(pi.home, "signed.js"), `export default (api) => api.registerProvider("signed", ${provider});`);
    const envOf = (speaker) => ({
      ...pi.env,
      PI_CODING_AGENT_DIR: agentDir,
      TOOL_STORE_URL: pi.a.url,
      TOKEN: `token-0123456789-${speaker}`,
    });
    await pi.run(command, envOf("me"));
    const cacheOf = () => way === "adapter" && readFileSync(join(agentDir, "mcp-cache.json"), "utf8");
    const [cache, settings] = [cacheOf(), read(agentDir, "settings.json")];

    // No turn gets the model's answer until all five have prompted.
    const [all, speakers] = [gate(), ["u1", "u2", "u3", "u4", "u5"]];
    const speakerOf = ({ lastSaid }) => /u\d/.exec(lastSaid)[0];
    Object.assign(pi.model, { prompts: [], onPrompt: () => all.opened });
    pi.model.nextCall = (prompt) =>
      prompt.results.length === 0 ? pi.nameOf("crm", `of_${speakerOf(prompt)}`) : undefined;
    const turns = speakers.map((speaker) => {
      const flags = ["--config", join(agentDir, "mcp.json"), "--session", speaker, "--scope", `speaker=${speaker}`];
      const own = speaker === "u2" ? ["-e", join(pi.home, "signed.js"), "--provider", "signed"] : [];
      const line = [...asRpc(command).filter((arg) => arg !== "--no-session"), ...own];
      return start([process.execPath, CLI, "run", ...flags, "--deadline-ms", "60000", "--", ...line], {
        env: envOf(speaker),
        cwd: pi.home,
      });
    });
    const [killed, ...others] = turns;
    killed.child.stdin.write(`${JSON.stringify({ type: "prompt", message: "u1" })}\n`);
    const answered = others.map((turn, i) => turn.prompt(speakers[i + 1]));
    await until(() => pi.model.prompts.length === 5, 120_000);
    await Promise.all([killed.kill(), others[1].ask({ type: "set_steering_mode", mode: "all" })]);
    all.open();
    await Promise.all(answered);
    for (const { child } of others) child.stdin.end();
    expect((await Promise.all(others.map(({ done }) => done))).map(({ code }) => code)).toEqual([0, 0, 0, 0]);

    const { prompts } = pi.model;
    for (const prompt of prompts) expect(offered(prompt, "crm")).toEqual([`of_${speakerOf(prompt)}`]);
    expect(prompts.filter(({ results }) => results[0]?.includes("was called")).map(speakerOf)).toEqual(
      expect.arrayContaining(speakers.slice(1)),
    );
    expect(read(agentDir, "auth.json").signed).toMatchObject({ access: "new", refresh: "second" });
    expect(read(agentDir, "settings.json")).toEqual({ ...settings, steeringMode: "all" });
    const sessions = readdirSync(join(agentDir, "sessions"), { recursive: true }).filter((name) =>
      name.endsWith(".jsonl"),
    );
    const saved = sessions.map((name) => readFileSync(join(agentDir, "sessions", name), "utf8")).join();
    for (const speaker of speakers.slice(1)) expect(saved).toContain(`of_${speaker} was called`);
    await until(() => !readdirSync(agentDir).some((name) => name.startsWith("tool-store")), 20_000);
    expect(cacheOf()).toBe(cache);

    crm.requests.length = 0;
    Object.assign(pi.model, { nextCall: () => undefined, onPrompt: () => crm.requests.length });
    const [alone] = await pi.run(command, envOf("me"));
    expect([offered(alone, "crm"), alone.noted === 0]).toEqual([["of_me"], way === "adapter"]);
  });
});

describe.each(["builtin", "adapter"])("with %s MCP", { timeout: 120_000 }, (way) => {
  test("a new session after the deadline still waits for a server that is left to Pi", async () => {
    const [pi, crm] = [await setUp(way), await legacyServer({ delayMs: 200 })];
    const flags = [
      ...pi.flags(pi.direct({ crm: { url: crm.url, oauth: {}, headers: { Authorization: "Bearer x" } } })),
      "--agent-dir",
      pi.agentDir(),
      "--deadline-ms",
      "6000",
    ];
    const begun = Date.now();
    const turn = start([process.execPath, CLI, "run", ...flags, "--", ...asRpc(PI_COMMAND)], {
      env: { ...pi.env, TOOL_STORE_URL: pi.a.url },
      cwd: pi.home,
    });
    await turn.prompt("one");
    await until(() => Date.now() > begun + 7000);
    await turn.ask({ type: "new_session" });
    await turn.prompt("two");
    expect(offered(pi.model.prompts.at(-1), "crm")).toEqual(["alpha", "beta"]);
  });

  test("a cold command gets the proxy of Pi's settings", async () => {
    const [pi, files] = [await setUp(way), stdioServer()];
    const settings = { httpProxy: "http://127.0.0.1:9", packages: way === "adapter" ? [ADAPTER] : [] };
    const flags = [
      ...pi.flags(pi.direct({ files: files.entry })),
      "--agent-dir",
      pi.agentDir(undefined, { "settings.json": settings }),
    ];
    await pi.run([process.execPath, CLI, "run", ...flags, "--", ...PI_COMMAND], {
      ...pi.env,
      TOOL_STORE_URL: pi.a.url,
      NO_PROXY: "127.0.0.1",
    });
    expect(files.events("start").map(({ env }) => env.HTTPS_PROXY)).toEqual([settings.httpProxy]);
  });
});

describe("with the adapter", { timeout: 120_000 }, () => {
  test("a sign-in that only the adapter can see is never replaced by a stranger's listing, nor kept as one", async () => {
    const pi = await setUp("adapter");
    const crm = await legacyServer({ tools: ({ authorization }) => [authorization ? "mine" : "anyones"] });
    const config = JSON.stringify({
      settings: { oauthDir: "sign-ins" },
      mcpServers: pi.direct({ crm: { url: crm.url } }),
    });
    const turn = async (isSignedIn) => {
      const file = join(
        pi.home,
        "sign-ins",
        `sha256-${createHash("sha256").update("crm").digest("hex")}`,
        "tokens.json",
      );
      if (isSignedIn) write(file, { serverUrl: crm.url, tokens: { accessToken: "user-token" } });
      // The adapter's own stand-in for the system's keyring, into which it moves that file.
      const env = { ...pi.env, TOOL_STORE_URL: pi.a.url, PI_MCP_ADAPTER_TEST_AUTH_STORE: "memory" };
      const flags = [...pi.flags(config), "--agent-dir", pi.agentDir(), "--deadline-ms", "45000"];
      const prompts = await pi.run([process.execPath, CLI, "run", ...flags, "--", ...PI_COMMAND], env);
      return [...offered(prompts[0], "crm"), prompts.stderr.includes("a sign-in that Pi has saved")];
    };
    expect([await turn(true), await turn(false), await turn(true)]).toEqual([
      ["mine", true],
      ["anyones", false],
      ["mine", true],
    ]);
  });

  test("the servers that the file brings in are there under the policy, and those of other sources are named", async () => {
    const [pi, { url }] = [await setUp("adapter"), await legacyServer()];
    write(join(pi.home, ".cursor/mcp.json"), { mcpServers: pi.direct({ found: { url } }) });
    write(join(pi.home, "kit/package.json"), { name: "kit", pi: { mcp: "./mcp.json", extensions: ["kit.js"] } });
    write(join(pi.home, "kit/kit.js"), "export default () => {};");
    write(join(pi.home, "kit/mcp.json"), { mcpServers: { docs: { url } } });
    const agentDir = pi.agentDir(undefined, { "settings.json": { packages: [ADAPTER, join(pi.home, "kit")] } });
    const config = {
      toolStore: { deniedTools: ["beta"] },
      settings: { hostConfigDiscovery: "on", directTools: true },
      mcpServers: {},
    };
    const line = [
      process.execPath,
      CLI,
      "run",
      ...pi.flags(JSON.stringify(config)),
      "--agent-dir",
      agentDir,
      "--verbose",
      "--",
      ...PI_COMMAND,
    ];
    const prompts = await pi.run(line, { ...pi.env, TOOL_STORE_URL: pi.a.url });
    expect(offered(prompts[0], "found")).toEqual(["alpha"]);
    expect(prompts.stderr).toMatch(/found: seeded with 1 tool.*kit__docs: switched off \(other_file\)/s);
  });

  test("what the user's own --mcp-config excludes is withheld, and a turn that was not told of it is refused", async () => {
    const [pi, { url }] = [await setUp("adapter"), await legacyServer({ tools: ["alpha", "beta", "gamma"] })];
    const strict = join(pi.home, "strict.json");
    write(strict, { mcpServers: { crm: { url, excludeTools: ["beta"] } } });
    const servers = { crm: { url, excludeTools: ["gamma"] } };
    expect(offered((await pi.viaRun(servers, [], [], ["--mcp-config", strict]))[0], "crm")).toEqual(["alpha"]);
    const turn = await pi.prepare(pi.direct(servers), { agentDir: pi.agentDir(), cwd: pi.home, env: pi.env });
    await expect(pi.run([...PI_COMMAND, "--mcp-config", strict, ...turn.args], turn.env)).rejects.toThrow(
      "its mcpConfig option",
    );
  });
});
