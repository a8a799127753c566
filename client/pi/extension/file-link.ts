import { appendFileSync, constants, realpathSync, statSync, writeSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { isObject } from "../../../core/text/json.ts";
import { visible } from "../../../core/text/visible.ts";
import { attempt, readPrivateJson } from "../../files/private-files.ts";
import {
  fileOfChild,
  type Note,
  notesFileOf,
  SEED_VERSION,
  type Seed,
  type SeededServer,
  type TurnLink,
} from "../protocol.ts";

const POLL_MS = 10;
const APPEND = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT | constants.O_NOFOLLOW;

/** Has the first Pi of a turn, and its seed. Any other Pi that finds it there is a child. */
const FIRST_VARIABLE = "TOOL_STORE_FIRST_PI";

/** The link to a runner in another process. It goes through the agent directory, which may be all that the two share. */
export class FileLink implements TurnLink {
  readonly env = process.env;
  readonly isChild: boolean;
  /** The first Pi has begun another session, for which it loads its extensions again. */
  readonly isReloaded: boolean;
  readonly #openedAt = Date.now();
  readonly #setAside = new Set<string>();
  #written: Seed;
  #seed: Seed | undefined;
  #version = "";

  /** Returns undefined where the file is missing, or not to be trusted. */
  static open(file: string): FileLink | undefined {
    const seed = readSeed(file);
    return seed && new FileLink(file, seed);
  }

  private constructor(
    private readonly file: string,
    seed: Seed,
  ) {
    this.#written = seed;
    const [first, own] = [this.env[FIRST_VARIABLE], `${process.pid} ${file}`];
    this.isReloaded = first === own;
    this.isChild = !this.isReloaded && first?.endsWith(` ${file}`) === true;
    if (!this.isChild) this.env[FIRST_VARIABLE] = own;
  }

  get seed(): Seed {
    // A seed with no time to wait is final.
    const stats = this.#written.holdUntil === undefined ? undefined : statSync(this.file, { throwIfNoEntry: false });
    const version = stats ? `${stats.ino} ${stats.mtimeMs} ${stats.size}` : this.#version;
    if (version !== this.#version) [this.#written, this.#seed] = [readSeed(this.file) ?? this.#written, undefined];
    this.#version = version;
    this.#seed ??= this.#forThisPi(this.#written);
    return this.#seed;
  }

  /** For a server that this Pi signs in to. Its listing in the seed is a stranger's. */
  setAside(server: string): void {
    this.note({ type: "signed_in", server });
    this.#setAside.add(server);
    this.#seed = undefined;
  }

  /** A child starts its own commands, and in another folder a server may have other tools. */
  #forThisPi(seed: Seed): Seed {
    const { isChild } = this;
    const hasMoved = isChild && process.cwd() !== attempt(() => realpathSync(seed.cwd));
    const servers = seed.servers.map((given): SeededServer => {
      const server = isChild ? { ...given, socket: undefined, supplies: false, preconnect: false } : given;
      const isForSocket = isChild && seed.adapter !== undefined && given.socket !== undefined;
      if (server.status === "switched_off" || !(hasMoved || isForSocket || this.#setAside.has(server.name)))
        return server;
      const empty = { ...server.cacheEntry, tools: [], resources: [], prompts: [], instructions: undefined };
      return {
        ...server,
        status: "left_to_pi",
        listing: undefined,
        cacheEntry: isForSocket || !server.cacheEntry ? undefined : empty,
      };
    });
    const { adapter, holdUntil, deadlineMs } = seed;
    const own = adapter && {
      ...adapter,
      configFile: fileOfChild(adapter.configFile),
      cacheFile: fileOfChild(adapter.cacheFile),
    };
    const isLater = (isChild || this.isReloaded) && holdUntil !== undefined;
    return {
      ...seed,
      servers,
      adapter: isChild ? own : adapter,
      holdUntil: isLater ? this.#openedAt + deadlineMs : holdUntil,
    };
  }

  async until(isMet: (seed: Seed) => boolean, signal?: AbortSignal): Promise<void> {
    while (!isMet(this.seed) && Date.now() < (this.seed.holdUntil ?? 0) && !signal?.aborted) await pause(POLL_MS);
  }

  note(note: Note): void {
    // A child may have another folder or other credentials, so what it lists says nothing about the plan.
    if (this.isChild && note.type !== "called" && note.type !== "withheld") return;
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

export function readSeed(file: string): Seed | undefined {
  const found = readPrivateJson(file);
  return isObject(found) && found.version === SEED_VERSION && Array.isArray(found.servers)
    ? (found as unknown as Seed)
    : undefined;
}
