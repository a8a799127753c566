import { describe, expect, test } from "vitest";
import { CLI } from "../support/processes.ts";
import { runner } from "../support/runner.ts";
import { world } from "../support/world.ts";
import { CLIENTS, directTransport, play, playInPython } from "./clients.ts";
import { clientSaw, introductions, serverGot } from "./comparable.ts";
import { answersIn, CAPABILITIES, OPENING, REQUESTS, scriptFor } from "./script.ts";
import { SERVERS } from "./servers.ts";

const eraOf = (client) => (client.endsWith("modern") ? "modern" : "legacy");

/** Python's client goes through `connect`, and the others through `openTools`, unless they are `served`. */
async function setUp(client, server, served = false) {
  const [{ a }, { entry, takeReceived }] = [await world(), await server.start()];
  const { open, serve, flags, env, home } = runner(a.url);
  const [answers, servers] = [answersIn(home), { crm: { ...entry, toolStore: { minTtlMs: 600_000 } } }];
  const connect = {
    command: process.execPath,
    args: [CLI, "connect", ...flags(servers), "--server", "crm", "--no-preconnect"],
    env,
    cwd: home,
  };
  const withReceived = (saw) => ({ saw, received: takeReceived() });
  return {
    async direct(steps, as = client) {
      const playing =
        as === "Python" ? playInPython(entry, steps, answers) : play(as, directTransport(as, entry), steps, answers);
      return withReceived(await playing);
    },
    async throughUs(steps) {
      const options = { clientCapabilities: CAPABILITIES, ...answers["roots/list"], preconnect: false };
      if (served) {
        const {
          mcpServers: { crm },
          close,
        } = await serve(servers, { ...options, clientCapabilities: undefined });
        const playing =
          client === "Python"
            ? playInPython(crm, steps, answers)
            : play(client, directTransport(client, crm), steps, answers);
        return withReceived(await playing.finally(close));
      }
      if (client === "Python") return withReceived(await playInPython(connect, steps, answers));
      const turn = await open(servers, options);
      return withReceived(await play(client, turn.transport("crm"), steps, answers).finally(turn.close));
    },
  };
}

const CASES = [false, true].flatMap((served) =>
  [...Object.keys(CLIENTS), "Python"].map((client) => ({ client, served })),
);

describe.each(CASES)("$client, through serveTools: $served,", ({ client, served }) => {
  const sharing = (isShared) =>
    Object.entries(SERVERS).filter(([, { eras }]) => eras.includes(eraOf(client)) === isShared);

  test.each(sharing(true))("and %s see, cold and warm, what they see directly", async (name, server) => {
    const { direct, throughUs } = await setUp(client, server, served);
    const steps = scriptFor(server.announces.includes(eraOf(client)));
    const alone = await direct(steps);
    expect(alone.saw.results.filter((result) => result?.content && !result.isError).length).toBeGreaterThan(4);

    // Over HTTP a 2026 client cancels by hanging up, which gives no reason.
    if (served && eraOf(client) === "modern" && name.endsWith("stdio"))
      for (const { params } of alone.received) delete params?.reason;

    for (const turn of ["cold", "warm"]) {
      const ours = await throughUs(steps);
      const [saw, expected] = [clientSaw(ours.saw), clientSaw(alone.saw)];
      // A cold command has been started to list it, and that connection is handed over.
      const wasHandedOver =
        turn === "cold" && name.endsWith("stdio") && client !== "Python" && introductions(ours.received).length === 0;
      if (name.startsWith("server-everything"))
        for (const each of [saw, expected])
          each.heard = each.heard.filter((text) => !text.includes("tools/list_changed"));
      expect(saw, turn).toEqual(expected);
      expect(serverGot(ours.received), turn).toEqual(serverGot(alone.received));
      if (!wasHandedOver) expect(introductions(ours.received), turn).toEqual(introductions(alone.received));
      // Some steps have made us doubt the listing, so the warm turn needs another before it.
      if (turn === "warm") break;
      await throughUs(OPENING);
      // That server lists `numbers` differently in each era, so a listing from the other one cannot serve.
      const listedIn = !name.endsWith("stdio") ? "modern" : served ? eraOf(client) : "legacy";
      const isOtherEra = name.startsWith("a default") && eraOf(client) !== listedIn;
      expect((await throughUs(OPENING)).received.length > 0).toBe(isOtherEra);
    }
  });

  test.each(sharing(false))("and %s, which have no era in common, get the other era's answers", async (_, server) => {
    const { direct, throughUs } = await setUp(client, server, served);
    const hasTool = ({ method, params }) =>
      method === "tools/call" && !["numbers", "no_such_tool"].includes(params.name);
    const steps = [
      ...REQUESTS.filter(hasTool),
      { method: "tools/call", params: { name: "echo", arguments: { message: "hi" } } },
    ];
    const other = eraOf(client) === "modern" ? "SDK 2, legacy" : "SDK 2, modern";
    const contents = ({ saw }) => saw.results.map((result) => result.content ?? result.error?.code ?? result);
    const expected = contents(await direct([{ method: "tools/list" }, ...steps], other)).slice(1);
    for (const turn of ["cold", "warm"])
      expect(contents(await throughUs([{ method: "tools/list" }, ...steps])).slice(1), turn).toEqual(expected);
  });
});

test.each(
  Object.entries(SERVERS)
    .filter(([name]) => name.startsWith("Python"))
    .flatMap(([name, server]) => [false, true].map((served) => [name, served, server])),
)(
  "Python and %s, through serveTools: %s, keep their 64-bit integers, in a list, a call and its result",
  async (_, served, server) => {
    const [{ direct, throughUs }, row] = [await setUp("Python", server, served), "1234567890123456789n"];
    const steps = [{ method: "tools/list" }, { method: "tools/call", params: { name: "get_row", arguments: { row } } }];
    const { results } = (await direct(steps)).saw;
    expect(results[0].tools.find(({ name }) => name === "get_row").inputSchema.properties.row.enum[0]).toBe(row);
    expect(results[1].structuredContent).toEqual({ result: row });
    for (const turn of ["cold", "warm", "warm from the runner's own file"])
      expect((await throughUs(steps)).saw.results, turn).toEqual(results);
  },
);
