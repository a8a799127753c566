import type { ServerResponse } from "node:http";
import type { Reply } from "../planning/reply.ts";

/**
 * The fast path. Listings go from the store's buffers to the socket in one corked write: never parsed, encoded or
 * copied. That is what keeps a warm plan's cost nearly the same whatever its size.
 */
export function sendPlan(response: ServerResponse, headers: string[], reply: Reply): void {
  const { fingerprint, servers, dropped, ticket, content } = reply;
  const parts: (string | Buffer)[] = [];
  let text = `${JSON.stringify({ fingerprint, servers, dropped, ticket }).slice(0, -1)},"listings":{`;
  for (const [digest, bytes] of content) {
    parts.push(`${text}"${digest}":`, bytes);
    text = ",";
  }
  parts.push(content.size === 0 ? `${text}}}` : "}}");

  let length = 0;
  for (const part of parts) length += Buffer.byteLength(part);
  response.writeHead(200, [...headers, "content-type", "application/json", "content-length", String(length)]);
  response.cork();
  for (const part of parts) response.write(part);
  response.end();
}
