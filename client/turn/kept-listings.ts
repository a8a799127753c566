import { lstatSync, readdirSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Plan } from "../../core/api/replies.ts";
import { sha256, shortHash } from "../../core/text/hash.ts";
import { parseExactly, stringifyExactly } from "../../core/text/long-numbers.ts";
import { attempt, readPrivate, writePrivate } from "../files/private-files.ts";

const MOST_FILES = 256;
const FORMAT = "v1 ";

/**
 * The listings of a session's last plan, on disk, so that the next plan need not be sent them again. Each session has
 * its own file, since what a runner listed must not reach another session. Losing it costs one larger reply.
 */
export class KeptListings {
  readonly listings: Plan["listings"];
  readonly #file: string | undefined;

  constructor(cacheDir: string | undefined, clientKey: string, sessionId: string) {
    this.#file = cacheDir && join(cacheDir, "listings", `${clientKey}.${shortHash(sessionId)}`);
    const [head, json = ""] = readPrivate(this.#file ?? "")?.split("\n", 2) ?? [];
    this.listings = head === FORMAT + sha256(json) ? (parseExactly(json) as Plan["listings"]) : {};
  }

  replace(listings: Plan["listings"]): void {
    const [file, digests] = [this.#file, Object.keys(listings)];
    const isSame =
      digests.length === Object.keys(this.listings).length && digests.every((digest) => digest in this.listings);
    if (!file || isSame) return;
    const json = stringifyExactly(listings);
    attempt(() => {
      writePrivate(file, `${FORMAT}${sha256(json)}\n${json}`);
      prune(dirname(file));
    });
  }
}

function prune(folder: string): void {
  const files = readdirSync(folder).map((name) => join(folder, name));
  if (files.length <= MOST_FILES) return;
  const newestFirst = files.map((file) => ({ file, at: lstatSync(file).mtimeMs })).sort((a, b) => b.at - a.at);
  for (const { file } of newestFirst.slice(MOST_FILES * 0.75)) rmSync(file, { force: true });
}
