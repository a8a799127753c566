// The guide to deploying, with the installed package, a real Redis, buildah and a real Kubernetes API server.
import { writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect, test } from "vitest";
import { VERSION } from "../../core/api/version.ts";
import { tempDir } from "../support/cleanup.ts";
import { follow, installPackage } from "../support/guides.ts";
import { freePort } from "../support/net.ts";
import { redisEnv } from "../support/world.ts";
import { imageBuilder } from "./buildah.ts";
import { kubernetes } from "./kubernetes.ts";

test("the guide gives an image that runs, and pods that the restricted level admits", async () => {
  installPackage();
  const [{ buildah, own, how }, tools, port] = [await imageBuilder(), tempDir(), await freePort()];
  const { kubectl, kubeconfig, programs } = await kubernetes();
  // There is no registry to push to.
  const docker = `#!/bin/sh\n[ "$1" = push ] && exit\nshift; exec buildah ${own.join(" ")} build ${how.join(" ")} "$@"\n`;
  writeFileSync(join(tools, "docker"), docker, { mode: 0o755 });
  const env = {
    ...{ HOME: tempDir(), PATH: [tools, programs, process.env.PATH].join(delimiter), KUBECONFIG: kubeconfig },
    ...{ ...redisEnv(), PORT: port },
  };
  const outputs = await follow("guides/deploying.md", { cwd: tempDir(), env });
  expect(outputs.join()).not.toMatch(/Warning: /);

  const pods = async () => JSON.parse(await kubectl("get", "pods", "-n", "tool-store", "-o", "json")).items;
  await expect.poll(pods, { timeout: 60_000, interval: 500 }).not.toEqual([]);
  const [{ metadata, spec }] = await pods();
  expect(metadata.labels).toMatchObject({ "app.kubernetes.io/version": VERSION });
  const [{ image, envFrom }] = spec.containers;
  const settings = await kubectl("get", "configmap", envFrom[0].configMapRef.name, "-n", "tool-store", "-o", "json");
  expect(JSON.parse(settings).data.TOOL_STORE_ALLOW_HOSTS).toBe("*.corp.example");
  // The level is in force: a pod with none of our settings is refused.
  await expect(kubectl("run", "plain", "--image", image, "-n", "tool-store")).rejects.toThrow(
    'PodSecurity "restricted',
  );

  const container = await buildah("from", "--pull-never", image);
  const inside = (...command) => buildah("run", "--isolation", "chroot", container, "--", ...command);
  expect(await inside("node", "/app/dist/client/cli/main.cjs", "--version")).toBe(VERSION);
  expect(await inside("node", "-e", 'import("/app/dist/service/main.js").then(() => console.log("loads"))')).toBe(
    "loads",
  );
});
