// Promise 3 through a failover, in each order that could lose an invalidation.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { createServer } from "node:tls";
import { describe, expect, test } from "vitest";
import { api } from "../../support/api.ts";
import { certificate } from "../../support/certificate.ts";
import { atEnd } from "../../support/cleanup.ts";
import { mcpServer } from "../../support/mcp-servers.ts";
import { relay, until } from "../../support/net.ts";
import { serviceProcess } from "../../support/processes.ts";
import { redisProcess } from "../../support/redis.ts";
import { cluster, PROGRAMS, replicated, sentinel } from "../../support/topologies.ts";

const SESSIONS = Array.from({ length: 24 }, (_, i) => `s${i}`);
const replicaOn = async (env) => api((await serviceProcess(env)).url);
const planAll = (replica, { url }) => Promise.all(SESSIONS.map((id) => replica.one(id, { url })));
const distinct = (plans, field) => [...new Set(plans.flatMap((plan) => plan[field]))];
const hasStore = (plans) => !distinct(plans, "reason").includes("store_unavailable");

/** Resolves when a Redis replica has all that its primary has. */
const untilCopied = (primary) =>
  until(
    async () => (await primary.admin.multi().publish("test", "").exec()) && (await primary.admin.wait(1, 100)) === 1,
  );
const untilWarm = (replica, server) =>
  until(async () => distinct(await planAll(replica, server), "status").join() === "reused");

const untilTakenOver = ({ admin }, replica, { url }) =>
  until(async () => {
    await Promise.all(SESSIONS.map((id) => replica.one(`other-${id}`, { url })));
    const shards = await admin.keys("*:marks");
    return (await Promise.all(shards.map((marks) => admin.zscore(marks, "#settled")))).some(Boolean);
  });

/** Two replicas of the service, each with an address of its own for Redis, and warm sessions. */
async function behindAddresses(program, { refuses = [] } = {}) {
  const [old, next] = await replicated(program);
  for (const { admin } of [old, next]) await admin.acl("SETUSER", "store", "on", ">p", "~*", "+@all", ...refuses);
  const addresses = [await relay(old.url), await relay(old.url)];
  const on = ({ url }) => replicaOn({ REDIS_URL: url.replace("//", "//store:p@") });
  const [a, b, server] = [await on(addresses[0]), await on(addresses[1]), await mcpServer()];
  await planAll(a, server);
  await planAll(b, server);
  await untilWarm(b, server);
  await untilCopied(old);
  // Each replica of the service has counted the Redis replica by its next check.
  await old.admin.config("RESETSTAT");
  if (!refuses.includes("-wait"))
    await until(async () => /cmdstat_wait:calls=(\d+)/.exec(await old.admin.info("commandstats"))?.[1] >= 8);
  return { old, next, a, b, server, addresses };
}

describe.each(["redis7", "redis8", "valkey"])("behind an address that moves, on %s", (name) => {
  test("what a replaced primary acknowledged holds, and it is soon not read", async () => {
    const { next, a, b, server, addresses } = await behindAddresses(PROGRAMS[name](), { refuses: ["-info"] });
    await next.admin.replicaof("NO", "ONE");
    server.tools = ["between"];
    await a.invalidate({ session: "s0" });

    // The old primary lives on, and only `a` is cut off from it.
    for (const address of addresses) address.moveTo(next.url);
    addresses[0].cut();
    addresses[0].heal();
    server.tools = ["new"];
    await until(() => a.invalidate({ session: "s1" }).then(() => true));
    expect((await b.one("s1", { url: server.url })).tools).toEqual(["new"]);
    expect(await b.one("s0", { url: server.url })).toMatchObject({ reason: "invalidated", tools: ["new"] });
    await untilWarm(b, server);
  });
});

describe.each(["redis7", "redis8", "valkey"])("after a crash of %s", (name) => {
  test.each([
    ["primary", []],
    ["replica", []],
    ["primary", ["-info"]],
  ])("the snapshot that it saved as a %s undoes no invalidation, with the ACL %j", async (role, refuses) => {
    const { old, next, a, server, addresses } = await behindAddresses(PROGRAMS[name](), { refuses });
    const node = role === "primary" ? old : next;
    await node.admin.save();
    const [savedIn] = await node.admin.time();
    server.tools = ["new"];
    await a.invalidate({ session: "s0" });
    await until(async () => (await node.admin.time())[0] > savedIn);
    await next.admin.replicaof("NO", "ONE");
    await next.admin.config("REWRITE");
    await node.kill();
    await node.start();
    for (const address of addresses) {
      address.moveTo(node.url);
      address.cut();
      address.heal();
    }
    // A restart forgets the service's user.
    await until(() => node.admin.acl("SETUSER", "store", "on", ">p", "~*", "+@all", ...refuses));
    const plans = await until(async () => {
      const made = await planAll(a, server);
      return hasStore(made) && made;
    });
    expect(plans[0].tools).toEqual(["new"]);
    await until(async () => distinct(await planAll(a, server), "status").join() === "reused");
  });
});

