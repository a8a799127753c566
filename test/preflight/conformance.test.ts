import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { bareEnv, launch } from "../support/processes.ts";
import { ROOT } from "../support/programs.ts";

const SUITE = join(ROOT, "node_modules/@modelcontextprotocol/conformance/dist/index.js");
const fixture = (name) => join(ROOT, "test/fixtures", name);

test.each(["initialize", "request-metadata", "http-standard-headers", "json-schema-ref-no-deref"])(
  "conformance: %s",
  async (scenario) => {
    const args = ["client", "--command", `node ${fixture("conformance-client.js")}`, "--scenario", scenario];
    const options = { cwd: tempDir(), env: bareEnv() };
    const { code, stdout, stderr } = await launch(
      process.execPath,
      ["--import", fixture("conformance-preload.js"), SUITE, ...args],
      options,
    ).done;
    expect(stdout + stderr).toMatch(/Passed: ([1-9]\d*)\/\1, 0 failed, 0 warnings/);
    expect(code).toBe(0);
  },
);
