import { Response } from "undici";
import { isObject, type JsonObject } from "../text/json.ts";
import { mayHoldLongNumber, parseExactly, tagLongNumbers } from "../text/long-numbers.ts";
import { garbled, isMethodNotFound, RpcError, statusError } from "./errors.ts";

const EVENT_STREAM_START = /^\s*(event|data|id|retry)?:/;
const MOST_ERROR_BYTES = 64 * 1024;
/** Enough characters to find a long number that two chunks share. */
const OVERLAP = 32;

export function isEventStream(response: Response): boolean {
  return /^text\/event-stream/i.test(response.headers.get("content-type") ?? "");
}

/** A whole answer to one request, put as the SDK wants it, whatever its content type, id type or spare fields. */
export async function tidyAnswer(
  response: Response,
  id: unknown,
  check?: (chunk: Uint8Array) => void,
): Promise<Response> {
  const text = await (check ? readText(response, check) : response.text());
  const typed = (type: string, body: string | null): Response => {
    const own = [...response.headers].filter(([name]) => name.startsWith("mcp-"));
    return new Response(body, { headers: [...own, ["content-type", type]] });
  };
  if (EVENT_STREAM_START.test(text)) return typed("text/event-stream", `${withExactData(text)}\n\n`);
  const answer = messagesIn(text).find((message) => String(message.id) === String(id) || message.error);
  if (answer?.error) throw new RpcError(answer.error);
  if (!isObject(answer?.result)) throw garbled("no JSON-RPC result for the request");
  if (answer.result._meta === null) delete answer.result._meta;

  const tidy = response.headers.get("content-type") === "application/json" ? response : typed("application/json", null);
  // Handed over parsed, so that a large page is not parsed twice.
  return Object.assign(tidy, { json: async () => ({ jsonrpc: "2.0", id, result: answer.result }) });
}

/** An event stream in whole lines, with its long numbers tagged, since the SDK parses it. `take` is told each chunk. */
export function exactEvents(take: (chunk: Uint8Array) => unknown): TransformStream<Uint8Array, Uint8Array> {
  const unended: Buffer[] = [];
  let [tail, isSuspect] = ["", false];
  // Each part is searched as it comes, so that a large line with no long number is never copied.
  const hold = (part: Buffer): void => {
    // Latin-1 keeps each byte as it is, and is the quickest to decode.
    const text = part.toString("latin1");
    isSuspect ||= mayHoldLongNumber(tail + text.slice(0, OVERLAP)) || mayHoldLongNumber(text);
    tail = (tail + text.slice(-OVERLAP)).slice(-OVERLAP);
    unended.push(part);
  };
  const endLines = (last: Buffer, stream: TransformStreamDefaultController<Uint8Array>): void => {
    hold(last);
    const parts = unended.splice(0);
    const exact = isSuspect ? [Buffer.from(withExactData(Buffer.concat(parts).toString("latin1")), "latin1")] : parts;
    for (const part of exact) stream.enqueue(part);
    isSuspect = false;
  };
  return new TransformStream({
    async transform(chunk, stream) {
      await take(chunk);
      const bytes = Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
      const end = Math.max(bytes.lastIndexOf("\n"), bytes.lastIndexOf("\r")) + 1;
      if (end > 0) endLines(bytes.subarray(0, end), stream);
      if (end < bytes.length) hold(bytes.subarray(end));
    },
    // Some servers close without the blank line that ends their last event.
    flush: (stream) => endLines(Buffer.from("\n\n"), stream),
  });
}

/** The old transport's `endpoint` event has a URL as its data, whose digits are no number. */
function withExactData(events: string): string {
  return events.replace(/(?<=^|[\r\n])data:(?![^\r\n"/?]*[/?])[^\r\n]*/g, tagLongNumbers);
}

/** The error that a status other than 2xx stands for. Servers put JSON-RPC errors behind 4xx, and some behind 500. */
export async function refusalOf(response: Response): Promise<Error> {
  const { status, headers } = response;
  const refusal = statusError(status, headers.get("retry-after"));
  if (refusal.failure.code !== "http_error" || !/json/i.test(headers.get("content-type") ?? "")) {
    await response.body?.cancel().catch(() => {});
    return refusal;
  }
  let bytes = 0;
  const text = await readText(response, (chunk) => {
    bytes += chunk.length;
    if (bytes > MOST_ERROR_BYTES) throw refusal;
  }).catch(() => "");
  const error = messagesIn(text)[0]?.error;
  const rpcError = isObject(error) ? new RpcError(error, status) : undefined;
  return rpcError && (status < 500 || isMethodNotFound(rpcError)) ? rpcError : refusal;
}

async function readText(response: Response, check: (chunk: Uint8Array) => void): Promise<string> {
  const chunks: Uint8Array[] = [];
  for await (const chunk of response.body ?? []) {
    check(chunk);
    chunks.push(chunk);
  }
  return new TextDecoder().decode(Buffer.concat(chunks));
}

function messagesIn(text: string): JsonObject[] {
  try {
    return [parseExactly(text)].flat().filter(isObject);
  } catch {
    return [];
  }
}
