// `npm run chaos -- [--failovers N]`: bounded load on two replicas and a Redis under Sentinel, while each is harmed in
// turn. There are N failovers of each kind.
import { setTimeout as pause } from "node:timers/promises";
import { parseArgs } from "node:util";
import { table } from "../../client/cli/terminal.ts";
import { ToolStoreClient } from "../../client/index.ts";
import { endAll } from "../support/cleanup.ts";
import { freePort, until } from "../support/net.ts";
import { serviceProcess } from "../support/processes.ts";
import { redisProgram } from "../support/programs.ts";
import { sentinel } from "../support/topologies.ts";
import { faultsOf, primaryAnswers } from "./faults.ts";
import { startLoad } from "./load.ts";
import { verdictOn } from "./verdict.ts";

const CALM_MS = 3000;
const { failovers } = parseArgs({ options: { failovers: { type: "string", default: "20" } } }).values;

async function replicaOn(env) {
  const PORT = String(await freePort());
  const replica = {
    client: new ToolStoreClient({ url: `http://127.0.0.1:${PORT}` }),
    async start() {
      replica.process = await serviceProcess({ ...env, PORT }, { keepsOutput: false });
    },
  };
  await replica.start();
  return replica;
}

try {
  const redis = await sentinel(redisProgram().program);
  const replicas = [await replicaOn(redis.env), await replicaOn(redis.env)];
  const stop = await startLoad(replicas, () => primaryAnswers(redis));
  const episodes = [];
  await pause(CALM_MS);
  for (const fault of faultsOf(replicas, redis, Number(failovers))) {
    const begun = performance.now();
    await fault.happen();
    episodes.push({ ...fault, begun, ended: performance.now() });
    for (const { client } of replicas) await until(() => client.getStats());
    console.log(`${fault.name}: all is well again after ${((performance.now() - begun) / 1000).toFixed(1)} s`);
    await pause(CALM_MS);
  }

  const rows = verdictOn(await stop(), episodes);
  console.log(
    `\n${table(
      ["", "count", "must be"],
      rows.map(([label, count, isBarred]) => [label, String(count), isBarred ? "0" : ""]),
    )}`,
  );
  process.exitCode = rows.some(([, count, isBarred]) => isBarred && count > 0) ? 1 : 0;
} finally {
  await endAll();
}