test("a former primary that comes back empty, while its address still leads to it, is left once the address has moved", async () => {
  const { old, next, a, b, server, addresses } = await behindAddresses(PROGRAMS.redis7());
  addresses[0].cut();
  await next.admin.replicaof("NO", "ONE");
  await old.kill();
  await old.start();
  await until(() => old.admin.acl("SETUSER", "store", "on", ">p", "~*", "+@all"));
  await until(async () => (await b.one("s0", { url: server.url })).status === "reused");

  for (const address of addresses) address.moveTo(next.url);
  addresses[0].heal();
  server.tools = ["new"];
  await until(() => a.invalidate({ session: "s0" }).then(() => true));
  expect((await b.one("s0", { url: server.url })).tools).toEqual(["new"]);
});

test("a replica of the service that was frozen through a failover does not read the old primary when it wakes", async () => {
  const { old, next, a, server, addresses } = await behindAddresses(PROGRAMS.redis7());
  const address = await relay(old.url);
  const sleeper = await serviceProcess({ REDIS_URL: address.url });
  await api(sleeper.url).one("s1", { url: server.url });
  sleeper.child.kill("SIGSTOP");
  await next.admin.replicaof("NO", "ONE");
  for (const each of [address, ...addresses]) each.moveTo(next.url);
  await untilTakenOver(next, a, server);
  server.tools = ["new"];
  await until(() => a.invalidate({ session: "s1" }).then(() => true));
  const plan = api(sleeper.url).one("s1", { url: server.url });
  sleeper.child.kill("SIGCONT");
  expect((await plan).tools).toEqual(["new"]);
});

test("where WAIT is refused, an invalidation that the new primary missed still holds, since all go cold", async () => {
  const { next, a, b, server, addresses } = await behindAddresses(PROGRAMS.redis7(), { refuses: ["-wait", "-info"] });
  await next.admin.replicaof("NO", "ONE");
  server.tools = ["new"];
  await a.invalidate({ session: "s0" });
  for (const address of addresses) address.moveTo(next.url);
  await untilTakenOver(next, b, server);
  expect((await b.one("s0", { url: server.url })).tools).toEqual(["new"]);
  await until(async () => distinct(await planAll(b, server), "status").join() === "reused");
  expect(distinct(await planAll(b, server), "tools")).toEqual(["new"]);
});

test("a frozen Redis replica fails none of 200 deletions at once, and holds up no plan", async () => {
  const { next, a, server } = await behindAddresses(PROGRAMS.redis7());
  next.signal("SIGSTOP");
  const replies = await Promise.all(Array.from({ length: 200 }, (_, i) => a.call("DELETE", `/v1/sessions/other${i}`)));
  const plans = await planAll(a, server);
  next.signal("SIGCONT");
  expect([distinct(replies, "status"), distinct(plans, "status")]).toEqual([[204], ["reused"]]);
});

test("a Redis replica that copied an idle tenant whole is not trusted once it is promoted", async () => {
  const { old, next, a, server, addresses } = await behindAddresses(PROGRAMS.redis7());
  await next.admin.replicaof("NO", "ONE");
  await next.admin.flushall();
  await next.admin.replicaof("127.0.0.1", old.port);
  await until(async () => Number(await next.admin.zscore("mts:v1:{default:0}:marks", "#own")) === 8e15 + 1);
  await next.admin.replicaof("NO", "ONE");
  server.tools = ["new"];
  await a.invalidate({ session: "s1" });
  await old.kill();
  for (const address of addresses) address.moveTo(next.url);
  const plans = await until(async () => {
    const made = await planAll(a, server);
    return hasStore(made) && made;
  });
  expect(plans[1].tools).toEqual(["new"]);
});

test("an idle tenant costs Redis no script", async () => {
  const { old } = await behindAddresses(PROGRAMS.redis7());
  const calls = async (name) =>
    Number(new RegExp(`cmdstat_${name}:calls=(\\d+)`).exec(await old.admin.info("commandstats"))?.[1] ?? 0);
  await old.admin.config("RESETSTAT");
  await until(async () => (await calls("wait")) >= 8);
  expect(await calls("zadd")).toBe(0);
});

