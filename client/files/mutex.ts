import { lstatSync, mkdirSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { attempt } from "./private-files.ts";

// A mutex is an empty file that its holder keeps touching. A process id would prove nothing in another container.

const HEARTBEAT_MS = 500;
const STALE_MS = 3_000;
export const MUTEX_POLL_MS = 25;

/** Returns the function that releases the mutex, or nothing while another holds it. Throws if it cannot write. */
export function tryMutex(file: string): (() => void) | undefined {
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  // A missing mutex is not removed: another may take it between the look and the removal.
  const touched = touchedAt(file);
  if (touched > 0 && Math.abs(Date.now() - touched) >= STALE_MS) rmSync(file, { force: true });
  try {
    writeFileSync(file, "", { flag: "wx", mode: 0o600 });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EEXIST") return undefined;
    throw error;
  }
  const heartbeat = setInterval(() => attempt(() => utimesSync(file, new Date(), new Date())), HEARTBEAT_MS).unref();
  let isReleased = false;
  return () => {
    clearInterval(heartbeat);
    if (!isReleased) attempt(() => rmSync(file, { force: true }));
    isReleased = true;
  };
}

/** A mutex still looks held for a few seconds after its holder was killed. */
export function mayBeHeld(file: string): boolean {
  return ageOf(file) < STALE_MS;
}

/** A missing file counts as very old. One from a clock that runs ahead is as old as it is early. */
export function ageOf(file: string): number {
  return Math.abs(Date.now() - touchedAt(file));
}

function touchedAt(file: string): number {
  return lstatSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
}
