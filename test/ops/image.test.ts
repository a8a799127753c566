// Builds and runs the Dockerfile with buildah, which needs root but no engine and no registry.
import { cpSync, existsSync, readFileSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { api } from "../support/api.ts";
import { atEnd, tempDir } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { freePort } from "../support/net.ts";
import { launch, listening, outputOf } from "../support/processes.ts";
import { CACHE, fromConda, ROOT } from "../support/programs.ts";
import { KEYS, redisEnv, WITH_KEYS } from "../support/world.ts";

const CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt";

/** Debian and Node 24, in place of the `node:24-slim` that would have to be pulled. */
async function baseFiles() {
  const folder = join(CACHE, "image-base");
  if (existsSync(folder)) return folder;
  const work = `${folder}.partial`;
  rmSync(work, { recursive: true, force: true });
  const mirror = /'(.*?)\/pool\//.exec(
    await outputOf("apt-get", ["download", "--print-uris", "base-files"], { cwd: tempDir() }),
  )[1];
  await outputOf("debootstrap", ["--variant=minbase", "bookworm", work, mirror]);
  cpSync(dirname(fromConda("nodejs=24")), join(work, "opt/node"), { recursive: true, verbatimSymlinks: true });
  renameSync(work, folder);
  return folder;
}

test("the image builds, answers plans as its own user, passes its health check, and drains", async () => {
  const storage = tempDir();
  const own = ["--storage-driver", "vfs", "--root", join(storage, "root"), "--runroot", join(storage, "run")];
  const buildah = async (...args) => (await outputOf("buildah", [...own, ...args], { cwd: ROOT })).trim();

  const base = await buildah("from", "scratch");
  await buildah("copy", base, await baseFiles(), "/");
  const registry = (await outputOf("npm", ["config", "get", "registry"])).trim();
  const baseEnv = [
    "PATH=/opt/node/bin:/usr/bin:/bin",
    `npm_config_registry=${registry}`,
    "NODE_EXTRA_CA_CERTS=/ca.crt",
  ];
  await buildah("copy", base, process.env.NODE_EXTRA_CA_CERTS ?? CA_BUNDLE, "/ca.crt");
  await buildah("config", ...baseEnv.flatMap((each) => ["--env", each]), base);
  await buildah("commit", "--rm", "--format", "docker", base, "localhost/base");
  const how = ["--isolation", "chroot", "--pull-never", "--format", "docker", "--build-arg", "BASE=localhost/base"];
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
