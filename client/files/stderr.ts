import type { Readable } from "node:stream";
import { Valve } from "./valve.ts";

/** How long a command that is done waits for its stderr to be read. */
const EXIT_GRACE_MS = 1_000;
let valve: Valve | undefined;

/** Never fails, even if the reader is gone. While the reader is far behind, a `source` is paused and other text is dropped. */
export function writeStderr(text: string, source?: Readable): void {
  if (!valve) process.stderr.on("error", () => {});
  valve ??= new Valve();
  if (source || !valve.whenRead()) valve.write(process.stderr, text);
  if (source) valve.hold(source);
}

/** Text that nobody reads would keep the process alive. */
export function exitDespiteStderr(): void {
  if (valve && process.stderr.writableLength > 0)
    process.stdout.write("", () => setTimeout(process.exit, EXIT_GRACE_MS).unref());
}
