import { existsSync, readdirSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { LIMITS } from "../../../service/core/limits.ts";
import { ageOf, isHeld, mayBeHeld, tryLock } from "../../files/lock.ts";
import { attempt, readPrivate, uniqueName } from "../../files/private-files.ts";
import { processIds, readProcessFile } from "../../files/processes.ts";
import { CACHE_FILE } from "../adapter/internals.ts";
import { PI_COMMAND_LINE } from "../builtin/internals.ts";
import { type Note, notesFileOf } from "../protocol.ts";

/** In Pi's environment, by which a turn's Pi is found. */
export const TURN_VARIABLE = "TOOL_STORE_TURN";
const TURN_FILE = /^tool-store-turn\.([^.]+)\./;
/** How long a prepared turn's files are kept for a Pi that has not started yet. */
const UNSTARTED_MS = 60_000;

/** One turn's files in Pi's agent directory, beside those of any other turn that is under way. */
export class TurnFiles {
  readonly id = uniqueName();
  readonly config: string;
  readonly seed: string;
  readonly extension: { entry: string; rest: string };
  /** A socket's path has to be short, so this folder is not in the agent directory. */
  readonly sockets = socketFolderOf(this.id);
  /** The adapter has only this one, so only one of its turns can run at a time. */
  readonly cache: string;
  /** From here on the turn counts as under way only while its Pi runs. */
  readonly release: () => void;
  #notesRead = { bytes: 0, lines: 0 };

  /** Marks the turn as under way. */
  constructor(private readonly agentDir: string) {
    this.config = this.#file(this.id, "json");
    this.seed = this.#file(this.id, "seed.json");
    this.extension = { entry: this.#file(this.id, "entry.ts"), rest: this.#file(this.id, "install.mjs") };
    this.cache = join(agentDir, CACHE_FILE);
    this.release = tryLock(this.#file(this.id, "lock")) ?? (() => {});
  }

  /** Removes the last turn's cache. Where this turn needs the cache, it throws if another turn has it. */
  async claimCache(isNeeded: boolean): Promise<void> {
    // Only a turn that would be refused waits to see whether the other's runner still lives.
    const holds = isNeeded ? isHeld : mayBeHeld;
    const running = await Promise.all(this.#others().map((id) => hasPi(id) || holds(this.#file(id, "lock"))));
    if (!running.includes(true)) return rmSync(this.cache, { force: true, recursive: true });
    // Two that claim at the same moment may both see the other, and then both refuse, which is safe.
    if (isNeeded) {
      this.remove();
      throw new Error(
        `Another turn is using the agent directory ${this.agentDir}, and pi-mcp-adapter has one cache there. Give each turn its own.`,
      );
    }
  }

  /** The whole lines that the extension's notes have gained. Whatever is written there, it must not fail the turn. */
  readNotes(take: (note: Note) => void): void {
    const file = notesFileOf(this.seed);
    const bytes = statSync(file, { throwIfNoEntry: false })?.size ?? 0;
    if (bytes === this.#notesRead.bytes || bytes > LIMITS.replyBytes) return;
    const lines = (readPrivate(file) ?? "").split("\n").slice(this.#notesRead.lines, -1);
    this.#notesRead = { bytes, lines: this.#notesRead.lines + lines.length };
    for (const line of lines) attempt(() => take(JSON.parse(line)));
  }

  remove(): void {
    this.release();
    this.#remove(this.id);
  }

  /** So that no earlier speaker's tools stay. `keepsUnstarted` spares a turn whose Pi may be about to start. */
  removeEarlier(keepsUnstarted: boolean): void {
    for (const id of this.#others()) {
      const isYoung = ["json", "seed.json"].some((end) => ageOf(this.#file(id, end)) < UNSTARTED_MS);
      const mayStart = keepsUnstarted && isYoung && !existsSync(notesFileOf(this.#file(id, "seed.json")));
      if (!mayStart && !mayBeHeld(this.#file(id, "lock")) && !hasPi(id)) this.#remove(id);
    }
  }

  #others(): string[] {
    const ids = readdirSync(this.agentDir).flatMap((name) => TURN_FILE.exec(name)?.[1] ?? []);
    return [...new Set(ids)].filter((id) => id !== this.id);
  }

  #remove(id: string): void {
    attempt(() => rmSync(socketFolderOf(id), { recursive: true, force: true }));
    for (const name of existsSync(this.agentDir) ? readdirSync(this.agentDir) : []) {
      if (TURN_FILE.exec(name)?.[1] === id) rmSync(join(this.agentDir, name), { force: true });
    }
  }

  #file(id: string, end: string): string {
    return join(this.agentDir, `tool-store-turn.${id}.${end}`);
  }
}

/** How the paths of a turn's files begin, given its Pi's environment. */
export function filesOfTurn({
  PI_CODING_AGENT_DIR: agentDir = "",
  [TURN_VARIABLE]: id = "",
}: NodeJS.ProcessEnv): string[] {
  return id ? [join(agentDir, `tool-store-turn.${id}.`), socketFolderOf(id)] : [];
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
