import type { Problem } from "../core/api/replies.ts";

/** The parent of the client's errors. Thrown itself where an answer is not the service's. */
export class ToolStoreError extends Error {
  override name = "ToolStoreError";
}

/** The service, or something in front of it, answered with an error status. */
export class ToolStoreHttpError extends ToolStoreError {
  override name = "ToolStoreHttpError";
  /** The problem's code, such as `stale_ticket`; `http_error` if the answer had none. */
  readonly code: string;

  constructor(
    readonly status: number,
    readonly problem: Problem | undefined,
  ) {
    super(`The tool store answered ${status}${problem ? ` ${problem.code}: ${problem.detail}` : "."}`);
    this.code = problem?.code ?? "http_error";
  }
}

/** The service could not be reached, or hung up. */
export class ToolStoreNetworkError extends ToolStoreError {
  override name = "ToolStoreNetworkError";
}

/** No whole answer came in time. */
export class ToolStoreTimeoutError extends ToolStoreError {
  override name = "ToolStoreTimeoutError";
}
