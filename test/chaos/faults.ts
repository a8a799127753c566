import { setTimeout as pause } from "node:timers/promises";
import { until } from "../support/net.ts";

/** Longer than a lease, so that the other replica takes its listings over. */
const FREEZE_MS = 4000;

async function primaryOf({ nodes, sentinels }) {
  const [, port] = await sentinels[0].admin.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main");
  return nodes.find((node) => node.port === Number(port));
}

/** Whether the node that Sentinel names as the primary says so itself, and at once. */
export function primaryAnswers(redis) {
  const asked = primaryOf(redis).then(async ({ admin }) => (await admin.role())[0] === "master");
  return Promise.race([asked.catch(() => false), pause(100, false)]);
}

/** Each does its harm, and resolves when it is mended. */
export function faultsOf(replicas, { nodes, sentinels }, failovers) {
  const master = () => primaryOf({ nodes, sentinels });
  const settled = () =>
    until(async () => {
      const { admin } = await master();
      const [spare] = await sentinels[0].admin.call("SENTINEL", "REPLICAS", "main");
      return (
        (await admin.info("replication")).includes("state=online") &&
        spare[spare.indexOf("flags") + 1] === "slave" &&
        spare.includes("ok")
      );
    }, 60_000);
  const failOver = (name, harm, mend) => ({
    name,
    kind: "failover",
    async happen() {
      const old = await master();
      await harm(old);
      await until(async () => (await master()) !== old, 60_000);
      await mend?.(old);
      await settled();
    },
  });
  const freeze = async (signal, ms) => {
    signal("SIGSTOP");
    await pause(ms);
    signal("SIGCONT");
  };

  const ways = [
    failOver("Redis failed over by hand", () => until(() => sentinels[0].admin.call("SENTINEL", "FAILOVER", "main"))),
    failOver(
      "Redis killed, and failed over",
      (old) => old.kill(),
      (old) => old.start(),
    ),
    failOver(
      "Redis frozen, failed over and thawed",
      (old) => old.signal("SIGSTOP"),
      (old) => old.signal("SIGCONT"),
    ),
  ];

  return [
    ...replicas.flatMap((replica, i) => [
      {
        name: `replica ${i + 1} killed`,
        kind: "kill",
        replica,
        happen: () => replica.process.kill().then(replica.start),
      },
      {
        name: `replica ${i + 1} frozen`,
        kind: "freeze",
        replica,
        happen: () => freeze((name) => replica.process.child.kill(name), FREEZE_MS),
      },
    ]),
    { name: "Redis flushed", happen: async () => (await master()).admin.flushall() },
    // Too short for the Sentinels to act on.
    { name: "Redis frozen briefly", happen: async () => freeze((await master()).signal, 600) },
    ...Array.from({ length: failovers }, () => ways).flat(),
  ];
}
