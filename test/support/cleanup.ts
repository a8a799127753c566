import { mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

const pending = [];

/** Registers something to end. Tests end all after each test; scripts call `endAll` themselves. */
export function atEnd(end) {
  pending.push(end);
}

export async function endAll() {
  for (const end of pending.splice(0).reverse()) await end();
}

export function tempDir() {
  const folder = mkdtempSync(join(tmpdir(), "mts-"));
  // The child of a process that was killed may write here for a moment longer.
  atEnd(() => rm(folder, { recursive: true, force: true, maxRetries: 10 }));
  return folder;
}

/** Takes over all that is registered so far, for a fixture that outlives one test. Gives what ends it. */
export function keepAll() {
  const kept = pending.splice(0);
  return () => {
    pending.push(...kept);
    return endAll();
  };
}
