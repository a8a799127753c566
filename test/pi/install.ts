import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { CACHE, modernNode } from "../support/programs.ts";

const FOLDER = join(CACHE, "pi");
const dependencies = { "@earendil-works/pi-coding-agent": "~1.10.0", "pi-mcp-adapter": "~2.36.0" };

export const PI = join(FOLDER, "node_modules/.bin/pi");
export const ADAPTER = join(FOLDER, "node_modules/pi-mcp-adapter");

/** Pi is large and needs a newer Node than the service, so it lives apart from the package's dependencies. */
export default function installPi() {
  const PATH = `${dirname(modernNode())}${delimiter}${process.env.PATH}`;
  if (existsSync(join(FOLDER, ".complete"))) return;
  mkdirSync(FOLDER, { recursive: true });
  writeFileSync(join(FOLDER, "package.json"), JSON.stringify({ private: true, dependencies }));
  execFileSync("npm", ["install", "--prefix", FOLDER, "--no-audit", "--no-fund"], {
    cwd: FOLDER,
    env: { ...process.env, PATH },
    stdio: "inherit",
  });
  writeFileSync(join(FOLDER, ".complete"), "");
}
