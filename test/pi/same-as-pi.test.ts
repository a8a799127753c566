// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are an mcp.json's placeholders
import { describe, expect, test } from "vitest";
import { everythingServer, legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { stdioServer } from "../support/runner.ts";
import { besidePiAlone, SERVER_NAMES } from "./beside-pi-alone.ts";
import { WAYS } from "./harness.ts";

const wasCalled = expect.stringContaining("was called");

describe.each(["adapter", "builtin"])("with %s MCP, as in Pi alone", { timeout: 180_000 }, (way) => {
  const { nameOf } = WAYS[way];

  test("every value reaches the server as Pi means it", async () => {
    const [crm, files] = [await legacyServer(), stdioServer()];
    const env = {
      AUTH: "Bearer x",
      V: " x ",
      A: "${OUTER}",
      B: "$OUTER",
      C: "a$$b",
      D: "!echo made",
      E: "x$OUTER",
      EMPTY: "",
      AUTH_MODE: "service_account",
      TOOLS: "list_service_accounts",
    };
    const args = [
      "--header",
      "Authorization:${AUTH}",
      "${OUTER}",
      "$OUTER",
      "{env:OUTER}",
      "~/data",
      "${OUTER:-x}",
      " a b ",
      "",
      "$$",
    ];
    const headers = {
      Authorization: "Bearer ${OUTER}",
      "X-Bare": "$OUTER",
      "X-Made": "!echo made",
      "X-Price": "5$$",
      "X-Plain": "a b",
    };
    const { results, warm } = await besidePiAlone(way, {
      servers: {
        crm: { url: `${crm.url}?key=Zq81kkP0aa`, headers },
        files: { ...files.entry, args: [...files.entry.args, ...args], env: { ...files.entry.env, ...env }, cwd: "~" },
      },
      env: { OUTER: "outer-value" },
      calls: [[nameOf("crm", "alpha"), { q: "x" }], nameOf("files", "list_service_accounts")],
      watch: [crm, files],
    });
    expect([results, warm.said.match(/; warm/g)]).toEqual([
      [wasCalled, wasCalled],
      ["; warm", "; warm"],
    ]);
  });

  test("a bad entry costs only itself", async () => {
    const { url } = await legacyServer();
    const { names, warm } = await besidePiAlone(way, {
      servers: {
        github: { disabled: false },
        unset: { url: "http://${UNSET}/mcp" },
        missing: { command: "no-such-program" },
        good: { url },
      },
      calls: [nameOf("good", "alpha")],
      differsIn: SERVER_NAMES,
    });
    expect(names).toContain(nameOf("good", "alpha"));
    expect(warm.said).toMatch(
      /github: switched off \(invalid\)\. mcpServers\.github: needs.*\n.*unset.*mcpServers\.unset\.url/,
    );
  });

  test("servers that are hard to list", async () => {
    const odd = tool("odd", {
      inputSchema: { type: "object", properties: { a: { type: "number", "x-mcp-header": "two words" } } },
    });
    const resources = [{ name: "doc", uri: "x://doc" }];
    const servers = {
      rooted: { url: (await legacyServer({ toolsFromRoots: true })).url },
      folder: stdioServer("roots").entry,
      odd: { url: (await legacyServer({ tools: [odd] })).url },
      broken: { url: (await mcpServer({ resources, refuse: ({ method }) => method === "resources/list" && 500 })).url },
      modern: {
        url: (await mcpServer({ only2026: true, resources, instructions: "Be kind." })).url,
        protocolVersion: "auto",
      },
      pinned: { url: (await mcpServer()).url, protocol: "2026-07-28", protocolVersion: "2026-07-28" },
      all: { url: (await everythingServer()).url },
    };
    const { names, results } = await besidePiAlone(way, {
      servers,
      calls: ["odd", "broken", "modern", "pinned"].map((name) => nameOf(name, name === "odd" ? "odd" : "alpha")),
    });
    expect(results).toEqual(Array(4).fill(wasCalled));
    if (way === "builtin")
      expect(names).toEqual(
        expect.arrayContaining(["mcp__rooted__in_project", "mcp__folder__in_project", "read_mcp_resource"]),
      );
  });

  test("Pi's own flags for tools hold", async () => {
    const flags = ["--exclude-tools", `${nameOf("crm", "beta")},bash`];
    const { names } = await besidePiAlone(way, { servers: { crm: { url: (await legacyServer()).url } }, flags });
    expect([names.includes(nameOf("crm", "alpha")), names.includes(nameOf("crm", "beta"))]).toEqual([true, false]);
  });
});

describe("with built-in MCP, as in Pi alone", { timeout: 180_000 }, () => {
  const settings = (extensions) => ({ "settings.json": { extensions } });

  test.each([
    ["--no-mcp", { flags: ["--no-mcp"] }],
    ["--no-extensions", { flags: ["--no-extensions"] }],
    ["-builtin:mcp", { agentFiles: settings(["-builtin:mcp"]) }],
    [
      "a project's -builtin:mcp",
      { flags: ["--approve"], homeFiles: { "project/.pi/settings.json": { extensions: ["-builtin:mcp"] } } },
    ],
  ])("%s: nothing is planned or offered", async (_, more) => {
    const server = await legacyServer();
    const { names } = await besidePiAlone("builtin", { servers: { crm: { url: server.url } }, ...more });
    expect([names.filter((name) => name.includes("mcp")), server.requests]).toEqual([[], []]);
  });

  test("exposure, its overrides in a project, and entries that Pi refuses", async () => {
    const { url } = await legacyServer({ tools: ["get_a", "get_b", "delete_a"] });
    const keyed = await legacyServer();
    const { names, warm } = await besidePiAlone("builtin", {
      servers: {
        some: {
          url,
          exposure: "deferred",
          description: "Some tools.",
          timeout: 5,
          toolExposure: { "get_*": "direct", get_b: "hidden" },
        },
        hidden: { url, exposure: "hidden" },
        off: { url, enabled: false },
        "a-b": { url },
        a_b: { url },
        odd: { url, exposure: "everywhere" },
        // This address is loopback too, but not one that Pi sends a model's key to without TLS.
        keyed: { url: keyed.url.replace("127.0.0.1", "[::ffff:127.0.0.1]"), auth: { provider: "mock" } },
        "off-here": { url },
        "less-here": { url },
      },
      top: { autoEnableCodemode: false },
      flags: ["--approve"],
      homeFiles: {
        "project/.pi/mcp.json": {
          mcpServers: { "off-here": { enabled: false }, "less-here": { toolExposure: { "delete_*": "hidden" } } },
        },
      },
    });
    expect([names.filter((name) => /some|here/.test(name)).sort(), keyed.requests]).toEqual([
      ["mcp__less_here__get_a", "mcp__less_here__get_b", "mcp__some__get_a"],
      [],
    ]);
    expect(warm.said).toMatch(/keyed: switched off.*auth requires an https URL/);
  });

  test("a saved sign-in and a provider's key are Pi's to send, and -e builtin:mcp keeps MCP on", async () => {
    const tools = ({ authorization }) => [authorization ? "mine" : "anonymous"];
    const [saved, keyed] = [await legacyServer({ tools }), await legacyServer({ tools })];
    const { results, received } = await besidePiAlone("builtin", {
      servers: { saved: { url: saved.url }, keyed: { url: keyed.url, auth: { provider: "mock" } } },
      agentFiles: {
        "mcp-auth.json": {
          [`mcp__saved|${saved.url}`]: {
            serverUrl: saved.url,
            tokens: { access_token: "saved-token", token_type: "Bearer" },
          },
        },
      },
      flags: ["--no-extensions", "-e", "builtin:mcp"],
      calls: ["mcp__saved__mine", "mcp__keyed__mine"],
      watch: [saved, keyed],
    });
    expect([results, received[0][0].headers]).toEqual([
      [wasCalled, wasCalled],
      { authorization: "Bearer saved-token" },
    ]);
  });

  test("one 503 on Pi's handshake is tried again", async () => {
    let refusals = 0;
    const isPis = ({ method, headers }) =>
      method === "initialize" && !headers["user-agent"]?.startsWith("mcp-tool-store");
    const server = await legacyServer({ refuse: (seen) => isPis(seen) && refusals++ % 2 === 0 && 503 });
    const { results } = await besidePiAlone("builtin", {
      servers: { crm: { url: server.url } },
      calls: ["mcp__crm__alpha"],
    });
    expect([results, refusals]).toEqual([[wasCalled], 6]);
  });
});
