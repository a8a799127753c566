import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { bearer } from "../support/api.ts";
import { until } from "../support/net.ts";
import { CLI, launch } from "../support/processes.ts";
import { ROOT } from "../support/programs.ts";
import { openTools, runner, serveTools } from "../support/runner.ts";
import { KEYS } from "../support/world.ts";
import { interleaved, show, showRatio, timed } from "./figures.ts";
import { stage, upstreamsOf } from "./stage.ts";

const DELAY_MS = 300;
const THINK_MS = 2000;

const entryOf = ({ url }, i) => [`server${i}`, { url, headers: { Authorization: `Bearer \${TOKEN}` } }];

/** `openTools` and `connect`, beside the official client with no store. */
export async function agents({ lists, rounds, beside }) {
  const [ours, upstreams] = [await stage(), await upstreamsOf(lists, DELAY_MS)];
  const { optionsOf, env, flags } = runner(ours.url, KEYS.runner);
  const mcpServers = Object.fromEntries(upstreams.map(entryOf));
  const open = (sessionId, opener = openTools) =>
    opener(optionsOf(mcpServers, { sessionId, env: { TOKEN: randomUUID() } }));
  const untilOpen = async (start) => {
    const begun = performance.now();
    const opened = [await start()].flat();
    const ms = performance.now() - begun;
    await Promise.all(opened.map((each) => each.close()));
    return ms;
  };

  await untilOpen(() => open("s"));
  const ms = await interleaved(rounds, {
    alone: () => untilOpen(() => Promise.all(upstreams.map(({ url }) => listedAt(direct(url))))),
    cold: () => untilOpen(() => open(randomUUID())),
    warm: () => ours.allWarm(() => untilOpen(() => open("s"))),
  });
  show("the official client connects and lists", ms.alone, "ms");
  for (const kind of ["cold", "warm"]) {
    show(`openTools, ${kind}`, ms[kind], "ms");
    showRatio("  beside the official client", ms[kind], ms.alone);
  }

  if (beside) {
    const other = await import(join(beside, "dist/client/agent/index.js"));
    const warm = (opener) => () => untilOpen(() => open("s", opener));
    const sides = await interleaved(rounds * 30, { ours: warm(openTools), other: warm(other.openTools) });
    showRatio("  warm, beside the other version", sides.ours, sides.other);
  }

  const args = [CLI, "connect", ...flags(mcpServers), "--server", "server0"];
  const starts = await ours.allWarm(() =>
    interleaved(rounds * 4, {
      node: () => timed(() => launch(process.execPath, ["-e", "0"], { env }).done),
      connect: () => untilListed(args, { ...env, TOKEN: randomUUID() }),
    }),
  );
  show("connect, warm, until it has answered tools/list", starts.connect, "ms");
  showRatio("  beside node -e 0", starts.connect, starts.node);
}

/** Whole warm turns of an agent with five servers: it lists them, its model thinks, and it calls one. */
export async function firstResult({ lists, rounds }) {
  const five = lists.slice(0, 5).map((tools) => ["ping", ...tools]);
  const [ours, upstreams] = [await stage(), await upstreamsOf(five, DELAY_MS)];
  const { optionsOf, env, flags } = runner(ours.url, KEYS.runner);
  const mcpServers = Object.fromEntries(upstreams.map(entryOf));
  const turnOf = (open, name) => async () => {
    const begun = performance.now();
    const { transports, close } = await open();
    const clients = await Promise.all(transports.map((transport) => listedAt(transport)));
    await pause(THINK_MS);
    const { content } = await clients.at(-1).callTool({ name, arguments: {} });
    const [ms, { pid }] = [performance.now() - begun, transports[0]];
    if (!content[0].text.includes("ping was called")) throw new Error(content[0].text);
    const kB = pid && Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]);
    await Promise.all([close?.(), ...clients.map((client) => client.close())]);
    return { ms, MiB: kB / 1024 };
  };
  const opened = async () => {
    const turn = await openTools(optionsOf(mcpServers, { sessionId: "open", env: { TOKEN: randomUUID() } }));
    return { transports: Object.keys(mcpServers).map((name) => turn.transport(name)), close: turn.close };
  };
  const served = async () => {
    const turn = await serveTools(optionsOf(mcpServers, { sessionId: "served", env: { TOKEN: "t" } }));
    const entries = Object.values(turn.mcpServers);
    return {
      transports: entries.map(
        ({ url, headers }) => new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }),
      ),
      close: turn.close,
    };
  };
  const connected = () => {
    const args = [CLI, "connect", ...flags(mcpServers), "--session", "one", "--server", "server4"];
    return { transports: [new StdioClientTransport({ command: process.execPath, args, env: { ...env, TOKEN: "t" } })] };
  };
  const sides = {
    alone: turnOf(() => ({ transports: upstreams.map(({ url }) => direct(url)) }), "ping"),
    openTools: turnOf(opened, "ping"),
    serveTools: turnOf(served, "ping"),
    "connect for one": turnOf(connected, "ping"),
  };
  await interleaved(1, sides);
  const results = await ours.allWarm(() => interleaved(rounds, sides));
  const of = (side, what) => results[side].map((each) => each[what]);
  show("first tool result, with direct connections", of("alone", "ms"), "ms");
  for (const side of Object.keys(sides).slice(1)) showRatio(`  ${side}`, of(side, "ms"), of("alone", "ms"));
  show("peak memory of connect", of("connect for one", "MiB"), "MiB");
}

