import type { OptionTypes } from "../../check-options.ts";
import { COMMON_OPTIONS, type CommonOptions } from "../../turn/options.ts";

export interface PrepareOptions extends CommonOptions {
  /** Pi's agent directory. Default: `PI_CODING_AGENT_DIR`, or `~/.pi/agent`. */
  agentDir?: string;
  /** The folder of the `pi-mcp-adapter` that Pi loads, where it cannot be found. */
  adapter?: string;
  /** Seed Pi's built-in MCP, which is also what happens where no adapter is found. */
  builtin?: boolean;
  /** The file that you would give the adapter as `--mcp-config`. What it restricts holds for the turn's servers. */
  mcpConfig?: string;
  /** Pi is started with `--no-mcp`, so nothing is planned for its built-in MCP. */
  noMcp?: boolean;
  /** Pi's `--approve` or `--no-approve`, which decides whether a project's files count. Default: as Pi has saved. */
  trustProject?: boolean;
  /**
   * With `startTurn`: start a cold command here while Pi boots, and hand it over through a socket. It then runs with
   * this process's rights, so leave this off where Pi has a sandbox or a user of its own. `run` sets it for Pi.
   */
  startEarly?: boolean;
  /** How Pi will run, which decides what the adapter declares to servers. Default: `print`. */
  piMode?: "print" | "rpc" | "tui";
}

export const PREPARE_OPTIONS: OptionTypes<PrepareOptions> = {
  ...COMMON_OPTIONS,
  agentDir: "string",
  adapter: "string",
  builtin: "boolean",
  mcpConfig: "string",
  noMcp: "boolean",
  trustProject: "boolean",
  startEarly: "boolean",
  piMode: "string",
};
