import type { ErrorCode } from "./codes.ts";
import type { Failure } from "./schemas/replies.ts";

/** A server could not be listed. The message is always our own: an upstream's words may hold a secret. */
export class ListingError extends Error {
  readonly failure: Failure;

  constructor(code: ErrorCode, message: string, details: Pick<Failure, "httpStatus" | "retryAfterMs"> = {}) {
    super(message);
    this.name = "ListingError";
    this.failure = { code, message, ...details };
  }
}

/** The failure that an error stands for. Any other error is a fault of ours, and is thrown on. */
export function failureOf(error: unknown): Failure {
  if (error instanceof ListingError) return error.failure;
  throw error;
}

export function isAuthFailure({ code, httpStatus }: Failure): boolean {
  return code === "auth_required" || code === "forbidden" || httpStatus === 401 || httpStatus === 403;
}

/** Whether the server is merely out of order, so that what it last said may still stand. */
export function isOutage({ code, httpStatus = 0 }: Failure): boolean {
  if (code === "http_error") return httpStatus >= 500;
  return code === "unreachable" || code === "timeout" || code === "rate_limited";
}
