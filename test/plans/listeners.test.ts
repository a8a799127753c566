import { expect, test } from "vitest";
import { mcpServer } from "../support/mcp-servers.ts";
import { world } from "../support/world.ts";

test("a log that throws fails no plan, and the other listeners count the plan and the fault", async () => {
  const onLog = () => {
    throw new Error("The disk is full.");
  };
  const [{ a }, { url }] = [await world("memory", {}, { onLog }), await mcpServer()];
  expect([(await a.one("s", { url })).status, (await a.one("s", { url })).status]).toEqual(["listed", "reused"]);
  expect([await a.metric('plan_servers_total{status="reused"}'), await a.metric("faults_total")]).toEqual([1, 2]);
});
