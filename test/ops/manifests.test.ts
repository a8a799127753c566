import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { LIMITS } from "../../core/api/limits.ts";
import { VERSION } from "../../core/api/version.ts";
import { readConfig } from "../../service/config.ts";
import { openapi } from "../support/api.ts";
import { bareEnv, outputOf } from "../support/processes.ts";
import { fromConda, onPath, ROOT } from "../support/programs.ts";
import { WITH_KEYS } from "../support/world.ts";

const programOf = (name) => onPath(name) ?? join(fromConda(name), name);
const compose = (env) =>
  outputOf(programOf("docker-compose"), ["-f", join(ROOT, "docker/compose.yaml"), "config"], { env: bareEnv(env) });

test("the compose file is valid, can scale, and has the files that it mounts", async () => {
  const { services } = parse(await compose(WITH_KEYS));
  const replica = services["tool-store"];
  expect(Object.keys(services)).toEqual(["balancer", "grafana", "prometheus", "redis", "tool-store"]);
  expect([replica.ports, replica.container_name, replica.read_only]).toEqual([undefined, undefined, true]);
  expect(readConfig({ HOST: "0.0.0.0", ...replica.environment }).redis.urls[0].hostname).toBe("redis");
  const sources = Object.values(services).flatMap(({ volumes = [] }) => volumes.map(({ source }) => source));
  const files = [...sources, join(replica.build.context, replica.build.dockerfile)];
  expect(files.map((file) => existsSync(file))).toEqual(Array(6).fill(true));
});

test("the compose file has no key of its own", async () => {
  await expect(compose()).rejects.toThrow(/TOOL_STORE_KEYS.*openssl rand/);
});

test("the Kubernetes manifests build, and agree with the service and with each other", async () => {
  const built = await outputOf(programOf("kustomize"), ["build", join(ROOT, "docker/kubernetes")]);
  const specs = Object.fromEntries(parseAllDocuments(built).map((each) => [each.get("kind"), each.toJS().spec]));
  const { metadata, spec: pod } = specs.Deployment.template;
  const [container] = pod.containers;
  const given = container.env.map(({ name, value = "redis://redis" }) => [name, value]);
  const config = readConfig({ HOST: "0.0.0.0", ...Object.fromEntries(given) });

  expect([container.image, container.ports[0].containerPort]).toEqual([
    `registry.example/mcp-tool-store:${VERSION}`,
    config.port,
  ]);
  expect(config.keysFile).toBe(join(container.volumeMounts[0].mountPath, pod.volumes[0].secret.items[0].path));
  expect(pod.terminationGracePeriodSeconds * 1000).toBeGreaterThan(config.drainMs + LIMITS.deadlineMs);
  for (const probe of ["startup", "readiness", "liveness"]) {
    expect(Object.keys(openapi.paths)).toContain(container[`${probe}Probe`].httpGet.path);
  }
  const monitor = parse(readFileSync(join(ROOT, "docker/kubernetes/pod-monitor.yaml"), "utf8")).spec;
  const selectors = [specs.PodDisruptionBudget.selector, specs.NetworkPolicy.podSelector, monitor.selector];
  for (const selector of [specs.Service.selector, ...selectors.map(({ matchLabels }) => matchLabels)])
    expect([selector, metadata.labels]).toMatchObject([{ "app.kubernetes.io/name": "mcp-tool-store" }, selector]);
  const { paths } = specs.Ingress.rules[0].http;
  const named = [
    ...paths.map(({ backend }) => backend.service.port.name),
    specs.NetworkPolicy.ingress[0].ports[0].port,
  ];
  expect(new Set([...named, monitor.podMetricsEndpoints[0].port])).toEqual(new Set([container.ports[0].name]));
  expect(paths.map(({ path }) => path)).toEqual(["/v1", "/dashboard", "/healthz"]);
  expect(specs.Ingress.tls[0].hosts).toEqual([specs.Ingress.rules[0].host]);
  expect(specs.HorizontalPodAutoscaler.minReplicas).toBeGreaterThan(specs.PodDisruptionBudget.maxUnavailable);
});

test("actionlint accepts the workflow, which runs .ci/run", async () => {
  const [workflow, programs] = [join(ROOT, ".github/workflows/ci.yml"), fromConda("actionlint", "shellcheck")];
  const flags = ["-shellcheck", join(programs, "shellcheck")];
  expect(await outputOf(join(programs, "actionlint"), [...flags, workflow])).toBe("");
  expect(parse(readFileSync(workflow, "utf8")).jobs.ci.steps.at(-1)).toEqual({ run: ".ci/run" });
});
