import type { ServerResponse } from "node:http";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Reply } from "../planning/reply.ts";

/**
 * The fast path. Listings go from the store's buffers to the socket in one corked write: never parsed, encoded or
 * copied. That is what keeps a warm plan's cost nearly the same whatever its size. `isLast` closes the connection.
 */
export function sendPlan(response: ServerResponse, reply: Reply, isLast: boolean): Response {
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
  if (isLast) response.setHeader("connection", "close");
  response.writeHead(200, { "content-type": "application/json", "content-length": length });
  response.cork();
  for (const part of parts) response.write(part);
  response.end();
  return RESPONSE_ALREADY_SENT;
}
