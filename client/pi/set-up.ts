import { existsSync, readdirSync, rmSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { LIMITS } from "../../service/core/limits.ts";
import { readConfig } from "../config/read-config.ts";
import { Deadline } from "../runner/deadline.ts";
import { readPrivate, uniqueName, writePrivate } from "../runner/private-files.ts";
import type { CommonOptions } from "../runner/turn-options.ts";
import { adapterSeeder } from "./adapter-seeder.ts";
import { builtinSeeder } from "./builtin-seeder.ts";
import { writeAdapterFiles } from "./extension/adapter-files.ts";
import { type Note, notesFileOf, SEED_VARIABLE } from "./extension/seed-file.ts";
import { adapterAmong, findAdapter, type PiPlaces, pathFrom } from "./find-adapter.ts";
import { PiTurn } from "./pi-turn.ts";
import { DIALECTS } from "./seeder.ts";
import { STORE_KEY_VARIABLE, TurnConfig } from "./turn-config.ts";

const TURN_FILE = "tool-store-turn.";

export interface PrepareOptions extends CommonOptions {
  /** Pi's agent directory, used by one turn at a time. Default: `PI_CODING_AGENT_DIR`, or `~/.pi/agent`. */
  agentDir?: string;
  /** The folder of the `pi-mcp-adapter` that Pi loads, where it cannot be found. */
  adapter?: string;
  /** Seed Pi's built-in MCP, which is also what happens where no adapter is found. */
  builtin?: boolean;
  /** Pi's `--approve` or `--no-approve`, which decides whether a project's adapter counts. Default: as Pi has saved. */
  trustProject?: boolean;
  /** How Pi will run, which decides what the adapter declares to servers. Default: `print`. */
  piMode?: "print" | "rpc" | "tui";
}

/** A turn for a Pi in another process, with the files through which the two talk. */
export interface SetUp {
  turn: PiTurn;
  args: string[];
  env: NodeJS.ProcessEnv;
  /** Writes the seed, and with `forAdapter` the adapter's own files too. */
  write(forAdapter: boolean): void;
  /** Passes the extension's new notes on to the turn. */
  readNotes(): void;
  finish(): Promise<string[]>;
}

/** Reads the configuration, and works out Pi's arguments and environment. It asks nothing of the service yet. */
export async function setUp(options: PrepareOptions, isBeside: boolean, onSeed?: () => void): Promise<SetUp> {
  const { env: outer = process.env, unattended = false, piMode = "print" } = options;
  const deadline = new Deadline(options.deadlineMs);
  const cwd = resolve(options.cwd ?? ".");
  const home = outer.HOME ?? homedir();
  const agentDir = pathFrom(".", options.agentDir ?? (outer.PI_CODING_AGENT_DIR || "~/.pi/agent"), home);
  const stem = join(agentDir, `${TURN_FILE}${uniqueName()}`);
  const [configFile, seedFile, cacheFile] = [`${stem}.json`, `${stem}.seed.json`, join(agentDir, "mcp-cache.json")];
  // First, so that whatever goes wrong below, the last speaker's tools are gone.
  removeEarlierSeeds(agentDir, cacheFile);

  const adapterDir = chooseAdapter(options, { agentDir, cwd, home, trustProject: options.trustProject });
  const way = adapterDir ? "adapter" : "builtin";
  const dialect = DIALECTS[way];
  const config = await readConfig(options.config, { env: outer, cwd, dialect });
  const seeder = adapterDir
    ? adapterSeeder({ adapterDir, configFile, cacheFile, rest: config.rest, unattended, piMode, isBeside })
    : builtinSeeder(unattended);
  const hasExtension = !adapterDir || isBeside || options.preconnect === true;
  const copy = new TurnConfig(way);
  const entries = copy.entriesOf(config.servers);
  const env: NodeJS.ProcessEnv = {
    ...outer,
    ...copy.variables,
    ...(hasExtension && { [SEED_VARIABLE]: seedFile }),
    PI_CODING_AGENT_DIR: agentDir,
    // Otherwise the adapter would merge a project's files over the turn's, and its policy with them.
    PI_MCP_CONFIG_MODE: "exclusive",
  };
  delete env[STORE_KEY_VARIABLE];

  const context = { env: { ...env, ...copy.blanks }, cwd, dialect };
  const turn = new PiTurn({ options, deadline, config, entries, seeder, env, context, isBeside, onSeed });
  const readNotes = notesReader(notesFileOf(seedFile), (note) => turn.take(note));
  return {
    turn,
    args: [...seeder.args, ...(hasExtension ? ["-e", extensionFile()] : [])],
    env,
    write(forAdapter) {
      const { seed } = turn;
      if (hasExtension) writePrivate(seedFile, JSON.stringify(seed));
      if (forAdapter) writeAdapterFiles(seed);
    },
    readNotes,
    finish() {
      readNotes();
      for (const file of [configFile, seedFile, notesFileOf(seedFile)]) rmSync(file, { force: true });
      return turn.finish();
    },
  };
}

/**
 * As TypeScript, so that Pi hands the extension its own loaded modules, which starts a second sooner. The path goes by
 * way of the parent so that it also holds from the bundled command.
 */
function extensionFile(): string {
  return fileURLToPath(new URL("../pi/extension/entry.ts", import.meta.url));
}

/** Gives a function that reads the whole lines which the file has gained. */
function notesReader(file: string, take: (note: Note) => void): () => void {
  let [readBytes, readLines] = [0, 0];
  return () => {
    const size = statSync(file, { throwIfNoEntry: false })?.size ?? 0;
    if (size === readBytes || size > LIMITS.replyBytes) return;
    const lines = (readPrivate(file) ?? "").split("\n").slice(readLines, -1);
    [readBytes, readLines] = [size, readLines + lines.length];
    for (const line of lines) {
      try {
        take(JSON.parse(line));
      } catch {
        // Whatever the agent's side has written there, it must not fail the turn.
      }
    }
  };
}

function removeEarlierSeeds(agentDir: string, cacheFile: string): void {
  rmSync(cacheFile, { force: true, recursive: true });
  for (const name of existsSync(agentDir) ? readdirSync(agentDir) : []) {
    if (name.startsWith(TURN_FILE)) rmSync(join(agentDir, name), { force: true });
  }
}

function chooseAdapter({ adapter, builtin }: PrepareOptions, places: PiPlaces): string | undefined {
  if (adapter === undefined) return builtin ? undefined : findAdapter(places);
  if (builtin) throw new TypeError("Choose the adapter or built-in MCP, not both.");
  const found = adapterAmong([resolve(adapter)]);
  if (!found) throw new TypeError(`${adapter} is not the folder of a pi-mcp-adapter package.`);
  return found;
}
