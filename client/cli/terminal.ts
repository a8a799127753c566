import { fstatSync } from "node:fs";
import type { Warning } from "../../core/api/replies.ts";
import { untagLongNumbers } from "../../core/text/long-numbers.ts";
import { visible, visibleJson } from "../../core/text/visible.ts";
import { writeStderr } from "../files/stderr.ts";
import type { Timing } from "../turn/report.ts";

export const HOW_TO_START = 'Start one with "npx mcp-tool-store serve", or set TOOL_STORE_URL.';

export function complain(message: string): void {
  writeStderr(`mcp-tool-store: ${visible(message)}\n`);
}

/** Tells each error once. */
export function complainOfStore(errors: Error[]): void {
  for (const { name, message } of errors.splice(0))
    complain(`${message} Went on without it.${name === "ToolStoreNetworkError" ? ` ${HOW_TO_START}` : ""}`);
}

/** Such as `warm, 4 ms` or `cold (server_changed: headers), 930 ms`. */
export function describeTiming({ warm, stale, coldReason, changedParts, ms }: Timing): string {
  const cause = changedParts?.length ? `${coldReason}: ${changedParts.join(", ")}` : coldReason;
  return `${warm ? (stale ? "warm but stale" : "warm") : `cold (${cause})`}, ${ms} ms`;
}

/** Tells what a lock has kept from the agent, which nobody would otherwise learn. */
export function complainOfLock(server: string, warnings: Warning[]): void {
  const kept = warnings.map(({ code, tool = "its instructions" }) => `${tool} (${code})`);
  const more = kept.length > 10 ? ` and ${kept.length - 10} more` : "";
  complain(`${server}: the lock withholds ${kept.slice(0, 10).join(", ")}${more}. See "pin --check".`);
}

export function printJson(value: unknown): void {
  console.log(untagLongNumbers(visibleJson(value)));
}

export function table(head: string[], body: string[][]): string {
  const rows = [head, ...body].map((row) => row.map(visible));
  const widths = head.map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0)));
  return rows
    .map((row) =>
      row
        .map((cell, column) => cell.padEnd(widths[column] ?? 0))
        .join("  ")
        .trimEnd(),
    )
    .join("\n");
}

/** One line on a terminal's stderr while servers are listed. A warm turn is over before it shows. */
export class Progress {
  #waitingFor: string[] = [];
  #shown = false;
  readonly #begun = Date.now();
  // Looking at the descriptor first spares a fresh process from setting up a stream that it will not use.
  readonly #timer =
    fstatSync(2).isCharacterDevice() && process.stderr.isTTY ? setInterval(() => this.#draw(), 150) : undefined;

  readonly update = (waitingFor: string[]): void => {
    this.#waitingFor = waitingFor;
  };

  stop(): void {
    clearInterval(this.#timer);
    if (this.#shown) process.stderr.write("\r\u001b[K");
    this.#shown = false;
  }

  #draw(): void {
    if (this.#waitingFor.length === 0) return;
    const line = `${((Date.now() - this.#begun) / 1000).toFixed(1)} s  listing ${visible(this.#waitingFor.join(", "))}`;
    process.stderr.write(`\r\u001b[K${line.slice(0, (process.stderr.columns || 80) - 1)}`);
    this.#shown = true;
  }
}
