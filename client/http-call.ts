import type { IncomingMessage } from "node:http";
import { isObject } from "../service/core/json.ts";
import type { Problem } from "../service/core/schemas/replies.ts";
import { ToolStoreError, ToolStoreHttpError, ToolStoreNetworkError, ToolStoreTimeoutError } from "./errors.ts";

export interface Call {
  method: "GET" | "POST" | "DELETE";
  url: URL;
  headers: Record<string, string>;
  body: string | undefined;
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

/** One request and its JSON. On `node:http`, since a fresh process pays some 100 ms more for its first `fetch`. */
export async function httpCall(call: Call): Promise<unknown> {
  const { status, text } = await exchange(call);
  if (status === 204) return undefined;
  let body: unknown;
  try {
    body = JSON.parse(text);
  } catch {
    body = undefined;
  }
  if (status < 200 || status > 299) {
    throw new ToolStoreHttpError(
      status,
      isObject(body) && typeof body.code === "string" ? (body as Problem) : undefined,
    );
  }
  if (!isObject(body)) throw new ToolStoreError(`The answer from ${call.url.origin} is not a tool store's.`);
  return body;
}

async function exchange({
  method,
  url,
  headers,
  body,
  timeoutMs,
  signal,
}: Call): Promise<{ status: number; text: string }> {
  // Not `import()`, which would start the ES module loader, and load all of `fetch` for the sake of one export.
  const { request } = process.getBuiltinModule(url.protocol === "https:" ? "node:https" : "node:http");
  signal?.throwIfAborted();
  return new Promise((resolve, reject) => {
    let sent = send();
    let over = false;
    const timer = setTimeout(
      () => fail(new ToolStoreTimeoutError(`The tool store did not answer within ${timeoutMs} ms.`)),
      timeoutMs,
    );
    const onAbort = (): void => fail(signal?.reason);
    signal?.addEventListener("abort", onAbort);

    function send(): ReturnType<typeof request> {
      const attempt = request(url, { method, headers }, receive);
      attempt.on("error", (error: NodeJS.ErrnoException) => {
        // A kept connection that the other side had closed: the request did not arrive. A new one is never reused.
        if (!over && attempt.reusedSocket && error.code === "ECONNRESET") sent = send();
        else lose(error);
      });
      return attempt.end(body);
    }
    function receive(response: IncomingMessage): void {
      const chunks: Buffer[] = [];
      response.on("data", (chunk: Buffer) => chunks.push(chunk)).on("error", lose);
      response.on("end", () => {
        finish();
        resolve({ status: response.statusCode ?? 0, text: Buffer.concat(chunks).toString() });
      });
    }
    function lose(cause: NodeJS.ErrnoException): void {
      fail(new ToolStoreNetworkError(`The tool store at ${url.origin} cannot be reached (${cause.code}).`, { cause }));
    }
    function fail(error: unknown): void {
      finish();
      sent.destroy();
      reject(error);
    }
    function finish(): void {
      over = true;
      clearTimeout(timer);
      signal?.removeEventListener("abort", onAbort);
    }
  });
}
