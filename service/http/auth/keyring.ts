import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { LIMITS } from "../../../core/api/limits.ts";
import { decodeText } from "../../../core/text/decode-text.ts";
import { distinct, type Key, parseKeys } from "./keys.ts";

const REREAD_MS = 1_000;

type KeysListener = (change: { keys: number } | { problem: string }) => void;

/** The keys in force: the fixed ones, and those of a file that may change. */
export class Keyring {
  keys: Key[];
  /** Whether the file's last state could not be used. */
  isStale = false;
  #seen: string | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly fixed: Key[]) {
    this.keys = fixed;
  }

  /**
   * Reads the file, and throws if it is no good now. It is then read again each second, by its path: a watcher would
   * miss Kubernetes swapping the directory behind a link.
   */
  async follow(file: string, listener: KeysListener): Promise<void> {
    const problem = await this.#read(file);
    if (typeof problem === "string") throw new Error(problem);
    this.#timer = setInterval(async () => {
      const result = await this.#read(file);
      if (result === undefined) return;
      this.isStale = typeof result === "string";
      listener(typeof result === "string" ? { problem: result } : { keys: result });
    }, REREAD_MS).unref();
  }

  close(): void {
    clearInterval(this.#timer);
  }

  /** The number of keys, or what is wrong, or `undefined` if the file is as it was. */
  async #read(file: string): Promise<number | string | undefined> {
    const read = await textOf(file).catch((error: Error) => error);
    if (String(read) === this.#seen) return undefined;
    this.#seen = String(read);
    try {
      if (read instanceof Error) throw read;
      this.keys = distinct([...this.fixed, ...parseKeys(read)]);
      return this.keys.length;
    } catch (error) {
      return (error as Error).message;
    }
  }
}

async function textOf(file: string): Promise<string> {
  const bytes = await buffer(createReadStream(file, { end: LIMITS.smallFileBytes })).catch(({ code }) => {
    throw new Error(`cannot be read (${code})`);
  });
  if (bytes.length > LIMITS.smallFileBytes) throw new Error(`is larger than ${LIMITS.smallFileBytes / 2 ** 20} MiB`);
  return decodeText(bytes);
}
