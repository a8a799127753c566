import { closeSync, constants, openSync, readSync, type Stats, statSync } from "node:fs";
import { delimiter, resolve } from "node:path";
import { sha256 } from "../../../core/text/hash.ts";
import { attempt } from "../../files/private-files.ts";

const SCRIPT = /\.([cm]?[jt]sx?|py[cwz]?|rb|php|pl|lua|r|jl|(ba|z)?sh|ps1|exs?|go|java|kts|csx?|swift|jar|dll|wasm)$/i;
const MOST_BYTES = { script: 64 * 2 ** 20, other: 2 ** 20 };
/** A compiled program has its build id here. */
const HEAD_BYTES = 2 ** 16;
const MOST_WORDS = 128;

/** The files that a command names, as hashes of their content, so that a fresh checkout of them is the same. */
export interface Program {
  /** The command's own file and its scripts. They are part of the server's key. */
  code: string[];
  /** Any other file may be data that changes on every turn, so a change of one is only checked. */
  data: string[];
}

export function programOf(command: string, args: string[], cwd: string, path = ""): Program {
  const folders = /[/\\]/.test(command) ? [""] : path.split(delimiter);
  const own = folders
    .map((folder) => resolve(cwd, folder, command))
    .find((file) => statsOf(file)?.isFile() && Number(statsOf(file)?.mode) & 0o111);
  // Such as `--config=x.js`, `sh -c "node x.js"` and `uv --directory there run x.py`.
  const words = [...new Set(args.flatMap((arg) => [arg, ...arg.split(/[\s=;&|'"]+/)]))].slice(0, MOST_WORDS);
  const bases = new Set(
    ["", ...words].map((word) => resolve(cwd, word)).filter((each) => statsOf(each)?.isDirectory()),
  );
  const named = [...bases].flatMap((base) => words.map((word) => resolve(base, word)));

  const program: Program = { code: [], data: [] };
  for (const file of new Set([own ?? [], named].flat())) attempt(() => add(program, file, file === own));
  return program;
}

function add({ code, data }: Program, file: string, isCommand: boolean): void {
  const stats = statsOf(file);
  if (!stats?.isFile()) return;
  const isWhole = stats.size <= (SCRIPT.test(file) ? MOST_BYTES.script : MOST_BYTES.other);
  const bytes = Buffer.alloc(isWhole ? stats.size : HEAD_BYTES);
  const handle = openSync(file, constants.O_RDONLY | constants.O_NONBLOCK);
  attempt(() => readSync(handle, bytes));
  closeSync(handle);
  const isCode = isCommand || SCRIPT.test(file) || bytes.toString("latin1", 0, 2) === "#!";
  (isCode ? code : data).push(`${stats.size} ${sha256(bytes)}`);
  if (!isWhole) data.push(String(stats.mtimeMs));
}

function statsOf(file: string): Stats | undefined {
  return attempt(() => statSync(file, { throwIfNoEntry: false }));
}
