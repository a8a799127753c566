import { createSocket } from "node:dgram";
import { once } from "node:events";
import { join } from "node:path";
import { expect, test } from "vitest";
import { api } from "../support/api.ts";
import { atEnd } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { freePort, until } from "../support/net.ts";
import { bareEnv, launch, serviceProcess } from "../support/processes.ts";
import { debianProgram, ROOT } from "../support/programs.ts";
import { KEYS, redisEnv, WITH_KEYS } from "../support/world.ts";

const HOSTS = ["127.0.0.2", "127.0.0.3"];

test("a rolling restart behind the compose file's balancer fails no plan and causes no relist", async () => {
  const [server, port, front] = [await mcpServer(), await freePort(), await freePort()];
  const env = { ...redisEnv(), ...WITH_KEYS, PORT: String(port) };
  launch(debianProgram("haproxy", "haproxy", "usr/sbin"), ["-db", "-f", join(ROOT, "docker/haproxy.cfg")], {
    env: bareEnv({ LISTEN: `127.0.0.1:${front}`, REPLICA_PORT: env.PORT, DNS_SERVER: await nameServer(HOSTS) }),
  });
  const start = (HOST) => serviceProcess({ ...env, HOST });
  const replicas = await Promise.all(HOSTS.map(start));
  const balanced = api(`http://127.0.0.1:${front}`, KEYS.runner);
  await until(async () => (await fetch(`${balanced.url}/readyz`)).ok);

  const sessions = Array.from({ length: 16 }, (_, i) => `s${i}`);
  const plan = (id) => balanced.one(id, { url: server.url });
  await Promise.all(sessions.map(plan));
  const [outcomes, state] = [new Set(), { isOver: false }];
  const load = sessions.map(async (id) => {
    while (!state.isOver) outcomes.add(await plan(id).then(({ status }) => status, String));
  });
  const serving = ({ url }) => until(async () => (await api(url).metric('plan_servers_total{status="reused"}')) > 200);
  await Promise.all(replicas.map(serving));
  for (const [i, replica] of replicas.entries()) {
    expect(await replica.kill("SIGTERM")).toBe(0);
    await serving(await start(HOSTS[i]));
  }
  state.isOver = true;
  await Promise.all(load);
  expect([[...outcomes], server.listings]).toEqual([["reused"], sessions.length]);
});

/** Stands in for Compose's DNS: any name has these addresses. */
async function nameServer(addresses) {
  const socket = createSocket("udp4").on("message", (query, from) => {
    const end = query.indexOf(0, 12) + 5;
    const records = query.readUInt16BE(end - 4) === 1 ? addresses : [];
    const head = [query[0], query[1], 0x81, 0x80, 0, 1, 0, records.length, 0, 0, 0, 0];
    const answers = records.flatMap((address) => [
      0xc0,
      12,
      0,
      1,
      0,
      1,
      0,
      0,
      0,
      60,
      0,
      4,
      ...address.split(".").map(Number),
    ]);
    socket.send(Buffer.from([...head, ...query.subarray(12, end), ...answers]), from.port, from.address);
  });
  await once(socket.bind(0, "127.0.0.1"), "listening");
  atEnd(() => socket.close());
  return `127.0.0.1:${socket.address().port}`;
}
