// A harness in small: it opens a chat, and runs each turn of Pi in a new sandbox. It needs bubblewrap (`bwrap`).
// TOOL_STORE_API_KEY=<an admin key> node harness.js SPEAKER PROMPT...
// SANDBOX_PATHS names more folders that the sandbox needs, such as those of your stdio servers, with `:` between them.
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { cpSync, existsSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { ToolStoreClient } from "mcp-tool-store/client";
import { prepareTurn, warmTurn } from "mcp-tool-store/pi";

const [speaker, ...prompts] = process.argv.slice(2);
const url = process.env.TOOL_STORE_URL ?? "http://127.0.0.1:7420";
const admin = new ToolStoreClient({ url, apiKey: process.env.TOOL_STORE_API_KEY });
const chat = { sessionId: randomUUID(), scope: { speaker } };
const config = readFileSync(new URL("mcp.json", import.meta.url));
const pi = realpathSync(execFileSync("sh", ["-c", "command -v pi"], { encoding: "utf8" }).trim());
// The chat's turns share one, since Pi's compile caches are there.
const chatTmp = mkdtempSync(join(tmpdir(), "chat-"));

/** A turn's options: a new home with Pi's settings in it, and a token in place of the key. */
async function inNewHome(work) {
  // Without a token the turn is cold, and still has its tools.
  const grant = { session: chat.sessionId, scope: chat.scope, share: "scope" };
  const minted = await admin.createToken(grant, { timeoutMs: 1000 }).catch(({ message }) => console.error(message));
  const home = mkdtempSync(join(tmpdir(), "sandbox-"));
  const [yours, agentDir] = [process.env.PI_CODING_AGENT_DIR ?? join(homedir(), ".pi/agent"), join(home, ".pi/agent")];
  for (const file of ["settings.json", "models.json", "auth.json"])
    if (existsSync(join(yours, file))) cpSync(join(yours, file), join(agentDir, file));
  try {
    const store = new ToolStoreClient({ url, apiKey: minted?.token ?? "" });
    // Pi gets all of this but TOOL_STORE_API_KEY. Leave out any other secret of yours that Pi does not need.
    const env = { ...process.env, HOME: home, TMPDIR: chatTmp };
    return await work({ ...chat, store, config, env, agentDir, cwd: home, optimistic: true, unattended: true });
  } finally {
    rmSync(home, { recursive: true, force: true });
  }
}

/** The sandbox reads the system, Node and Pi, and writes to its home and `TMPDIR`. It sees nothing of this package. */
function sandboxFor(home) {
  const programs = [dirname(dirname(process.execPath)), pi.replace(/(?<=\/node_modules)\/.*/, "")];
  const reads = ["/usr", "/bin", "/lib", "/lib64", "/etc", ...programs];
  const writes = [home, chatTmp, ...(process.env.SANDBOX_PATHS?.split(":") ?? [])];
  return [
    ...["--unshare-all", "--share-net", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--chdir", home],
    ...reads.flatMap((path) => ["--ro-bind-try", path, path]),
    ...writes.flatMap((path) => ["--bind", path, path]),
  ];
}

async function answer(prompt, options) {
  const turn = await prepareTurn(options);
  const args = [...sandboxFor(options.cwd), process.execPath, pi, ...turn.args, "-p", prompt];
  await once(spawn("bwrap", args, { env: turn.env, stdio: ["ignore", "inherit", "inherit"] }), "exit").finally(
    turn.finish,
  );
  for (const { name, warm, coldReason } of turn.report)
    console.log(`${name}: ${warm ? "warm" : `cold (${coldReason})`}`);
}

// The chat has opened. Nothing waits for this: the user is typing, here for three seconds.
const warming = inNewHome(warmTurn).catch(console.error);
await pause(3000);
for (const prompt of prompts) await inNewHome((options) => answer(prompt, options));
await warming;
rmSync(chatTmp, { recursive: true, force: true });
