import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTick } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { writePrivate } from "../../client/files/private-files.ts";
import { STATUS_EVENT, writeAdapterFiles } from "../../client/pi/adapter/internals.ts";
import { connectUnseeded } from "../../client/pi/extension/adapter.ts";
import { runBuiltinMcp } from "../../client/pi/extension/builtin.ts";
import { FileLink } from "../../client/pi/extension/file-link.ts";
import { TurnFiles } from "../../client/pi/seed/agent-dir.ts";
import { atEnd, tempDir } from "../support/cleanup.ts";
import { tool } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { fakeApi, fakeLink, fakeServer, piClient, seededServer } from "./fake-pi.ts";

const notesOf = ({ notes }, type) => notes.filter((note) => note.type === type);
const COLD = { status: "left_to_pi", listing: undefined, supplies: true };
const PENDING_COMMAND = { status: "pending", listing: undefined, config: { command: "files" } };

describe("with built-in MCP", () => {
  async function start(servers, server = fakeServer()) {
    const [api, link] = [fakeApi(), fakeLink(servers)];
    let given: unknown;
    const createMcpExtension = (options) => () => {
      given = options;
    };
    await runBuiltinMcp(api, { createMcpExtension }, link, server.open);
    const entries = given.loadConfig().servers;
    return { api, link, server, entries, connect: () => piClient(given.createTransport(entries[0], "/")) };
  }

  test("a seeded server is first reached by a call, with Pi's own handshake, and is then checked", async () => {
    const { connect, server, link } = await start([seededServer("crm")]);
    const client = connect();
    expect([await client.start(), server.opened]).toEqual([["alpha"], 0]);
    await client.request("tools/call");
    await until(() => notesOf(link, "checked").length > 0);
    expect(server.received).toEqual(["initialize", "notifications/initialized", "tools/call", "tools/list"]);
    expect(link.notes).toEqual([
      { type: "watching" },
      { type: "called", server: "crm" },
      { type: "checked", server: "crm" },
    ]);
  });

  test("it preconnects only once the prompt has left", async () => {
    const { connect, server, api } = await start([seededServer("crm", { preconnect: true })]);
    await connect().start();
    await nextTick();
    expect(server.opened).toBe(0);
    await api.fire("after_provider_response");
    await until(() => server.received.includes("tools/list"));
  });

  test.each([
    ["changed", { tools: [tool("alpha"), tool("new")] }],
    ["unknown_tool", { callResult: { isError: true, content: [{ text: "Tool alpha not found" }] } }],
    ["refused", { status: 401 }],
  ])("it notes the sign %s", async (sign, behaviour) => {
    const { connect, link } = await start([seededServer("crm")], fakeServer(behaviour));
    const client = connect();
    await client.start();
    await client.request("tools/call").catch(() => {});
    await expect.poll(() => link.notes).toContainEqual({ type: "checked", server: "crm", sign });
  });

  test("Pi's connection supplies a cold server's listing, as it was sent", async () => {
    const tools = [tool("alpha", { description: "For secret-1234." })];
    const { connect, link } = await start([seededServer("crm", COLD)], fakeServer({ tools }));
    await connect().start();
    expect(notesOf(link, "listed")).toMatchObject([{ listing: { tools } }]);
  });

  test.each([
    [COLD, 1],
    [{ status: "switched_off" }, 0],
  ])("a pending command waits for the runner's word, here %j", async (news, starts) => {
    const { connect, server, link } = await start([seededServer("files", PENDING_COMMAND)]);
    const started = connect()
      .start()
      .catch(() => {});
    await nextTick();
    expect(server.opened).toBe(0);
    link.update("files", news);
    await started;
    expect(server.opened).toBe(starts);
  });

  test("Pi is given no server that is off or invalid, and a hung one only after the prompt", async () => {
    const { api, link, entries } = await start([
      seededServer("crm"),
      seededServer("off", { status: "switched_off" }),
      seededServer("bad", { config: { url: "http://127.0.0.1:1/", timeout: "soon" } }),
      seededServer("hung", { ...COLD, hung: true }),
    ]);
    expect([entries.map(({ name }) => name), [...api.registered]]).toEqual([["crm"], []]);
    expect(notesOf(link, "invalid")).toEqual([
      { type: "invalid", server: "bad", message: "Pi refuses it: bad timeout" },
    ]);
    await api.fire("after_provider_response");
    await expect.poll(() => [...api.registered]).toEqual(["hung"]);
  });

  test.each([
    ["mcp__crm__alpha", { hasUI: true, ui: { confirm: async () => true } }, false],
    ["mcp__crm__alpha", { hasUI: true, ui: { confirm: async () => false } }, true],
    ["mcp__crm__alpha", { hasUI: false }, true],
    ["mcp__crm__other", { hasUI: false }, false],
  ])("one of the askTools needs a yes: %#", async (toolName, context, isBlocked) => {
    const { api } = await start([seededServer("crm", { askTools: ["alpha"] })]);
    const verdicts = await api.fire("tool_call", { toolName, input: {} }, context);
    expect(verdicts.some((verdict) => verdict?.block)).toBe(isBlocked);
  });
});

