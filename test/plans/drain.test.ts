import { expect, test } from "vitest";
import { api } from "../support/api.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { serviceProcess } from "../support/processes.ts";
import { twoReplicas } from "../support/world.ts";

test("on SIGTERM readiness fails, the plan in flight is answered and logged, and the process exits 0", async () => {
  const [{ settings, b }, server] = [await twoReplicas(), await mcpServer()];
  const service = await serviceProcess({ ...settings, TOOL_STORE_DRAIN_MS: "1500" });
  const a = api(service.url);
  const held = server.hold();
  const inFlight = a.one("s", { url: server.url });
  await held.arrived;

  service.child.kill("SIGTERM");
  await until(async () => (await a.call("GET", "/readyz")).status === 503);
  expect(await a.call("GET", "/healthz")).toMatchObject({ status: 200, body: { status: "draining" } });
  await until(() =>
    fetch(`${a.url}/healthz`).then(
      () => false,
      () => true,
    ),
  );
  held.release();

  expect((await inFlight).status).toBe("listed");
  const { code, stdout } = await service.done;
  const said = stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line).msg);
  expect([code, said]).toEqual([0, ["listening", "draining", "plan", "stopped"]]);
  expect((await b.one("s", { url: server.url })).status).toBe("reused");
});

test("a listing that no plan waits for gives up its lease, and starts no backoff", async () => {
  const [{ settings, b, keys }, server] = [await twoReplicas(), await mcpServer()];
  const service = await serviceProcess(settings);
  const sharedRecords = async () => (await keys()).filter((key) => key.includes(":b:"));
  const held = server.hold();
  await api(service.url).one("s", { url: server.url }, { deadlineMs: 300 });
  await held.arrived;
  expect(await sharedRecords()).not.toEqual([]);

  expect([await service.kill("SIGTERM"), await sharedRecords()]).toEqual([0, []]);
  expect([(await b.one("s", { url: server.url })).status, server.listings]).toEqual(["listed", 2]);
});

test("a second signal ends the drain at once", async () => {
  const service = await serviceProcess({ TOOL_STORE_DRAIN_MS: "600000" });
  service.child.kill("SIGTERM");
  await until(() => service.output.stdout.includes("draining"));
  expect(await service.kill("SIGINT")).toBe(1);
});

test("on SIGTERM it exits even if nobody reads its log", async () => {
  const service = await serviceProcess();
  service.child.stdout.pause();
  const servers = Array.from({ length: 128 }, (_, i) => ({ name: `${i}`.padEnd(256, "x"), url: "stdio:x" }));
  for (let i = 0; i < 40; i++) await api(service.url).plan("s", { servers });
  expect(await service.kill("SIGTERM")).toBe(0);
  // Had the whole log fitted into the pipe, the service would have had nothing to wait for.
  service.child.stdout.resume();
  expect((await service.done).stdout).not.toContain('"stopped"');
});
