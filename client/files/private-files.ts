import {
  closeSync,
  constants,
  fstatSync,
  mkdirSync,
  openSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { causeOf } from "../../core/text/system-error.ts";

export function defaultCacheDir(env: NodeJS.ProcessEnv): string {
  return (
    env.TOOL_STORE_CACHE_DIR || join(env.XDG_CACHE_HOME || join(env.HOME || homedir(), ".cache"), "mcp-tool-store")
  );
}

/** Whole or not at all, for this user alone. The rename replaces a symlink, and never writes through it. */
export function writePrivate(file: string, text: string): void {
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  writeWhole(file, text, 0o600);
}

/** For a file of the user's, which a full disk must not leave empty. It keeps its mode, and a symlink stays one. */
export function replaceFile(file: string, text: string): void {
  const mode = statSync(file, { throwIfNoEntry: false })?.mode;
  writeWhole(mode === undefined ? file : realpathSync(file), text, mode);
}

function writeWhole(file: string, text: string, mode: number | undefined): void {
  const temporary = `${file}.${uniqueName()}.tmp`;
  try {
    writeFileSync(temporary, text, { mode, flag: "wx" });
    renameSync(temporary, file);
  } catch (error) {
    attempt(() => rmSync(temporary));
    throw new Error(`${file} cannot be written: ${causeOf(error)}.`, { cause: error });
  }
}

/** `undefined` for a file that is missing, a symlink, not a plain file, or another user's. */
export function readPrivate(file: string): string | undefined {
  let handle: number | undefined;
  try {
    handle = openSync(file, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    const stats = fstatSync(handle);
    return stats.isFile() && stats.uid === (process.getuid?.() ?? stats.uid) ? readFileSync(handle, "utf8") : undefined;
  } catch {
    return undefined;
  } finally {
    if (handle !== undefined) closeSync(handle);
  }
}

export function readPrivateJson(file: string): unknown {
  return attempt(() => JSON.parse(readPrivate(file) ?? ""));
}

/** For a step that the turn can do without, such as a write to a disk that may be read-only or full. */
export function attempt<T>(step: () => T): T | undefined {
  try {
    return step();
  } catch {
    return undefined;
  }
}

/** The name need not be secret, since files are created exclusively. */
export function uniqueName(): string {
  return `${process.pid}-${Math.random().toString(36).slice(2)}`;
}
