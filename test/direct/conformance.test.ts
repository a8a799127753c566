// The official conformance scenarios, against a server itself and through `serveTools`.
import { readdirSync, readFileSync } from "node:fs";
import { request as httpRequest } from "node:http";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { serveHttp } from "../support/net.ts";
import { bareEnv, launch } from "../support/processes.ts";
import { ROOT } from "../support/programs.ts";
import { runner } from "../support/runner.ts";
import { world } from "../support/world.ts";
import { fullServer } from "./servers.ts";

const SUITE = join(ROOT, "node_modules/@modelcontextprotocol/conformance/dist/index.js");

async function passedAt(url, version) {
  const [folder, preload] = [tempDir(), join(ROOT, "test/fixtures/conformance-preload.js")];
  const args = ["server", "--url", url, "--suite", "all", "--spec-version", version, "-o", folder];
  await launch(process.execPath, ["--import", preload, SUITE, ...args], { cwd: folder, env: bareEnv() }).done;
  return readdirSync(folder).flatMap((run) => {
    const checks = JSON.parse(readFileSync(join(folder, run, "checks.json"), "utf8"));
    return checks
      .filter(({ status }) => status === "SUCCESS")
      .map(({ id }) => `${run.replace(/-\d{4}-\d\d-\d\dT.*/, "")}: ${id}`);
  });
}

/** The suite can send no secret, so this adds the header, and changes nothing else. */
async function withSecret({ url, headers }) {
  const origin = await serveHttp((request, response) => {
    const sent = httpRequest(url, { method: request.method, headers: { ...request.headers, ...headers } }, (answer) => {
      response.writeHead(answer.statusCode, answer.headers).flushHeaders();
      pipeline(answer, response, () => {});
    });
    response.on("close", () => sent.destroy());
    request.pipe(sent.on("error", () => response.destroy()));
  });
  return `${origin}/mcp`;
}

test.each([
  ["2025-11-25", 30],
  ["2026-07-28", 60],
])("in revision %s, whatever passes directly passes through us", { timeout: 300_000 }, async (version, least) => {
  const url = await fullServer("sessions");
  const { mcpServers } = await runner((await world()).a.url).serve({ crm: { url } }, { preconnect: false });
  const [direct, ours] = [await passedAt(url, version), await passedAt(await withSecret(mcpServers.crm), version)];
  console.log(`${version}: ${direct.length} checks pass directly, and ${ours.length} through us.`);
  expect(direct.length).toBeGreaterThan(least);
  expect(direct.filter((check) => !ours.includes(check))).toEqual([]);
});
