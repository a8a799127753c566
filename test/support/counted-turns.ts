// The same turn with the official client, straight to a server and through `openTools`, so that requests can be counted.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { legacyServer, mcpServer } from "./mcp-servers.ts";
import { until } from "./net.ts";

/** Each with the era that its client speaks. */
export const KINDS = {
  "a legacy server": async (options) => Object.assign(await legacyServer(options), { mode: "legacy" }),
  "a ttlMs: 0 server": async (options) =>
    Object.assign(await mcpServer({ ttlMs: 0, resources: [], prompts: [], ...options }), { mode: "auto" }),
};

/** It reads every list that the server has, as we do. `work` stands for the model, and says whether it calls a tool. */
export async function turnOver(transport, { mode }, work) {
  const client = new Client({ name: "counted", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(transport);
  const { resources, prompts } = client.getServerCapabilities();
  await client.listTools();
  if (resources) await Promise.all([client.listResources(), client.listResourceTemplates().catch(() => {})]);
  if (prompts) await client.listPrompts();
  if (await work()) await client.callTool({ name: "alpha" });
  await transport.terminateSession?.();
  await client.close();
}

export function directTurn(server, work) {
  return turnOver(new StreamableHTTPClientTransport(new URL(server.url)), server, work);
}

export async function ourTurn({ open }, server, { headers, ...options }, work) {
  const turn = await open({ crm: { url: server.url, headers } }, options);
  await turnOver(turn.transport("crm"), server, work);
  await turn.close();
}

/** Gives the requests that the server has had for `turns`. `idle` resolves when the service lists nothing. */
export async function requestsFor(server, turns, idle = () => {}) {
  server.requests.length = 0;
  await turns();
  await idle();
  await until(() => !server.sessions?.size);
  return server.requests.map(({ method }) => method);
}
