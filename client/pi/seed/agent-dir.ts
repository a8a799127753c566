import { existsSync, readdirSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { LIMITS } from "../../../core/api/limits.ts";
import { ageOf, mayBeHeld, tryMutex } from "../../files/mutex.ts";
import { attempt, readPrivate, uniqueName } from "../../files/private-files.ts";
import { processIds, readProcessFile } from "../../files/processes.ts";
import { PI_COMMAND_LINE } from "../builtin/internals.ts";
import { type Note, notesFileOf } from "../protocol.ts";

/** In Pi's environment, by which a turn's Pi is found. */
export const TURN_VARIABLE = "TOOL_STORE_TURN";
const PREFIX = "tool-store-turn.";
/** How long a prepared turn's files are kept for a Pi that has not started yet. */
const UNSTARTED_MS = 60_000;

/** One turn's folder in Pi's agent directory. It is all that a turn adds there, so any number can run at once. */
export class TurnFiles {
  readonly id = uniqueName();
  readonly folder: string;
  readonly config: string;
  readonly seed: string;
  readonly cache: string;
  /** A socket's path has to be short, so this folder is not in the agent directory. */
  readonly sockets = socketFolderOf(this.id);
  /** From here on the turn counts as under way only while its Pi runs. */
  release = (): void => {};
  #notesRead = { bytes: 0, lines: 0 };

  constructor(private readonly agentDir: string) {
    this.folder = join(agentDir, PREFIX + this.id);
    this.config = join(this.folder, "mcp.json");
    this.seed = join(this.folder, "seed.json");
    this.cache = join(this.folder, "cache.json");
  }

  /** Marks the turn as under way, and removes what turns that were killed or never finished have left. */
  begin(): void {
    this.release = tryMutex(join(this.folder, "lock")) ?? this.release;
    for (const name of readdirSync(this.agentDir).filter((each) => each.startsWith(PREFIX))) {
      const [folder, id] = [join(this.agentDir, name), name.slice(PREFIX.length).replace(/\..*/, "")];
      const has = (file: string): boolean => existsSync(join(folder, file));
      const mayStart = ageOf(folder) < UNSTARTED_MS && !wasSeedRead(join(folder, "seed.json"));
      if (!mayStart && !(has("lock") && mayBeHeld(join(folder, "lock"))) && !hasPi(id))
        attempt(() => remove(folder, id));
    }
  }

  /** The whole lines that the extension's notes have gained. Whatever is written there, it must not fail the turn. */
  readNotes(take: (note: Note) => void): void {
    const file = notesFileOf(this.seed);
    const bytes = attempt(() => statSync(file, { throwIfNoEntry: false })?.size) ?? 0;
    if (bytes === this.#notesRead.bytes || bytes > LIMITS.replyBytes) return;
    const lines = (readPrivate(file) ?? "").split("\n").slice(this.#notesRead.lines, -1);
    this.#notesRead = { bytes, lines: this.#notesRead.lines + lines.length };
    for (const line of lines) attempt(() => take(JSON.parse(line)));
  }

  remove(): void {
    this.release();
    attempt(() => remove(this.folder, this.id));
  }
}

/** A turn's folders, given its Pi's environment. */
export function filesOfTurn({ PI_CODING_AGENT_DIR: agentDir = "", [TURN_VARIABLE]: id }: NodeJS.ProcessEnv): string[] {
  return id ? [join(agentDir, PREFIX + id), socketFolderOf(id)] : [];
}

/** The extension leaves a note as it loads. */
export function wasSeedRead(seed: string): boolean {
  return existsSync(notesFileOf(seed));
}

function remove(folder: string, turnId: string): void {
  for (const each of [folder, socketFolderOf(turnId)]) rmSync(each, { recursive: true, force: true, maxRetries: 2 });
}

function socketFolderOf(turnId: string): string {
  return join(tmpdir(), `tool-store-${turnId}`);
}

/** Always false where there is no `/proc`. */
function hasPi(turnId: string): boolean {
  return processIds().some(
    (pid) =>
      PI_COMMAND_LINE.test(readProcessFile(pid, "cmdline")) &&
      readProcessFile(pid, "environ").includes(`${TURN_VARIABLE}=${turnId}\0`),
  );
}
