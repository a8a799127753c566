import { tool } from "./mcp-servers.ts";
import { serveHttp, textOf } from "./net.ts";

/**
 * A legacy server written by hand, to misbehave. A handler gives a result, `{ error }`, or nothing once it has dealt
 * with the response itself. `frame` replaces the way that every answer is written.
 */
export async function mockServer(handlers = {}, { capabilities = { tools: {} }, frame } = {}) {
  const requests = [];
  const all = {
    initialize: () => ({ protocolVersion: "2025-06-18", capabilities, serverInfo: { name: "mock", version: "1" } }),
    "tools/list": () => ({ tools: [tool("alpha")] }),
    ...handlers,
  };
  const origin = await serveHttp(async (request, response) => {
    const text = await textOf(request).catch(() => "");
    const message = text ? JSON.parse(text) : {};
    const method = message.method ?? (text ? "answer" : request.method);
    requests.push({ method, headers: request.headers, message });
    if (!all[method] && (message.id === undefined || !message.method))
      return response.writeHead(text ? 202 : 405).end();
    const result = all[method]
      ? await all[method](message.params ?? {}, { request, response, message })
      : rpcError(-32601);
    if (result === undefined || result === response) return;
    const answer = { jsonrpc: "2.0", id: message.id, ...(result.error ? result : { result }) };
    if (frame) frame(answer, response);
    else response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(answer));
  });
  return { url: `${origin}/mcp`, requests };
}

export function rpcError(code, message = "It went wrong.") {
  return { error: { code, message } };
}
