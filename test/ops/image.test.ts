// Builds the Dockerfile in a clone, and runs the image.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { api } from "../support/api.ts";
import { atEnd } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { freePort } from "../support/net.ts";
import { launch, listening } from "../support/processes.ts";
import { KEYS, redisEnv, WITH_KEYS } from "../support/world.ts";
import { imageBuilder } from "./buildah.ts";

test("the image builds, answers plans as its own user, passes its health check, and drains", async () => {
  const { buildah, own, how } = await imageBuilder();
  await buildah("build", ...how, "-f", "docker/Dockerfile", "-t", "localhost/store", ".");

  const { config } = JSON.parse(await buildah("inspect", "--type", "image", "localhost/store")).Docker;
  const container = await buildah("from", "--pull-never", "localhost/store");
  const settings = { ...redisEnv(), ...WITH_KEYS, HOST: "127.0.0.1", PORT: await freePort() };
  const run = [
    "run",
    "--isolation",
    "chroot",
    ...Object.entries(settings).flatMap((pair) => ["--env", pair.join("=")]),
    container,
    "--",
  ];
  const inside = (...command) => buildah(...run, ...command);
  expect(await inside("node", "--version")).toMatch(/^v24\./);
  expect(await inside("find", "/app", "-writable", "-not", "-type", "l")).toBe("");
  expect((await inside("ls", "/app/node_modules")).split("\n")).not.toContain("typescript");
  const checkHealth = () => inside(...config.Healthcheck.Test.slice(1));
  await expect(checkHealth()).rejects.toThrow("ECONNREFUSED");

  const service = launch("buildah", [
    ...own,
    ...run,
    "sh",
    "-c",
    'echo $$; exec "$@"',
    "sh",
    ...config.Entrypoint,
    ...config.Cmd,
  ]);
  const [a, { url }] = [api(await listening(service), KEYS.runner), await mcpServer()];
  const pid = Number.parseInt(service.output.stdout, 10);
  atEnd(() => service.child.exitCode === null && process.kill(pid, "SIGKILL"));
  expect(readFileSync(`/proc/${pid}/status`, "utf8")).toMatch(/^Uid:\s+10001\s/m);
  expect([(await a.one("s", { url })).status, (await a.one("s", { url })).status]).toEqual(["listed", "reused"]);
  await checkHealth();
  process.kill(pid, "SIGTERM");
  expect((await service.done).code).toBe(0);
});
