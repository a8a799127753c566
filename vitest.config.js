import { defineConfig } from "vitest/config";

const project = (name, include, more = {}) => ({
  test: {
    name,
    include,
    testTimeout: 60_000,
    hookTimeout: 120_000,
    setupFiles: "test/support/each-test.ts",
    globalSetup: "test/support/global-setup.ts",
    ...more,
  },
});

const QUICK = { isolate: false, maxWorkers: 4 };
// Ahead of the workers, which would otherwise install into one folder at once.
const WITH_PI = { globalSetup: ["test/support/global-setup.ts", "test/pi/install.ts"] };

export default defineConfig({
  test: {
    maxWorkers: 2,
    projects: [
      project("unit", ["test/unit/*.test.ts"], { ...QUICK, globalSetup: [] }),
      // These mostly wait for other processes, so more of them than there are cores can run at once.
      project("main", ["test/{preflight,plans,promises,store,access,runner}/*.test.ts"], QUICK),
      project("pi", ["test/pi/*.test.ts"], WITH_PI),
      project("interop", ["test/interop/*.test.ts"], { ...WITH_PI, testTimeout: 120_000, hookTimeout: 900_000 }),
      project("agents", ["test/agents/*.test.ts"], { testTimeout: 120_000 }),
      project("direct", ["test/direct/*.test.ts"], {
        testTimeout: 120_000,
        globalSetup: ["test/support/global-setup.ts", "test/direct/install.ts"],
      }),
      project("stores", ["test/store/topologies/*.test.ts"], { globalSetup: "test/store/topologies/install.ts" }),
      project("ops", ["test/ops/*.test.ts"], { testTimeout: 900_000, hookTimeout: 900_000, fileParallelism: false }),
    ],
  },
});
