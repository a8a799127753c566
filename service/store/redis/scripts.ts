import { readFileSync } from "node:fs";

function lua(...files: string[]): string {
  return files.map((file) => readFileSync(new URL(`lua/${file}.lua`, import.meta.url), "utf8")).join("\n");
}

export const SCRIPTS = {
  readSession: lua("marks", "read-session"),
  swapSession: lua("marks", "swap-session"),
  mark: lua("marks", "mark"),
  readBoard: lua("marks", "read-board"),
  post: lua("marks", "post"),
  indexContent: lua("marks", "content-index", "index-content"),
  touchContent: lua("marks", "content-index", "touch-content"),
  tally: lua("marks", "tally"),
  tallyTimes: lua("marks", "tally-times"),
  usage: lua("usage"),
};

export type ScriptName = keyof typeof SCRIPTS;
