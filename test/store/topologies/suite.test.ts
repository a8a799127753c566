import { beforeAll, describe, expect } from "vitest";
import { keepAll } from "../../support/cleanup.ts";
import { cluster, PROGRAMS, sentinel, standalone } from "../../support/topologies.ts";
import { redisPair } from "../../support/world.ts";
import { storeSuite } from "../suite.ts";

describe.each([
  ["Redis 7", () => standalone(PROGRAMS.redis7()), /redis_version:7\./],
  ["Redis 8", () => standalone(PROGRAMS.redis8()), /redis_version:8\./],
  ["Valkey", () => standalone(PROGRAMS.valkey()), /valkey_version/],
  ["a three-master Cluster", () => cluster(PROGRAMS.redis8()), /cluster_enabled:1/],
  ["one endpoint that enforces slots", () => cluster(PROGRAMS.redis7(), { masters: 1 }), /cluster_enabled:1/],
  ["Sentinel", () => sentinel(PROGRAMS.redis7()), /connected_slaves:1/],
])("%s", (name, start, proof) => {
  const started = {};
  beforeAll(async () => {
    Object.assign(started, await start());
    expect(await started.nodes[0].admin.info()).toMatch(proof);
    return keepAll();
  }, 600_000);
  storeSuite((limits) => redisPair(started.env, limits), { shards: name.includes("Cluster") ? 16 : 1 });
});