describe("with the adapter", () => {
  async function start(servers) {
    const folder = tempDir();
    const adapter = { configFile: join(folder, "config"), cacheFile: join(folder, "cache") };
    const entries = servers.map((server) => ({ cacheEntry: { tools: [] }, ...server }));
    const [api, link] = [fakeApi(["mcp", "mcp-auth"]), fakeLink(entries, { adapter })];
    writeAdapterFiles(link.seed);
    connectUnseeded(api, link, link.seed);
    const report = (name, status) => api.events.emit(STATUS_EVENT, { servers: [{ name, status }] });
    return { api, link, report, config: JSON.parse(readFileSync(adapter.configFile, "utf8")).mcpServers };
  }

  test.each([
    ["connected", { type: "listed" }],
    ["needs-auth", { type: "failed", code: "auth_required" }],
    ["failed", { type: "failed", code: "unreachable" }],
  ])("the prompt waits for a cold server until it is %s, and for no other", async (status, note) => {
    const { api, link, report, config } = await start([
      seededServer("warm"),
      seededServer("cold", COLD),
      seededServer("hung", { ...COLD, hung: true }),
      seededServer("off", { status: "switched_off" }),
    ]);
    const prompt = api.fire("input", { text: "hi", source: "user" }).then(() => "sent");
    expect([await Promise.race([prompt, nextTick("held")]), api.sent]).toEqual(["held", ["/mcp reconnect cold"]]);
    report("cold", status);
    expect([await prompt, link.notes.at(-1), config.off]).toMatchObject(["sent", note, { disabled: true }]);
    expect(await api.fire("input", { text: api.sent[0], source: "extension" })).toEqual([{ action: "handled" }]);
  });

  test("a command at the start gate is connected once it is let through", async () => {
    const { api, link } = await start([seededServer("cold", COLD), seededServer("files", PENDING_COMMAND)]);
    await api.fire("resources_discover");
    await nextTick();
    expect(api.sent).toEqual(["/mcp reconnect cold"]);
    link.update("files", COLD);
    await expect.poll(() => api.sent).toContain("/mcp reconnect files");
  });

  test("after the prompt it preconnects, but never cuts a connection that a call has opened", async () => {
    const servers = ["ahead", "called"].map((name) => seededServer(name, { preconnect: true }));
    const { api, report } = await start([...servers, seededServer("unused")]);
    report("called", "connected");
    await api.fire("after_provider_response");
    await expect.poll(() => api.sent).toEqual(["/mcp reconnect ahead"]);
  });

  test.each([
    [{ server: "crm" }, "", ["called"]],
    [{ server: "crm", mode: "search" }, "", []],
    [{ calls: [{ server: "crm", error: "auth_required" }] }, "", ["called", "refused"]],
    [{ server: "crm", error: "tool_error" }, "Unknown tool: alpha", ["called", "unknown_tool"]],
  ])("it notes what the result %j tells", async (details, text, expected) => {
    const { api, link } = await start([seededServer("crm")]);
    await api.fire("tool_result", { details, content: [{ text }] });
    expect(link.notes.slice(1).map(({ type, sign }) => sign ?? type)).toEqual(expected);
  });
});

describe("the files between the runner and the extension", () => {
  function setUp(more) {
    const files = new TurnFiles(tempDir());
    atEnd(() => files.remove());
    const write = (news) => writePrivate(files.seed, JSON.stringify({ ...fakeLink([], more).seed, ...news }));
    write();
    return { files, write, link: FileLink.open(files.seed) };
  }

  test("a new seed is picked up, and each note is read once", async () => {
    const { files, write, link } = setUp({ isPlanned: false });
    const planned = link.until(({ isPlanned }) => isPlanned);
    write({ isPlanned: true });
    await planned;
    const taken = [];
    for (const server of ["a", "b"]) {
      link.note({ type: "called", server });
      files.readNotes((note) => taken.push(note.server));
    }
    expect([link.seed.isPlanned, taken]).toEqual([true, ["a", "b"]]);
  });

  test("the wait for a seed ends at its deadline", async () => {
    await expect(setUp({ holdUntil: Date.now() }).link.until(() => false)).resolves.toBeUndefined();
  });

  test("a seed of another version, or behind a symlink, is not opened", () => {
    const { files } = setUp();
    symlinkSync(files.seed, `${files.seed}.link`);
    expect([setUp({ version: 2 }).link, FileLink.open(`${files.seed}.link`)]).toEqual([undefined, undefined]);
  });
});
