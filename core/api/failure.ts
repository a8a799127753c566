import type { ErrorCode } from "./codes.ts";
import type { Failure } from "./replies.ts";

export const OVERLOADED = {
  code: "overloaded",
  message: "The service has too many listings under way.",
  retryAfterMs: 1_000,
} as const satisfies Failure;

/** A server could not be listed. The message is always our own: an upstream's words may hold a secret. */
export class ListingError extends Error {
  readonly failure: Failure;

  constructor(code: ErrorCode, message: string, details: Pick<Failure, "httpStatus" | "retryAfterMs"> = {}) {
    super(message);
    this.name = "ListingError";
    this.failure = { ...details, code, message };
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

/** Whether the server, or the service, is merely out of order, so that what the server last said may still stand. */
export function isOutage({ code, httpStatus = 0 }: Failure): boolean {
  if (code === "http_error") return httpStatus >= 500;
  return code === "unreachable" || code === "timeout" || code === "rate_limited" || code === "overloaded";
}
