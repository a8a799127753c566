import { describe } from "vitest";
import { MemoryStore } from "../../service/store/memory/memory-store.ts";
import { redisPair } from "../support/world.ts";
import { storeSuite } from "./suite.ts";

describe("memory", () => storeSuite((limits) => Array(2).fill(new MemoryStore(limits))));
describe("redis", () => storeSuite((limits) => redisPair({}, limits)));
