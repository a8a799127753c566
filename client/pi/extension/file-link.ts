import { appendFileSync, constants, statSync, writeSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { isObject } from "../../../service/core/json.ts";
import { visible } from "../../../service/core/visible.ts";
import { attempt, readPrivateJson } from "../../files/private-files.ts";
import { type Note, notesFileOf, SEED_VERSION, type Seed, type TurnLink } from "../protocol.ts";

const POLL_MS = 10;
const APPEND = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT | constants.O_NOFOLLOW;

/** The link to a runner in another process. It goes through the agent directory, which may be all that the two share. */
export class FileLink implements TurnLink {
  readonly env = process.env;
  #seed: Seed;
  #version = "";

  /** There is none where the file is missing, or not to be trusted. */
  static open(file: string): FileLink | undefined {
    const seed = read(file);
    return seed && new FileLink(file, seed);
  }

  private constructor(
    private readonly file: string,
    seed: Seed,
  ) {
    this.#seed = seed;
    if (seed.holdUntil === undefined) this.#version = "final";
  }

  get seed(): Seed {
    if (this.#version === "final") return this.#seed;
    const stats = statSync(this.file, { throwIfNoEntry: false });
    const version = `${stats?.ino} ${stats?.mtimeMs} ${stats?.size}`;
    if (version !== this.#version) this.#seed = read(this.file) ?? this.#seed;
    this.#version = version;
    return this.#seed;
  }

  async until(isMet: (seed: Seed) => boolean, signal?: AbortSignal): Promise<void> {
    while (!isMet(this.seed) && Date.now() < (this.#seed.holdUntil ?? 0) && !signal?.aborted) await pause(POLL_MS);
  }

  note(note: Note): void {
    // A read-only agent directory costs what the turn would have learnt, and no more.
    const options = { flag: APPEND as never, mode: 0o600 };
    attempt(() => appendFileSync(notesFileOf(this.file), `${JSON.stringify(note)}\n`, options));
  }

  readonly refuse = refuse;
}

export function say(line: string): void {
  attempt(() => writeSync(2, `mcp-tool-store: ${visible(line)}\n`));
}

/** At once, since Pi goes on past an extension's error. */
export function refuse(message: string): never {
  say(message);
  process.exit(1);
}

function read(file: string): Seed | undefined {
  const found = readPrivateJson(file);
  return isObject(found) && found.version === SEED_VERSION && Array.isArray(found.servers)
    ? (found as unknown as Seed)
    : undefined;
}
