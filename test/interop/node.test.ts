// The other tests run the service on whichever Node runs them. The image has a later one.
import { expect, test } from "vitest";
import { ToolStoreClient } from "../../client/index.ts";
import { U1 } from "../support/api.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { bareEnv, CLI, launch, listening } from "../support/processes.ts";
import { modernNode } from "../support/programs.ts";
import { redisEnv } from "../support/world.ts";

test("on a later Node a streamed plan has all its lines, cold and warm, and a whole one all its bytes", async () => {
  const url = await listening(launch(modernNode(), [CLI, "serve"], { env: bareEnv({ PORT: "0", ...redisEnv() }) }));
  const tools = [tool("large", { description: "x".repeat(300_000) })];
  const [store, server] = [new ToolStoreClient({ url }), await mcpServer({ tools })];
  const request = { scope: U1, servers: [{ name: "crm", url: server.url }] };
  for (const status of ["listed", "reused"]) {
    const lines = [];
    for await (const line of store.streamPlan("s", request)) lines.push(line);
    expect([lines.at(-1).servers[0].status, Object.values(lines.at(-1).listings)[0].tools]).toEqual([status, tools]);
  }
  expect(Object.values((await store.plan("s", request)).listings)[0].tools).toEqual(tools);
});
