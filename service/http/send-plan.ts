import type { ServerResponse } from "node:http";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Reply, Update } from "../plan/reply.ts";

// The fast path. Listings go from the store's buffers to the socket in one corked write: never parsed, encoded or
// copied. That is what keeps a warm plan's cost nearly the same whatever its size.

export const NDJSON = "application/x-ndjson";

type Chunk = string | Buffer;

/** `headers` is a flat list of names and values, which is the form that Node writes fastest. */
export function sendPlan(response: ServerResponse, headers: string[], reply: Reply): Response {
  sendWhole(response, [...headers, "content-type", "application/json"], chunksOf(reply, ""));
  return RESPONSE_ALREADY_SENT;
}

/** One line for each update. It follows the plan to its end even if the caller has gone, so that the plan is logged. */
export async function sendUpdates(
  response: ServerResponse,
  headers: string[],
  updates: AsyncIterable<Update>,
): Promise<Response> {
  const described = [...headers, "content-type", NDJSON];
  for await (const update of updates) {
    const chunks = chunksOf(update, "\n");
    const isLast = update.pending.length === 0;
    if (isLast && !response.headersSent) {
      sendWhole(response, described, chunks);
      continue;
    }
    // nginx would otherwise hold the lines back until the last.
    if (!response.headersSent) response.writeHead(200, [...described, "x-accel-buffering", "no"]);
    write(response, chunks);
    // Before the end: Node 24 would send the closing chunk ahead of those that are still corked.
    response.uncork();
    if (isLast) response.end();
  }
  return RESPONSE_ALREADY_SENT;
}

function sendWhole(response: ServerResponse, headers: string[], chunks: Chunk[]): void {
  let length = 0;
  for (const chunk of chunks) length += Buffer.byteLength(chunk);
  response.writeHead(200, [...headers, "content-length", String(length)]);
  write(response, chunks);
  response.end();
}

/** Leaves the response corked. */
function write(response: ServerResponse, chunks: Chunk[]): void {
  response.cork();
  for (const chunk of chunks) response.write(chunk);
}

function chunksOf({ content, ...fields }: Reply | Update, end: string): Chunk[] {
  const chunks: Chunk[] = [];
  let text = `${JSON.stringify(fields).slice(0, -1)},"listings":{`;
  for (const [digest, bytes] of content) {
    chunks.push(`${text}"${digest}":`, bytes);
    text = ",";
  }
  chunks.push(`${content.size === 0 ? text : ""}}}${end}`);
  return chunks;
}
