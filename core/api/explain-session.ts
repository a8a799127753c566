import { CAUSES, type Cause, causeOf } from "./causes.ts";
import type { SessionState } from "./replies.ts";

export interface Because {
  cause: Cause;
  /** What it means, and the remedy. */
  text: string;
}

export interface ExplainedServer {
  name: string;
  state: SessionState["servers"][number]["state"] | "failing" | "unfinished";
  /** When the session took its listing, or last tried to. */
  at: number;
  /** Why a turn then waited. Absent where its turns are warm. */
  because?: Because;
}

export interface ExplainedDrop {
  name: string;
  times: number;
  at: number;
  because: Because;
}

/** A session as the dashboard and `inspect` tell it: each server and each drop with its cause, trouble first. */
export function explainSession({ servers, failures, drops, pending = [] }: SessionState): {
  servers: ExplainedServer[];
  drops: ExplainedDrop[];
} {
  const failing = failures.map(({ name, code, at, lastAt = at }): ExplainedServer => {
    return { name, state: "failing", at: lastAt, because: because(code) };
  });
  const unfinished = pending.map(({ name, at, listBy }): ExplainedServer => {
    return { name, state: "unfinished", at, because: because(listBy === "runner" ? "not_uploaded" : "unfinished") };
  });
  const held = servers.map((server): ExplainedServer => {
    const { name, state, reason, listedAt, takenAt: at = listedAt, warm } = server;
    const parts = drops.find((drop) => drop.name === name && drop.reason === reason)?.changedParts;
    const isWarm = warm || (reason === "server_ttl" && isKeptLonger(server));
    return { name, state, at, because: isWarm ? undefined : because(causeOf(reason, server), parts) };
  });
  const dropped = drops.map(({ name, reason, at, times = 1, changedParts }): ExplainedDrop => {
    const now = servers.find((server) => server.name === name);
    const cause = causeOf(reason, now);
    // A listing that is replaced beside a turn, or is kept for as long as its caller asks, needs no remedy.
    const isHarmless = now && (now.warm || isKeptLonger(now)) && (reason === "server_ttl" || reason === "expired");
    const text = isHarmless ? { cause, text: CAUSES[cause].meaning } : because(cause, changedParts);
    return { name, times, at, because: text };
  });
  return { servers: [...failing, ...unfinished, ...held], drops: dropped };
}

export function because(cause: Cause, parts: string[] = []): Because {
  const { meaning, remedy } = CAUSES[cause];
  return { cause, text: `${parts.length > 0 ? `Its ${parts.join(" and ")} changed.` : meaning} ${remedy}` };
}

/** By `minTtlMs`. */
function isKeptLonger({ state, listedAt, expiresAt, ttlMs }: SessionState["servers"][number]): boolean {
  return state === "fresh" && ttlMs !== undefined && expiresAt - listedAt > ttlMs;
}
