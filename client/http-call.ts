import type { ClientRequest, IncomingMessage } from "node:http";
import type { Problem } from "../core/api/replies.ts";
import { isObject, type JsonObject } from "../core/text/json.ts";
import { ToolStoreError, ToolStoreHttpError, ToolStoreNetworkError, ToolStoreTimeoutError } from "./errors.ts";

export interface Call {
  method: "GET" | "POST" | "DELETE";
  url: URL;
  headers: Record<string, string>;
  body: string | Buffer | undefined;
  timeoutMs: number;
  signal: AbortSignal | undefined;
  parse(json: string): unknown;
}

/** One request and its JSON. */
export async function httpCall(call: Call): Promise<unknown> {
  let body: unknown;
  for await (const value of httpLines(call)) body = value;
  return body;
}

/** One request, and each JSON value of its answer as it comes: one for each line of NDJSON, and else only one. */
export async function* httpLines(call: Call): AsyncGenerator<JsonObject> {
  const { method, url, timeoutMs, signal } = call;
  signal?.throwIfAborted();
  let sent: ClientRequest | undefined;
  let calledOff: { reason: unknown } | undefined;
  const callOff = (reason: unknown): void => {
    calledOff ??= { reason };
    sent?.destroy();
  };
  const onAbort = (): void => callOff(signal?.reason);
  const tooLate = `The tool store at ${url.origin} did not answer ${method} ${url.pathname} within ${timeoutMs} ms.`;
  const timer = setTimeout(() => callOff(new ToolStoreTimeoutError(tooLate)), timeoutMs);
  signal?.addEventListener("abort", onAbort);
  try {
    let response: IncomingMessage | "closed";
    do {
      sent = send(call);
      response = await responseTo(sent);
    } while (response === "closed" && !calledOff);
    if (response === "closed") throw calledOff?.reason;
    yield* valuesOf(response, call);
  } catch (error) {
    if (calledOff) throw calledOff.reason;
    if (error instanceof ToolStoreError) throw error;
    const { code } = error as NodeJS.ErrnoException;
    throw new ToolStoreNetworkError(`The tool store at ${url.origin} cannot be reached (${code}).`, { cause: error });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", onAbort);
  }
}

/** On `node:http`, since a fresh process pays some 100 ms more for its first `fetch`. */
function send({ method, url, headers, body }: Call): ClientRequest {
  // Not `import()`, which would start the ES module loader, and load all of `fetch` for the sake of one export.
  const { request } = process.getBuiltinModule(url.protocol === "https:" ? "node:https" : "node:http");
  return request(url, { method, headers }).end(body);
}

/** `closed` is a kept connection that the other side had closed, so the request did not arrive and can be sent again. */
function responseTo(request: ClientRequest): Promise<IncomingMessage | "closed"> {
  return new Promise((resolve, reject) => {
    request.on("response", resolve).on("error", (error: NodeJS.ErrnoException) => {
      if (request.reusedSocket && error.code === "ECONNRESET") resolve("closed");
      else reject(error);
    });
  });
}

async function* valuesOf(response: IncomingMessage, { url, parse }: Call): AsyncGenerator<JsonObject> {
  const { statusCode = 0, headers } = response;
  const isOk = statusCode >= 200 && statusCode <= 299;
  const hasLines = isOk && /ndjson/i.test(headers["content-type"] ?? "");
  const checked = (text: string): JsonObject => {
    const value = parsed(text, parse);
    if (!isOk)
      throw new ToolStoreHttpError(statusCode, typeof value?.code === "string" ? (value as Problem) : undefined);
    if (!value) throw new ToolStoreError(`The answer from ${url.origin} is not a tool store's.`);
    return value;
  };
  let rest = "";
  for await (const chunk of response.setEncoding("utf8") as AsyncIterable<string>) {
    const [more = "", ...lines] = hasLines ? chunk.split("\n") : [chunk];
    rest += more;
    for (const line of lines) {
      yield checked(rest);
      rest = line;
    }
  }
  if (statusCode !== 204 && !(hasLines && rest === "")) yield checked(rest);
}

function parsed(text: string, parse: Call["parse"]): JsonObject | undefined {
  try {
    const value = parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
