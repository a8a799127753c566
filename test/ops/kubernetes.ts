// A real API server and its controllers, on loopback. There is no node, so pods are admitted and never run.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { freePort } from "../support/net.ts";
import { bareEnv, launch, outputOf } from "../support/processes.ts";
import { fromConda } from "../support/programs.ts";

export async function kubernetes() {
  const [programs, folder, token] = [
    fromConda("kubernetes-server", "kubernetes-client", "etcd"),
    tempDir(),
    randomUUID(),
  ];
  const [etcd, peer, port] = [await freePort(), await freePort(), await freePort()];
  const save = (name, text) => {
    writeFileSync(join(folder, name), text);
    return join(folder, name);
  };
  const start = (program, flags) =>
    launch(
      join(programs, program),
      Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
      { cwd: folder, env: bareEnv() },
    );
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const key = save("accounts.key", privateKey.export({ type: "pkcs1", format: "pem" }));
  const cluster = { server: `https://127.0.0.1:${port}`, "certificate-authority": join(folder, "apiserver.crt") };
  const kubeconfig = save(
    "kubeconfig",
    JSON.stringify({
      clusters: [{ name: "test", cluster }],
      users: [{ name: "test", user: { token } }],
      contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
      "current-context": "test",
    }),
  );

  start("etcd", {
    "listen-client-urls": `http://127.0.0.1:${etcd}`,
    "advertise-client-urls": `http://127.0.0.1:${etcd}`,
    "listen-peer-urls": `http://127.0.0.1:${peer}`,
  });
  start("kube-apiserver", {
    "etcd-servers": `http://127.0.0.1:${etcd}`,
    "bind-address": "127.0.0.1",
    "advertise-address": "127.0.0.1",
    "endpoint-reconciler-type": "none",
    "secure-port": port,
    "cert-dir": folder,
    "token-auth-file": save("tokens.csv", `${token},test,test,system:masters\n`),
    "service-account-issuer": "https://kubernetes.default.svc",
    "service-account-key-file": key,
    "service-account-signing-key-file": key,
    "service-cluster-ip-range": "10.96.0.0/24",
  });
  const env = bareEnv({ HOME: folder, KUBECONFIG: kubeconfig });
  const kubectl = (...args) => outputOf(join(programs, "kubectl"), args, { env });
  await expect.poll(() => kubectl("get", "--raw", "/readyz"), { timeout: 120_000, interval: 500 }).toBe("ok");
  const controllers = "deployment,replicaset,serviceaccount";
  start("kube-controller-manager", { kubeconfig, controllers, "secure-port": 0, "leader-elect": false });
  return { kubectl, kubeconfig, programs };
}
