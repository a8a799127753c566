import { existsSync } from "node:fs";
import { dirname, join } from "node:path";

/** From the file system's root down to the folder itself. */
export function foldersDownTo(folder: string): string[] {
  return folder === dirname(folder) ? [folder] : [...foldersDownTo(dirname(folder)), folder];
}

/** What Claude Code and Codex take for the project: the nearest git repository, or else the folder itself. */
export function projectRootOf(cwd: string): string {
  return foldersDownTo(cwd).findLast((folder) => existsSync(join(folder, ".git"))) ?? cwd;
}