/** Calls over a connection that is open, with no delay at the server, which is a process of its own. */
export async function calls({ rounds, beside }) {
  const [ours, { output }] = [await stage(), launch(process.execPath, [join(ROOT, "test/bench/sized-server.js")])];
  const origin = await until(() => output.stdout.trim());
  const { optionsOf } = runner(ours.url, KEYS.runner);
  for (const [path, label] of Object.entries({ legacy: "a legacy server", modern: "a 2026 server" })) {
    const url = `${origin}/${path}`;
    const openers = [
      openTools,
      ...(beside ? [(await import(join(beside, "dist/client/agent/index.js"))).openTools] : []),
    ];
    const turns = await Promise.all(
      openers.map((open) => open(optionsOf({ crm: { url, headers: bearer(randomUUID()) } }, { sessionId: path }))),
    );
    const transports = [direct(url), ...turns.map((turn) => turn.transport("crm"))];
    const clients = await Promise.all(transports.map((transport) => listedAt(transport, path)));
    const callOf = (client, bytes) => () => timed(() => client.callTool({ name: "sized", arguments: { bytes } }));
    for (const [size, bytes, count] of [
      ["1 KiB", 1024, 200],
      ["10 MiB", 10 * 2 ** 20, 6],
    ]) {
      const [plain, through, other] = clients.map((client) => callOf(client, bytes));
      const sides = { plain, through, ...(other && { other }) };
      await interleaved(count * 2, sides);
      const ms = await interleaved(count * rounds, sides);
      showRatio(`${label}, ${size}: beside a direct call`, ms.through, ms.plain);
      if (other) showRatio("  beside the other version", ms.through, ms.other);
    }
    const heaps = [];
    for (let i = 0; i <= 10_000; i++) {
      await callOf(clients[1], 1024)();
      if (i % 5000 === 0) heaps.push(await heapInUse());
    }
    console.log(`  the heap after 0, 5,000 and 10,000 more calls: ${heaps.join(", ")} MiB`);
    await Promise.all([...turns, ...clients].map((each) => each.close()));
  }
}

/** `fetch` lets go of a request only some collections later. */
async function heapInUse() {
  setFlagsFromString("--expose-gc");
  for (let i = 0; i < 4; i++) await pause(50, runInNewContext("gc")());
  return (process.memoryUsage().heapUsed / 2 ** 20).toFixed(1);
}

function direct(url) {
  return new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: bearer(randomUUID()) } });
}

async function listedAt(transport, era = "legacy") {
  const client = new Client(
    { name: "bench", version: "1" },
    { versionNegotiation: { mode: era === "modern" ? "auto" : era } },
  );
  await client.connect(transport);
  await client.listTools();
  return client;
}

async function untilListed(args, env) {
  const begun = performance.now();
  const { child, output, done } = launch(process.execPath, args, { env, stdio: "pipe" });
  const ask = async (id, method, params) => {
    output.stdout = "";
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id, method, params })}\n`);
    while (!output.stdout.endsWith("\n")) await once(child.stdout, "data");
  };
  await ask(1, "initialize", { protocolVersion: "2025-11-25", capabilities: {} });
  await ask(2, "tools/list");
  const ms = performance.now() - begun;
  if (!JSON.parse(output.stdout).result?.tools.length) throw new Error(output.stdout);
  child.stdin.end();
  await done;
  return ms;
}
