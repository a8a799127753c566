import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import fc from "fast-check";
import { expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { relay } from "../support/net.ts";
import { cli } from "../support/processes.ts";
import { runner, stdioServer } from "../support/runner.ts";
import { world } from "../support/world.ts";

const opaque = fc
  .uint8Array({ minLength: 15, maxLength: 24 })
  .map((bytes) => `q7${Buffer.from(bytes).toString("hex")}`);
const words = fc.constantFrom("customer_id", "created_at", "service_account", "production", "acme-europe");
const named = (kind, names, values) =>
  fc.record({ kind: fc.constant(kind), name: fc.constantFrom(...names), value: values, recurs: fc.boolean() });
/** A token may have any name, and a password any value. */
const VALUE = fc.oneof(
  named("credential", ["GITHUB_PAT", "API_TOKEN", "STRIPE_KEY", "CRM", "SESSION"], opaque),
  named("credential", ["DB_PASSWORD", "CLIENT_SECRET"], fc.constantFrom("correct-horse", "battery_staple")),
  named("setting", ["PARTITION_KEY", "SORT_KEY", "AUTH_MODE", "WORKSPACE"], words),
);
const placed = (...places) =>
  fc.uniqueArray(fc.tuple(fc.constantFrom(...places), VALUE), { maxLength: 4, selector: ([, { name }]) => name });

function toolsWith(values) {
  const each = (value) =>
    tool(`find_by_${value}`, {
      description: `Uses ${value}.`,
      inputSchema: { type: "object", properties: { [value]: { const: value } }, required: [value] },
    });
  return [tool("plain"), ...[...new Set(values)].map(each)];
}

async function listingOver(transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  const [{ tools }, hasResources] = [await client.listTools(), client.getServerCapabilities().resources];
  const seen = [tools, hasResources && (await client.listResources()).resources, client.getInstructions()];
  await client.close();
  return seen;
}

test("whichever values recur in a listing, the agent's equals a direct client's, and no credential is kept", async () => {
  const wire = await relay(process.env.TEST_REDIS_URL);
  const { a, logs, idle } = await world("redis", { LOG_LEVEL: "trace", REDIS_URL: wire.url });
  const seen = { warm: 0, echoed: 0 };
  let runs = 0;

  const holds = async (ofCommand, ofUrl) => {
    const at = (all, place) => all.filter(([each]) => each === place).map(([, { name, value }]) => [name, value]);
    const recurring = (all) => all.flatMap(([, { value, recurs }]) => (recurs ? value : []));
    const [{ open, env, home, files }, TOOLS_FILE] = [runner(a.url), join(tempDir(), "tools.json")];
    writeFileSync(TOOLS_FILE, JSON.stringify(toolsWith(recurring(ofCommand))));
    const { entry } = stdioServer("plain", { TOOLS_FILE, ...Object.fromEntries(at(ofCommand, "env")) });
    entry.args.push(...at(ofCommand, "argument").map(([name, value]) => `--${name.toLowerCase()}=${value}`));
    const shell = Object.fromEntries(at(ofCommand, "shell"));
    const resources = recurring(ofUrl).map((value, i) => ({ name: `r${i}`, uri: `docs://${value}/readme` }));
    const web = await mcpServer({
      tools: toolsWith(recurring(ofUrl)),
      resources,
      instructions: `In ${recurring(ofUrl)}.`,
    });
    // In a path, a password in plain words has no name to be known by.
    const path = at(ofUrl, "path").flatMap(([, value]) => (/horse|staple/.test(value) ? [] : `/${value}`));
    const query = [...at(ofUrl, "query"), ...at(ofUrl, "path").filter(([, value]) => /horse|staple/.test(value))];
    const url = `${web.url}${path.join("")}?${new URLSearchParams(query)}`;
    const headers = Object.fromEntries(at(ofUrl, "header").map(([name, value]) => [`X-${name}`, value]));
    const mcpServers = { files: { ...entry, inheritEnv: true }, web: { url, headers } };

    const direct = await Promise.all([
      listingOver(new StdioClientTransport({ ...entry, env: { ...shell, ...entry.env }, stderr: "ignore" })),
      listingOver(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } })),
    ]);
    const secrets = [...ofCommand, ...ofUrl].flatMap(([, { kind, value }]) => (kind === "credential" ? value : []));
    const options = { sessionId: `s${runs++}`, env: shell, preconnect: false };
    for (const isWarm of [false, true]) {
      const turn = await open(mcpServers, options);
      expect(await Promise.all(["files", "web"].map((name) => listingOver(turn.transport(name))))).toEqual(direct);
      await turn.close();
      for (const [i, all] of (isWarm ? [ofCommand, ofUrl] : []).entries()) {
        const echoes = all.some(([, { kind, recurs }]) => recurs && kind === "credential");
        expect(turn.report[i].coldReason).toBe(echoes ? "credential_echoed" : undefined);
        seen[echoes ? "echoed" : "warm"]++;
      }
    }

    const config = join(tempDir(), "mcp.json");
    writeFileSync(config, JSON.stringify({ mcpServers }));
    const lock = join(home, "mcp.lock.json");
    const pin = await cli(["pin", "--config", config, "--lock", lock], { ...env, ...shell });
    const locked = await open(mcpServers, { ...options, lock: readFileSync(lock) });
    await locked.close();
    expect(locked.tools.map(({ server: _, ...each }) => each)).toEqual(direct.flatMap(([tools]) => tools));
    await idle();
    const kept = [
      wire.takeSent(),
      JSON.stringify([logs.splice(0), pin]),
      ...files().map((file) => readFileSync(file)),
    ].join();
    expect(kept).toContain("evalsha");
    for (const secret of secrets) expect(kept).not.toContain(secret);
  };
  const property = fc.asyncProperty(placed("env", "shell", "argument"), placed("header", "path", "query"), holds);
  await fc.assert(property, { seed: 26, numRuns: Number(process.env.PROPERTY_RUNS ?? 8), endOnFailure: true });
  expect(Math.min(seen.warm, seen.echoed)).toBeGreaterThan(2);
}, 900_000);
