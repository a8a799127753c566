import { type Cause, causeOf } from "./causes.ts";
import type { SessionState } from "./schemas/replies.ts";

export interface ExplainedServer {
  name: string;
  state: SessionState["servers"][number]["state"] | "failing" | "unfinished";
  /** When it last made one of the session's turns cold. */
  at: number;
  cause: Cause;
  needsRemedy: boolean;
}

export interface ExplainedDrop {
  name: string;
  times: number;
  at: number;
  cause: Cause;
}

/** A session as the dashboard and `inspect` tell it: each server and each drop with its cause, trouble first. */
export function explainSession({ servers, failures, drops, pending = [] }: SessionState): {
  servers: ExplainedServer[];
  drops: ExplainedDrop[];
} {
  const ttlOf = (name: string): number | undefined => servers.find((held) => held.name === name)?.ttlMs;
  const failing = failures.map(({ name, code, at, lastAt = at }): ExplainedServer => {
    return { name, state: "failing", at: lastAt, cause: code, needsRemedy: true };
  });
  const unfinished = pending.map(({ name, at, listBy }): ExplainedServer => {
    return {
      name,
      state: "unfinished",
      at,
      cause: listBy === "runner" ? "not_uploaded" : "unfinished",
      needsRemedy: true,
    };
  });
  const held = servers.map(({ name, state, reason, ttlMs, listedAt, takenAt = listedAt }): ExplainedServer => {
    const cause = causeOf(reason, ttlMs);
    return { name, state, at: takenAt, cause, needsRemedy: cause === "ttl_zero" };
  });
  return {
    servers: [...failing, ...unfinished, ...held],
    drops: drops.map(({ name, reason, at, times = 1 }) => ({ name, times, at, cause: causeOf(reason, ttlOf(name)) })),
  };
}
