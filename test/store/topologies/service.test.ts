import { expect, test } from "vitest";
import { api } from "../../support/api.ts";
import { certificate } from "../../support/certificate.ts";
import { mcpServer } from "../../support/mcp-servers.ts";
import { until } from "../../support/net.ts";
import { serviceProcess } from "../../support/processes.ts";
import { redisProcess } from "../../support/redis.ts";
import { cluster, PROGRAMS, sentinel, standalone } from "../../support/topologies.ts";

const SESSIONS = Array.from({ length: 48 }, (_, i) => `s${i}`);
const replicaOn = async (env) => api((await serviceProcess(env)).url);
const planAll = (replica, url) => Promise.all(SESSIONS.map((id) => replica.one(id, { url })));
const isWarm = async (replica, url) => (await planAll(replica, url)).every(({ source }) => source === "session");

test.each([
  ["standalone", (tls) => standalone(PROGRAMS.redis7(), tls)],
  ["Cluster", (tls) => cluster(PROGRAMS.redis7(), { tls })],
  ["Sentinel", (tls) => sentinel(PROGRAMS.redis7(), tls)],
])("%s over TLS, as an ACL user", async (_, start) => {
  const tls = certificate();
  const [{ env, nodes }, { url }] = [await start(tls), await mcpServer()];
  const a = await replicaOn({ ...env, NODE_EXTRA_CA_CERTS: tls.cert });
  await planAll(a, url);
  expect(await isWarm(a, url)).toBe(true);
  await a.invalidate({ all: true });
  await a.forget("s0");
  expect([
    (await a.call("GET", "/v1/stats")).status,
    await a.metric("store_sessions"),
    await a.metric("store_outages_total"),
  ]).toEqual([200, 47, 0]);
  expect(await nodes[0].admin.client("LIST")).toContain("user=store");

  const untrusting = await replicaOn(env);
  expect((await untrusting.one("s1", { url })).reason).toBe("store_unavailable");
});

test("a TLS Cluster that announces addresses works with a certificate for the seed's name, and a failure says why", async () => {
  const tls = certificate("DNS:localhost");
  const [{ env }, { url }] = [await cluster(PROGRAMS.redis7(), { tls }), await mcpServer()];
  const byName = { ...env, REDIS_URL: env.REDIS_URL.replaceAll("127.0.0.1", "localhost") };
  const service = await serviceProcess({ ...byName, NODE_EXTRA_CA_CERTS: tls.cert });
  expect(service.output.stdout).not.toContain("store is down");
  const a = api(service.url);
  await planAll(a, url);
  expect(await isWarm(a, url)).toBe(true);

  expect((await serviceProcess(byName)).output.stdout).toMatch(/self.signed certificate/);
  expect((await serviceProcess({ ...env, NODE_EXTRA_CA_CERTS: tls.cert })).output.stdout).toContain("does not match");
});

test.each([
  ["-@scripting", "eval"],
  ["-time", "time"],
])("a Redis with %s is down, and the log names the command", async (rule, command) => {
  const { env, nodes } = await standalone(PROGRAMS.redis7());
  await nodes[0].admin.acl("SETUSER", "default", rule);
  const { url, output } = await serviceProcess(env);
  expect((await api(url).call("GET", "/readyz")).body.store).toBe("down");
  expect(output.stdout).toContain(`'${command}'`);
});

test("a Redis with no INFO works", async () => {
  const [redis, { url }] = [await redisProcess({ config: 'rename-command INFO ""' }), await mcpServer()];
  const a = await replicaOn({ REDIS_URL: redis.url });
  await planAll(a, url);
  expect(await isWarm(a, url)).toBe(true);
});

test("a wrong password is an outage, and the log does not hold it", async () => {
  const { nodes } = await standalone(PROGRAMS.redis7());
  const { output } = await serviceProcess({ REDIS_URL: nodes[0].url.replace("//", "//nobody:Canary-password@") });
  expect(output.stdout).toContain("WRONGPASS");
  expect(output.stdout + output.stderr).not.toContain("Canary");
});

test("a database that Redis lacks is an outage, and no other is used in its place", async () => {
  const [{ nodes }, { url }] = [await standalone(PROGRAMS.redis7()), await mcpServer()];
  const service = await serviceProcess({ REDIS_URL: `${nodes[0].url}/99` });
  expect((await api(service.url).one("s", { url })).reason).toBe("store_unavailable");
  expect(service.output.stdout).toContain("DB index is out of range");
  expect(await nodes[0].admin.dbsize()).toBe(0);
});

test("on a Cluster, sessions spread over the masters, share one copy of a listing, and all obey an invalidation", async () => {
  const [{ env, nodes }, server] = [await cluster(PROGRAMS.redis8()), await mcpServer({ cacheScope: "public" })];
  const [a, b] = [await replicaOn(env), await replicaOn(env)];
  await a.one("first", { url: server.url });
  await planAll(b, server.url);
  const count = (pattern) => Promise.all(nodes.map(async ({ admin }) => (await admin.keys(pattern)).length));
  expect(Math.min(...(await count("*:s:*")))).toBeGreaterThan(4);
  expect([(await count("*:c:*")).sort(), server.listings]).toEqual([[0, 0, 1], 1]);

  server.tools = ["new"];
  await a.invalidate({ url: server.url });
  expect(new Set((await planAll(b, server.url)).flatMap(({ tools }) => tools))).toEqual(new Set(["new"]));
  expect(server.listings).toBe(2);
});

test("on a Cluster, no session's shard is marked before that of the shared records", async () => {
  const { env, nodes } = await cluster(PROGRAMS.redis8());
  const a = await replicaOn(env);
  const marks = async ({ admin }) => admin.keys("*:marks");
  await a.call("GET", "/v1/stats");
  const holders = await Promise.all(nodes.map(marks));
  const home = nodes[holders.findIndex((keys) => keys.length > 0)];
  await home.admin.config("SET", "maxmemory", "1");
  await expect(a.invalidate({ all: true })).rejects.toMatchObject({ status: 503 });
  expect(await Promise.all(nodes.map(marks))).toEqual(holders);
});

test.each([
  ["Sentinel", "SIGKILL", () => sentinel(PROGRAMS.redis7())],
  ["Sentinel", "SIGSTOP", () => sentinel(PROGRAMS.redis7())],
  ["Cluster", "SIGKILL", () => cluster(PROGRAMS.redis8(), { spares: 1 })],
  ["Cluster", "SIGSTOP", () => cluster(PROGRAMS.redis8(), { spares: 1 })],
])("%s: after a master gets %s, plans go on, and reuse resumes on its replica", async (_, signal, start) => {
  const [{ env, nodes }, { url }] = [await start(), await mcpServer()];
  const a = await replicaOn(env);
  await planAll(a, url);
  nodes[0].signal(signal);
  const during = await planAll(a, url);
  expect(during.map(({ tools }) => tools)).toEqual(SESSIONS.map(() => ["alpha", "beta"]));
  expect(during.map(({ reason }) => reason)).toContain("store_unavailable");
  await until(() => isWarm(a, url), 45_000);
});
