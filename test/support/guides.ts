// Follows a page of the manual as its reader would, with the package installed from its tarball.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { atEnd } from "./cleanup.ts";
import { launch } from "./processes.ts";
import { CACHE, ROOT } from "./programs.ts";

const INSTALLED = join(CACHE, "installed");
const END_OF_BLOCK = "--- end of block ---";

/** Packing builds anew, so this must not run beside other tests. */
export function installPackage() {
  rmSync(INSTALLED, { recursive: true, force: true });
  mkdirSync(INSTALLED, { recursive: true });
  writeFileSync(join(INSTALLED, "package.json"), "{}");
  const npm = (cwd, ...args) => execFileSync("npm", [...args, "--silent"], { cwd, encoding: "utf8" }).trim();
  const tarball = npm(ROOT, "pack", "--pack-destination", INSTALLED);
  npm(INSTALLED, "install", "--no-audit", `./${tarball}`, "@modelcontextprotocol/server");
}

/**
 * Runs a page's `sh` blocks in one shell, in order. A line that begins with `# ` is output that its block must print, in
 * that order. In it, `…` stands for any text, and a time for any time.
 */
export async function follow(page, { cwd, env }) {
  cpSync(INSTALLED, cwd, { recursive: true, verbatimSymlinks: true });
  const text = readFileSync(join(cwd, "node_modules/mcp-tool-store/docs", page), "utf8");
  const blocks = [...text.matchAll(/^```sh\n(.*?)^```/gms)].map(([, block]) => block);
  expect(blocks.length).toBeGreaterThan(0);
  // With job control, as at a terminal, each background job is a process group.
  const opening = `set -em; exec 2>&1; trap 'for job in $(jobs -p); do kill -- -$job || :; done; wait' EXIT\n`;
  const script = opening + blocks.map((block) => `${block}echo '${END_OF_BLOCK}'\n`).join("");
  const shell = launch("bash", ["-c", script], { cwd, env });
  atEnd(() => shell.kill("SIGTERM"));
  const { code, stdout } = await shell.done;
  expect(code, stdout).toBe(0);

  const outputs = stdout.replace(/ +/g, " ").split(END_OF_BLOCK);
  for (const [i, block] of blocks.entries()) {
    const lines = [...block.matchAll(/^# (.*)/gm)].map(([, line]) => patternOf(line));
    expect(outputs[i], `${block}\nprinted:\n${outputs[i]}`).toMatch(new RegExp(lines.join("[^]*")));
  }
  return outputs;
}

function patternOf(line) {
  const literal = line.replace(/ +/g, " ").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return literal.replace(/\d+ ms/g, "\\d+ ms").replaceAll("…", ".*");
}
