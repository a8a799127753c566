import { isMainThread } from "node:worker_threads";
import { valuesOf } from "../../command-line.ts";
import { adapterAmong } from "../find/find-adapter.ts";
import { isPi, isSubcommand, withArguments } from "../find/find-pi.ts";
import { fileOfChild, POLICY_VARIABLE, SEED_VARIABLE } from "../protocol.ts";
import { readSeed, refuse } from "./file-link.ts";

// Node runs this first in every process that a turn's Pi starts, and in theirs. In a Pi, such as a sub-agent, it adds the
// turn's arguments. In any other process it does nothing.

const [, script, ...args] = process.argv;
const file = process.env[SEED_VARIABLE];
if (file && script && isMainThread && isPi("node", [script]) && usesMcp()) {
  const seed = readSeed(file);
  if (!seed && process.env[POLICY_VARIABLE])
    refuse(
      `The turn that started this Pi has ended, and its tool policy with it. Unset ${SEED_VARIABLE} to run Pi alone.`,
    );
  if (seed && !args.includes(seed.extension.entry)) {
    const ours = ["-e", seed.extension.entry];
    const { adapter } = seed;
    if (adapter && !args.includes("--no-mcp")) {
      if (!adapterAmong(valuesOf(args, "-e", "--extension"))) ours.push("-e", adapter.folder);
      if (valuesOf(args, "--mcp-config").length === 0) ours.push("--mcp-config", fileOfChild(adapter.configFile));
    }
    process.argv.splice(2, args.length, ...withArguments(args, ours));
  }
}

function usesMcp(): boolean {
  if (isSubcommand(args)) return false;
  const named = valuesOf(args, "-e", "--extension");
  const loadsOnlyThose = args.includes("--no-extensions") || args.includes("-ne");
  return !loadsOnlyThose || named.includes("builtin:mcp") || adapterAmong(named) !== undefined;
}
