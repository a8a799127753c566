import { spawnSync } from "node:child_process";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { installApart, modulesOf } from "../support/npm-apart.ts";
import { modernNode, redisProgram } from "../support/programs.ts";

export const MODULES = modulesOf("coding-agents");
export const [CLAUDE, CODEX, GEMINI] = ["claude", "codex", "gemini"].map((name) => join(MODULES, ".bin", name));

/** All that the tests fetch, since they then run with no network. */
export default function installAgents() {
  redisProgram();
  modernNode();
  installApart("coding-agents", {
    "@anthropic-ai/claude-code": "~2.1.358",
    "@anthropic-ai/claude-agent-sdk": "~0.3.358",
    "@openai/codex": "~0.177.3",
    "@google/gemini-cli": "~0.72.0",
  });
}

export function isOffline() {
  return Object.values(networkInterfaces())
    .flat()
    .every(({ internal }) => internal);
}

/** Runs a command in a network namespace of its own, and exits as it does. */
export function offline(command) {
  const script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"';
  const flags = process.getuid() === 0 ? ["--net"] : ["--net", "--map-root-user"];
  process.exit(
    spawnSync("unshare", [...flags, "sh", "-c", script, "sh", ...command], { stdio: "inherit" }).status ?? 1,
  );
}
