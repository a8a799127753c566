import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { bearer } from "../support/api.ts";
import { CLI, launch } from "../support/processes.ts";
import { openTools, runner } from "../support/runner.ts";
import { KEYS } from "../support/world.ts";
import { interleaved, show, showRatio, timed } from "./figures.ts";
import { stage, upstreamsOf } from "./stage.ts";

const DELAY_MS = 300;

/** `openTools` and `connect`, beside the official client with no store. */
export async function agents({ lists, rounds }) {
  const [ours, upstreams] = [await stage(), await upstreamsOf(lists, DELAY_MS)];
  const { optionsOf, env, flags } = runner(ours.url, KEYS.runner);
  const entry = ({ url }, i) => [`server${i}`, { url, headers: { Authorization: `Bearer \${TOKEN}` } }];
  const mcpServers = Object.fromEntries(upstreams.map(entry));
  const open = (sessionId) => openTools(optionsOf(mcpServers, { sessionId, env: { TOKEN: randomUUID() } }));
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

  const args = [CLI, "connect", ...flags(mcpServers), "--server", "server0"];
  const starts = await ours.allWarm(() =>
    interleaved(rounds * 4, {
      node: () => timed(() => launch(process.execPath, ["-e", "0"], { env }).done),
      connect: () => untilListed(args, { ...env, TOKEN: randomUUID() }),
    }),
  );
  show("connect, warm, until it has answered tools/list", starts.connect, "ms");
  showRatio("  beside node -e 0", starts.connect, starts.node);

  const [turn, last] = [await open("s"), upstreams.length - 1];
  const clients = [await listedAt(direct(upstreams[last].url)), await listedAt(turn.transport(`server${last}`))];
  const [plain, through] = clients.map((client) => () => timed(() => client.callTool({ name: lists[last][0].name })));
  for (const delayMs of [DELAY_MS, 0]) {
    upstreams[last].delayMs = delayMs;
    await interleaved(3, { plain, through });
    const calls = await interleaved(delayMs ? rounds : rounds * 50, { plain, through });
    showRatio(`a call through the transport, at ${delayMs} ms a request`, calls.through, calls.plain);
  }
  await Promise.all([turn, ...clients].map((each) => each.close()));
}

function direct(url) {
  return new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: bearer(randomUUID()) } });
}

async function listedAt(transport) {
  const client = new Client({ name: "bench", version: "1" });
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
