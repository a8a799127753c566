import { STATUS_CODES } from "node:http";
import type { Problem } from "../../core/api/replies.ts";

/** A request that is answered with a problem document. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    detail: string,
    readonly path?: string,
  ) {
    super(detail);
  }

  static of({ status, code, detail, path }: Problem): Refusal {
    return new Refusal(status, code, detail, path);
  }

  get problem(): Problem {
    const { status, code, message, path } = this;
    return { type: "about:blank", title: STATUS_CODES[status] ?? "Error", status, code, detail: message, path };
  }
}

export function invalid(path: string | undefined, complaint: string): Refusal {
  return new Refusal(400, "invalid_request", `${path ?? "The body"} ${complaint}`, path);
}
