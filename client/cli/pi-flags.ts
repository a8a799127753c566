import { resolve } from "node:path";
import { isatty } from "node:tty";
import { valuesOf } from "../command-line.ts";
import type { ConfigSource } from "../config/parse-document.ts";
import { adapterAmong, findPi } from "../pi/find/find-adapter.ts";
import { withArguments } from "../pi/find/find-pi.ts";
import { ownConfig, ownFiles } from "../pi/find/own-config.ts";
import type { PrepareOptions } from "../pi/seed/options.ts";
import type { AgentFlags, RunFlags } from "./agent-command.ts";
import { preconnectOf } from "./arguments.ts";

type Implied = Omit<PrepareOptions, "store" | "sessionId" | "config">;

/** What our flags and Pi's own say about the turn. */
export function piOptionsOf(values: AgentFlags & Partial<RunFlags>, flags: string[]): Implied {
  const isBuiltin = values.builtin || values.as === "builtin";
  const implied = impliedBy(flags, isBuiltin);
  return {
    ...implied,
    ...((values.adapter !== undefined || isBuiltin) && { adapter: values.adapter, builtin: isBuiltin }),
    agentDir: implied.agentDir ?? values["agent-dir"],
    preconnect: preconnectOf(values),
    unattended: values.unattended ?? implied.unattended,
  };
}

/** The `config` that was given, or else the servers that Pi would read by itself. */
export async function configForPi(config: ConfigSource | undefined, options: Implied): Promise<ConfigSource> {
  if (config) return config;
  const { places, adapterDir } = findPi(options);
  return ownConfig(await ownFiles(places, adapterDir, options.mcpConfig), places, adapterDir, options.mcpConfig);
}

function impliedBy(flags: string[], wantsBuiltin: boolean): Implied {
  const has = (...names: string[]): boolean => names.some((name) => flags.includes(name));
  const extensions = valuesOf(flags, "-e", "--extension");
  const adapter = adapterAmong(extensions.map((path) => resolve(path)));
  const [loadsNone, loadsBuiltin] = [has("--no-extensions", "-ne"), extensions.includes("builtin:mcp")];
  const [mode] = valuesOf(flags, "--mode");
  const prints = mode === "json" || has("-p", "--print") || !isatty(0) || !isatty(1);
  const piMode = mode === "rpc" ? "rpc" : prints ? "print" : "tui";
  return {
    adapter,
    agentDir: valuesOf(flags, "--agent-dir").at(-1),
    mcpConfig: valuesOf(flags, "--mcp-config").at(-1),
    builtin: adapter === undefined && loadsNone,
    // `--builtin` says that the user wants MCP in spite of `--no-extensions`, which also keeps an adapter out.
    noMcp: has("--no-mcp") || (loadsNone && !loadsBuiltin && !wantsBuiltin),
    trustProject: has("--no-approve", "-na") ? false : has("--approve", "-a") || undefined,
    unattended: piMode === "print" && has("-p", "--print", "--mode"),
    piMode,
    env: has("--offline") ? { ...process.env, PI_OFFLINE: "1" } : undefined,
  };
}

/** The turn has read the user's `--mcp-config`, and has its own in that place. Another command than Pi gets ours at its end. */
export function withOurArguments(flags: string[], ours: string[], isPi: boolean): string[] {
  const isTheirs = (flag = ""): boolean => ours.includes("--mcp-config") && /^--mcp-config(=|$)/.test(flag);
  const kept = flags.filter((flag, i) => !isTheirs(flag) && !(isTheirs(flags[i - 1]) && !flags[i - 1]?.includes("=")));
  return isPi ? withArguments(kept, ours) : [...kept, ...ours];
}
