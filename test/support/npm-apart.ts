import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { CACHE, modernNode } from "./programs.ts";

export const modulesOf = (name) => join(CACHE, name, "node_modules");

/** Agents are large and need a newer Node than the service, so they live apart from the package's dependencies. */
export function installApart(name, dependencies) {
  const [folder, manifest] = [join(CACHE, name), JSON.stringify({ private: true, type: "module", dependencies })];
  const done = join(folder, `.complete-${createHash("sha256").update(manifest).digest("hex").slice(0, 8)}`);
  if (existsSync(done)) return;
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "package.json"), manifest);
  execFileSync("npm", ["install", "--prefix", folder, "--no-audit", "--no-fund"], {
    cwd: folder,
    env: { ...process.env, PATH: `${dirname(modernNode())}${delimiter}${process.env.PATH}` },
    stdio: "inherit",
  });
  writeFileSync(done, "");
}