describe.each([
  ["Sentinel", () => sentinel(PROGRAMS.redis7())],
  ["Cluster", () => cluster(PROGRAMS.redis8(), { spares: 3 })],
])("%s", (name, start) => {
  const harms = {
    planned: ({ sentinels }, _, next) =>
      until(() =>
        sentinels
          ? sentinels[0].admin.call("SENTINEL", "FAILOVER", "main")
          : next.admin.cluster("FAILOVER", "TAKEOVER"),
      ),
    killed: (_, old) => old.kill(),
    "frozen and thawed": (_, old) => old.signal("SIGSTOP"),
  };

  test.each(Object.keys(harms))(
    "%s: every acknowledged invalidation holds, and the sessions are soon warm again",
    async (harm) => {
      const [redis, server] = [await start(), await mcpServer()];
      const [old, next] = [redis.nodes[0], redis.nodes[name === "Cluster" ? 3 : 1]];
      const [a, b] = [await replicaOn(redis.env), await replicaOn(redis.env)];
      await planAll(a, server);
      await planAll(b, server);
      await untilCopied(old);

      const [acknowledged, defied] = [[], []];
      let isOver = false;
      const keepInvalidating = async (id, by, reader) => {
        while (!isOver) {
          const plan = () => reader.one(id, { url: own.url });
          await plan();
          own.tools = [`v${++own.version}`];
          const least = own.version;
          if (
            await by.invalidate({ session: id }).then(
              () => acknowledged.push(id),
              () => false,
            )
          ) {
            const { tools } = await plan();
            if (!(Number(tools?.[0].slice(1)) >= least)) defied.push(id);
          }
        }
      };
      const own = await mcpServer({ version: 0, tools: ["v0"], delayMs: 10 });
      const running = ["w0", "w1", "w2", "w3"].map((id, i) => keepInvalidating(id, i % 2 ? a : b, i % 2 ? b : a));
      await until(() => acknowledged.length > 8);
      await harms[harm](redis, old, next);
      await until(async () => (await next.admin.role())[0] === "master", 45_000);
      old.signal("SIGCONT");
      await untilTakenOver(next, a, server);
      await until(() => a.invalidate({ url: "https://other.example/" }).then(() => true));
      isOver = true;
      await Promise.all(running);
      expect(defied).toEqual([]);
      await untilWarm(b, server);
    },
  );
});

/** Ends TLS as a proxy does that routes by name, and takes no connection that names none. */
async function byName(tls, targetPort) {
  const proxy = createServer({ cert: readFileSync(tls.cert), key: readFileSync(tls.key) }, (client) => {
    if (client.servername !== "localhost") return client.destroy();
    const upstream = connect(targetPort(), "127.0.0.1").on("error", () => client.destroy());
    client.on("error", () => upstream.destroy());
    atEnd(() => client.destroy());
    client.pipe(upstream).pipe(client);
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  atEnd(() => proxy.close());
  return proxy.address().port;
}

test.each(["cluster", "sentinel"])("in %s mode, each TLS connection names its server", async (mode) => {
  const [tls, server] = [certificate("DNS:localhost"), await mcpServer()];
  const env = { TOOL_STORE_REDIS_MODE: mode, TOOL_STORE_REDIS_MASTER: "main", NODE_EXTRA_CA_CERTS: tls.cert };
  const [node] = mode === "cluster" ? (await cluster(PROGRAMS.redis8(), { masters: 1 })).nodes : [await redisProcess()];
  let port = await byName(tls, () => node.port);
  if (mode === "cluster") {
    const announced = ["cluster-announce-hostname", "localhost", "cluster-preferred-endpoint-type", "hostname"];
    await node.admin.config("SET", ...announced, "cluster-announce-port", port);
    await until(async () => (await node.admin.cluster("SLOTS"))[0][2].slice(0, 2).join() === `localhost,${port}`);
  } else {
    // It names the proxy as the master, and cannot reach it there itself, so it is never to call it down.
    const names = "sentinel resolve-hostnames yes\nsentinel announce-hostnames yes";
    const config = `${names}\nsentinel monitor main localhost ${port} 2`;
    const watcher = await redisProcess({ config, args: ["--sentinel"] });
    port = await byName(tls, () => watcher.port);
  }
  const a = await replicaOn({ ...env, REDIS_URL: `rediss://localhost:${port}` });
  await planAll(a, server);
  expect(distinct(await planAll(a, server), "source")).toEqual(["session"]);
});
