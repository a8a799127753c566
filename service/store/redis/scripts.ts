import { readFileSync } from "node:fs";

function lua(...files: string[]): string {
  return files.map((file) => readFileSync(new URL(`lua/${file}.lua`, import.meta.url), "utf8")).join("\n");
}

const MARKS = ["failover", "marks"];

export const SCRIPTS = {
  readSession: lua(...MARKS, "read-session"),
  swapSession: lua(...MARKS, "swap-session"),
  mark: lua(...MARKS, "mark"),
  readRecords: lua(...MARKS, "read-records"),
  writeRecords: lua(...MARKS, "write-records"),
  indexContent: lua(...MARKS, "content-index", "index-content"),
  touchContent: lua(...MARKS, "content-index", "touch-content"),
  noteListing: lua(...MARKS, "note-listing"),
  keepBaseline: lua("keep-baseline"),
  swapChanges: lua("swap-changes"),
  tally: lua(...MARKS, "tally"),
  tallyTimes: lua(...MARKS, "tally-times"),
  usage: lua("usage"),
};

export type ScriptName = keyof typeof SCRIPTS;
