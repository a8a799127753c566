import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { ListingError } from "../../../core/api/failure.ts";
import type { Failure } from "../../../core/api/replies.ts";
import { shortHash } from "../../../core/text/hash.ts";
import { isObject } from "../../../core/text/json.ts";
import { backoffMs } from "../../../core/time/backoff.ts";
import { ageOf, MUTEX_POLL_MS, tryMutex } from "../../files/mutex.ts";
import { attempt, readPrivate, readPrivateJson, writePrivate } from "../../files/private-files.ts";
import type { Target } from "./targets.ts";

const FORGET_MS = 7 * 86_400_000;

interface CoolDown {
  failure: Failure;
  failures: number;
  until: number;
  /** How long the attempt had. */
  allowedMs: number;
  /** A hash of those that it was made with. */
  credentials: string;
}

/** Tells the gate how the start went. A start that was called off says nothing about the server. */
export type LeaveGate = (outcome: "started" | "called_off" | Failure) => void;

/**
 * Until a command has started well, lets one runner at a time start it, across processes, and none for a while after
 * it has failed. Two `npx` at once corrupt their download, and a broken server should not cost every turn its deadline.
 * Throws the last failure while the command cools down.
 */
export async function enterGate(
  { launch, server }: Target,
  cacheDir: string | undefined,
  { signal, endsAt }: { signal: AbortSignal; endsAt: number },
): Promise<LeaveGate> {
  if (!launch || cacheDir === undefined) return () => {};
  const folder = join(cacheDir, "stdio");
  const proof = join(folder, `${shortHash(launch.url)}.started`);
  const record = join(folder, `${shortHash(launch.url)}.failed`);
  const credentials = shortHash(launch.secrets().filter(({ kind }) => kind === "credential"));
  const release = await mutexUnless(proof, join(folder, `${shortHash(launch.url)}.lock`), signal);

  // A new token is tried at once.
  const last = [readCoolDown(record)].find((found) => found?.credentials === credentials);
  const [retryAfterMs, allowedMs] = [(last?.until ?? 0) - Date.now(), endsAt - Date.now()];
  // A time-out says nothing of a caller that has clearly longer to wait.
  const mayDoBetter = server.refresh || (last?.failure.code === "timeout" && allowedMs > 1.5 * last.allowedMs);
  if (last && retryAfterMs > 0 && !mayDoBetter) {
    release?.();
    throw new ListingError(last.failure.code, last.failure.message, { retryAfterMs });
  }
  return (outcome) => {
    attempt(() => {
      if (outcome === "started") {
        rmSync(record, { force: true });
        if (!release) return;
        writePrivate(proof, "");
      } else if (outcome !== "called_off") {
        const failures = (last?.failures ?? 0) + 1;
        const until = Date.now() + backoffMs(failures, undefined, Math.random());
        rmSync(proof, { force: true });
        writePrivate(
          record,
          JSON.stringify({ failure: outcome, failures, until, allowedMs, credentials } satisfies CoolDown),
        );
      }
      forgetOld(folder);
    });
    release?.();
  };
}

/** Returns no mutex once the proof is there, nor on a read-only disk, which must not fail the turn. */
async function mutexUnless(proof: string, mutex: string, signal: AbortSignal): Promise<(() => void) | undefined> {
  while (readPrivate(proof) === undefined) {
    const tried = attempt(() => ({ release: tryMutex(mutex) }));
    if (!tried || tried.release) return tried?.release;
    await pause(MUTEX_POLL_MS);
    signal.throwIfAborted();
  }
  return undefined;
}

/** Deletes old files, so that commands which change from turn to turn do not fill the folder. */
function forgetOld(folder: string): void {
  for (const file of readdirSync(folder).map((name) => join(folder, name))) {
    if (!file.endsWith(".lock") && ageOf(file) > FORGET_MS) rmSync(file, { force: true });
  }
}

function readCoolDown(file: string): CoolDown | undefined {
  const found = readPrivateJson(file);
  const isSound =
    isObject(found) &&
    isObject(found.failure) &&
    Number(found.failures) > 0 &&
    Number(found.until) < Date.now() + 60_000;
  return isSound ? (found as unknown as CoolDown) : undefined;
}
