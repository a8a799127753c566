import { msOf } from "../../core/marks.ts";
import type { TenantStore } from "../../store/store.ts";

// A session with no scope is never stored, so a look-up could not tell it from a new one. Its plans leave a notice
// instead. Sessions share 4,096 keys, the latest winning, so that the notices take a bounded room.

const NOTICE_MS = 3_600_000;

const keyOf = (sessionHash: string): string => `unscoped.${sessionHash.slice(0, 2)}`;

export function noteUnscoped(store: TenantStore, sessionHash: string, now: number): Promise<boolean> {
  return store.post([{ key: keyOf(sessionHash), rank: now, body: { sessionHash }, ttlMs: NOTICE_MS }]);
}

/** When the session was last planned with no scope, in epoch ms. */
export async function lastUnscoped(store: TenantStore, sessionHash: string): Promise<number | undefined> {
  const [notice] = (await store.readBoard([keyOf(sessionHash)], [])).notices;
  const isIts = notice && (notice.body as { sessionHash: string }).sessionHash === sessionHash;
  return isIts ? msOf(notice.postedAt) : undefined;
}
