import type { ErrorCode } from "../../core/api/codes.ts";
import { RpcError } from "../../core/mcp/errors.ts";
import type { JsonObject } from "../../core/text/json.ts";
import { RPC } from "./messages.ts";

/** A server could not be reached, or a call to it failed. The message has the server's name and the cause. */
export class ToolCallError extends Error {
  override name = "ToolCallError";

  constructor(
    readonly server: string,
    /** One of the service's error codes, `withheld` for a tool that the policy refuses, or `rpc_error`. */
    readonly code: ErrorCode | "withheld" | "rpc_error",
    cause: string,
  ) {
    super(`${server}: ${cause}`);
  }
}

/** The error behind each JSON-RPC error that was made here, and not by a server. */
export const causes = new WeakMap<JsonObject, unknown>();

/** A server's own error stays as it came. */
export function rpcErrorOf(error: unknown): JsonObject {
  if (error instanceof RpcError) return { code: RPC.internal, message: error.message, ...error.sent };
  const code = error instanceof ToolCallError && error.code === "withheld" ? RPC.invalidParams : RPC.internal;
  const made = { code, message: error instanceof Error ? error.message : String(error) };
  causes.set(made, error);
  return made;
}
