import { utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { mayBeHeld, tryMutex } from "../../client/files/mutex.ts";
import { atEnd, tempDir } from "../support/cleanup.ts";

/** No process here can have it, as is so of a holder in another container. */
const FOREIGN_PID = 2 ** 22 + 1;

test("a lock has one holder until it is released, and a second release frees nobody else's", () => {
  const file = join(tempDir(), "lock");
  const release = tryMutex(file);
  expect([tryMutex(file), mayBeHeld(file)]).toEqual([undefined, true]);
  release();
  atEnd(tryMutex(file));
  release();
  expect(tryMutex(file)).toBeUndefined();
});

test("only its heartbeat counts, and not the process id that an earlier release wrote in it", () => {
  const file = join(tempDir(), "lock");
  writeFileSync(file, String(FOREIGN_PID));
  expect(tryMutex(file)).toBeUndefined();
  writeFileSync(file, String(process.pid));
  utimesSync(file, 1, 1);
  const release = tryMutex(file);
  expect(release).toBeTypeOf("function");
  release();
});
