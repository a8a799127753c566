import { cpSync, existsSync, lstatSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { api } from "../support/api.ts";
import { tempDir } from "../support/cleanup.ts";
import { deadLinksIn } from "../support/links.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { serveHttp } from "../support/net.ts";
import { bareEnv, launch, listening, outputOf } from "../support/processes.ts";
import { ROOT } from "../support/programs.ts";
import { redisEnv } from "../support/world.ts";

const USER_PROGRAM = `
import { type Plan, ToolStoreClient } from "mcp-tool-store/client";
import { openTools } from "mcp-tool-store/agent";
import { prepareTurn } from "mcp-tool-store/pi";

const [url = "", server = ""] = process.argv.slice(2);
const config = { mcpServers: { crm: { url: server } } };
const turn = await prepareTurn({ store: new ToolStoreClient({ url }), sessionId: "t", scope: { u: 1 }, config });
const plan: Plan = turn.plan;
// @ts-expect-error: the types are more than any
plan.servers[0].nothing;
const tools = await openTools({ store: new ToolStoreClient({ url }), sessionId: "t", scope: { u: 1 }, config });
await tools.call("crm", "alpha");
await tools.close();
console.log(JSON.stringify(turn));
`;

/** A fresh clone of the work tree, so that what is not yet committed is tested too. */
async function clone() {
  const cwd = tempDir();
  const files = (await outputOf("git", ["ls-files", "-zco", "--exclude-standard"], { cwd: ROOT })).split("\0");
  for (const file of files) if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(cwd, file));
  const identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
  for (const args of [["init"], ["add", "."], ["commit", "-m", "All"]])
    await outputOf("git", [...identity, ...args], { cwd });
  return cwd;
}

async function packed() {
  const cwd = await clone();
  await expect(outputOf("npm", ["run", "build"], { cwd })).rejects.toThrow("Run `npm ci` first.");
  return join(cwd, (await outputOf("npm", ["pack"], { cwd })).trim().split("\n").at(-1));
}

const gitUrl = async () => `git+file://${await clone()}`;

test.each([
  ["npm pack", packed],
  ["a git URL", gitUrl],
])("installed from %s, it serves, and its entry points import with their types", async (_, source) => {
  const [cwd, server] = [tempDir(), await mcpServer()];
  writeFileSync(join(cwd, "package.json"), '{"type":"module"}');
  await outputOf("npm", ["install", "--engine-strict", "--no-audit", await source()], { cwd });
  const installed = join(cwd, "node_modules/mcp-tool-store");
  expect(readdirSync(installed).filter((name) => ["test", "service", "client"].includes(name))).toEqual([]);
  // The architecture page is for a clone, and links to the source.
  expect(deadLinksIn(installed).filter((link) => !link.startsWith("docs/architecture.md"))).toEqual([]);

  // Runners install it in every sandbox image.
  const packages = (await outputOf("npm", ["ls", "--all", "--parseable"], { cwd })).trim().split("\n").slice(1);
  const files = readdirSync(join(cwd, "node_modules"), { recursive: true, withFileTypes: true });
  const bytes = files.reduce((sum, { parentPath, name }) => sum + lstatSync(join(parentPath, name)).size, 0);
  expect(packages.length).toBeLessThanOrEqual(50);
  expect(bytes).toBeLessThanOrEqual(40e6);
  const notices = join(cwd, "node_modules/mcp-tool-store/dist/service/telemetry/tracing-sdk.LICENSES.txt");
  expect(readFileSync(notices, "utf8")).toMatch(/@grpc\/grpc-js .*Apache License/s);

  const spans = [];
  const collector = await serveHttp((request, response) => response.end(void spans.push(request.url)));
  const tracing = { OTEL_EXPORTER_OTLP_ENDPOINT: collector, OTEL_BSP_SCHEDULE_DELAY: "10" };
  const command = join(cwd, "node_modules/.bin/mcp-tool-store");
  const a = api(
    await listening(launch(command, ["serve"], { cwd, env: bareEnv({ ...redisEnv(), ...tracing, PORT: "0" }) })),
  );
  await a.one("s", { url: server.url });
  expect(await a.one("s", { url: server.url })).toMatchObject({ status: "reused", tools: ["alpha", "beta"] });
  expect((await a.call("GET", "/dashboard")).text).toContain("Why was this turn cold?");
  expect((await a.call("GET", "/openapi.yaml")).text).toContain("openapi: 3.1");
  await expect.poll(() => spans).toContain("/v1/traces");

  writeFileSync(join(cwd, "user.ts"), USER_PROGRAM);
  const types = ["--typeRoots", join(ROOT, "node_modules/@types"), "--types", "node"];
  await outputOf(join(ROOT, "node_modules/.bin/tsc"), ["--strict", "--module", "nodenext", ...types, "user.ts"], {
    cwd,
  });
  const turn = JSON.parse(
    await outputOf(process.execPath, ["user.js", a.url, server.url], { cwd, env: bareEnv({ HOME: cwd }) }),
  );
  expect([turn.report[0].status, turn.storeErrors, existsSync(turn.args[1])]).toEqual(["seeded", [], true]);
});
