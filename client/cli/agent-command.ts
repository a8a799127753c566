import { basename } from "node:path";
import { isAtLeast } from "../command-line.ts";
import type { Host } from "../hosts/host.ts";
import { versionOf } from "../pi/find/find-pi.ts";
import { capabilitiesOf, PRECONNECT_OPTIONS, parse, splitAtDashes, TURN_OPTIONS, UsageError } from "./arguments.ts";

/** What `run`, `warm` and `pin` take to know the agent. */
export const AGENT_OPTIONS = {
  as: { type: "string" },
  capabilities: { type: "string" },
  "agent-dir": { type: "string" },
  adapter: { type: "string" },
  builtin: { type: "boolean" },
} as const;

const OPTIONS = { ...TURN_OPTIONS, ...PRECONNECT_OPTIONS, ...AGENT_OPTIONS, verbose: { type: "boolean" } } as const;
/** The hosts, by the name of their command. `unattended` is the argument for a turn that nobody attends. */
const HOSTS = {
  claude: { unattended: "-p", load: async () => (await import("../hosts/claude.ts")).CLAUDE },
  codex: { unattended: "exec", load: async () => (await import("../hosts/codex.ts")).CODEX },
};
type HostName = keyof typeof HOSTS;
const KINDS = [...Object.keys(HOSTS), "any", "pi", "builtin", "adapter"];
/** Agents that `run` refuses without `--as`. Any other unknown command is taken for a sandbox around Pi. */
const UNSUPPORTED_AGENTS = /^(gemini|opencode|qwen|copilot|cursor-agent|goose|amp|crush|aider|cline|kiro-cli|droid)$/;

export type AgentFlags = ReturnType<typeof parse<typeof AGENT_OPTIONS>>["values"];
export type RunFlags = ReturnType<typeof parse<typeof OPTIONS>>["values"];

/** The command after `--`, and which agent it starts. */
export interface AgentCommand {
  kind: HostName | "any" | "pi";
  /** Empty where `warm` or `pin` was given none. */
  command: string;
  /** The command's own, up to its `--` and from there on. */
  flags: string[];
  operands: string[];
}

export function readRunArguments(args: string[]): AgentCommand & { values: RunFlags } {
  const [own, [, ...line]] = splitAtDashes(args);
  const { values } = parse(own, OPTIONS);
  return { values, ...agentCommandOf(values, line) };
}

export function agentCommandOf(values: AgentFlags, [command = "", ...args]: string[]): AgentCommand {
  const { as, adapter, builtin, "agent-dir": agentDir } = values;
  if (as !== undefined && !KINDS.includes(as)) throw new UsageError(`--as must be one of: ${KINDS.join(", ")}.`);
  if (adapter !== undefined && builtin) throw new UsageError("Choose --adapter or --builtin, not both.");
  capabilitiesOf(values.capabilities);
  const [flags, operands] = splitAtDashes(args);
  const program = basename(command).replace(/\.(exe|cmd|js)$/i, "");
  const named = as ?? program;
  if (as === undefined && UNSUPPORTED_AGENTS.test(program)) throw new UsageError(cannotSeed(program));
  const kind = isHost(named) ? named : as === "any" ? "any" : "pi";
  if (kind !== "pi" && (adapter ?? builtin ?? agentDir) !== undefined)
    throw new UsageError("--adapter, --builtin and --agent-dir are for Pi.");
  // With no command, `warm` and `pin` are for a turn that nobody attends.
  return { kind, command, operands, flags: command ? flags : [isHost(kind) ? HOSTS[kind].unattended : "-p"] };
}

function isHost(name: string): name is HostName {
  return Object.hasOwn(HOSTS, name);
}

export function cannotSeed(program: string): string {
  return `${program} cannot be seeded by itself. Use "run --as any" if it takes a file of MCP servers, "--as NAME" if it wraps one of ${Object.keys(HOSTS).join(", ")}, and else "connect --server".`;
}

/** The host that a command line starts, and why it is to be left alone, if its version says so. */
export async function hostOf({
  kind,
  command,
  flags,
}: AgentCommand): Promise<{ host: Host; whyAllLeft: string | undefined }> {
  const host = await HOSTS[kind as HostName].load();
  const version = versionOf(command, flags, process.env.PATH, host.npmPackage);
  return {
    host,
    whyAllLeft: version === undefined || isAtLeast(version, host.version) ? undefined : `its version, ${version}`,
  };
}
