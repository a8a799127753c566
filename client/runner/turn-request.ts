import type { JsonObject } from "../../service/core/json.ts";
import { LIMITS } from "../../service/core/limits.ts";
import type { Plan, PlannedServer } from "../../service/core/schemas/replies.ts";
import type { Scope } from "../../service/core/schemas/requests.ts";
import type { ToolStoreError } from "../errors.ts";
import type { ToolStoreClient } from "../tool-store-client.ts";
import type { Target } from "./targets.ts";

/** One turn's planning, as the runner sees it. */
export interface TurnRequest {
  store: ToolStoreClient;
  sessionId: string;
  scope: Scope | null | undefined;
  targets: Target[];
  clientCapabilities: JsonObject;
  unattended: boolean;
  env: NodeJS.ProcessEnv;
  cacheDir: string;
  deadline: Deadline;
  signal: AbortSignal | undefined;
  /** Told the names of the servers that are still waited for. */
  onProgress?(waitingFor: string[]): void;
  /** Told of each call to the store that failed. The turn goes on unless this throws. */
  onStoreError(error: ToolStoreError): void;
}

/** Some servers' part of a plan. */
export type Answers = Pick<Plan, "servers" | "listings"> & Partial<Pick<Plan, "dropped">>;

export class Deadline {
  readonly #begun = Date.now();

  constructor(readonly totalMs: number = LIMITS.defaultDeadlineMs) {
    if (!Number.isInteger(totalMs) || totalMs < 1 || totalMs > LIMITS.deadlineMs) {
      throw new RangeError(`The deadline must be a whole number of milliseconds from 1 to ${LIMITS.deadlineMs}.`);
    }
  }

  get spentMs(): number {
    return Date.now() - this.#begun;
  }

  /** Room for an answer to travel, or for an upload. */
  get graceMs(): number {
    return Math.ceil(Math.min(500, this.totalMs / 10));
  }

  /** What is left, less some graces; never under 1 ms. */
  leftMs(graces = 0): number {
    return Math.max(1, this.totalMs - this.spentMs - graces * this.graceMs);
  }
}

export function hasFailed(server: PlannedServer, code: string): boolean {
  return server.status === "unavailable" && server.error.code === code;
}
