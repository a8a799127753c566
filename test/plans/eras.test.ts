import { expect, test } from "vitest";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { world } from "../support/world.ts";

const isProbe = ({ method }) => method === "server/discover";

test.each([
  ["gets a 500", () => 500],
  ["is not answered", () => new Promise(() => {})],
])("a modern server whose probe %s once is probed again", async (_, fault) => {
  const [{ a }, server] = [await world(), await mcpServer({ refuse: (seen) => isProbe(seen) && fault() })];
  const versionOf = async (id) => (await a.one(id, { url: server.url })).listing.protocolVersion;
  expect(await versionOf("first")).toBe("2025-11-25");
  server.refuse = undefined;
  expect(await versionOf("second")).toBe("2026-07-28");
});

test("a legacy server that always answers the probe with a 500 is probed twice, and then no more", async () => {
  const [{ a }, server] = [await world(), await legacyServer({ refuse: (seen) => isProbe(seen) && 500 })];
  for (const id of ["1", "2", "3", "4"]) await a.one(id, { url: server.url });
  expect([server.listings, server.requests.filter(isProbe).length]).toEqual([4, 2]);
});
