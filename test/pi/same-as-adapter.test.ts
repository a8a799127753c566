// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are an mcp.json's placeholders
import { describe, expect, test } from "vitest";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { stdioServer } from "../support/runner.ts";
import { besidePiAlone, SERVER_NAMES } from "./beside-pi-alone.ts";
import { ADAPTER } from "./install.ts";

const wasCalled = expect.stringContaining("was called");
const needsApproval = expect.stringMatching(/approval/i);

describe("with the adapter, as in Pi alone", { timeout: 180_000 }, () => {
  test("its fields for credentials and for a command's environment", async () => {
    const [token, named, signed, gap] = [
      await legacyServer(),
      await legacyServer(),
      await legacyServer(),
      await legacyServer(),
    ];
    const [bare, literal] = [stdioServer(), stdioServer("plain", { A: "${OUTER}", B: "!x" })];
    const servers = {
      token: {
        url: token.url,
        auth: "bearer",
        bearerToken: "!echo made",
        headers: { "X-A": "$env:OUTER", "X-B": "!!x" },
      },
      named: { url: named.url, auth: "bearer", bearerTokenEnv: "OUTER" },
      signed: { url: signed.url, requestHeadersCommand: { command: "echo", args: ['{"X-Signed": "yes"}'] } },
      gap: { url: gap.url, headers: { "X-A": "a${UNSET}b" } },
      sse: { url: (await legacyServer({ sse: true })).url },
      bare: { ...bare.entry, inheritEnv: false },
      literal: { ...literal.entry, literalEnv: true },
    };
    const calls = Object.keys(servers).map((name) => `${name}_${servers[name].url ? "alpha" : "ls"}`);
    const { results } = await besidePiAlone("adapter", {
      servers,
      calls,
      env: { OUTER: "outer-value" },
      watch: [token, named, signed, gap, bare, literal],
    });
    expect(results).toEqual(calls.map(() => wasCalled));
  });

  test("its filters, names and lifecycles", async () => {
    const { url } = await mcpServer({
      tools: ["get_a", "get_b", "drop"],
      resources: [{ name: "doc", uri: "x://doc" }],
      prompts: [{ name: "p" }],
    });
    const { names, results } = await besidePiAlone("adapter", {
      servers: {
        some: { url, includeTools: ["get_*"], excludeTools: ["some_get_b"], idleTimeout: 1, requestTimeoutMs: 9000 },
        few: { url, directTools: ["drop"], exposeResources: false, approveTools: ["drop"], tasks: false },
        "short-mcp": { url, toolPrefix: "short", lifecycle: "lazy-keep-alive", searchKeywords: { drop: ["erase"] } },
        eager: { url, lifecycle: "eager" },
        off: { url, disabled: true },
      },
      top: { settings: { namespaceProxyTools: false, scriptMode: false, strictDirectToolArguments: true } },
      calls: ["few_drop", "short_drop"],
    });
    expect([names.filter((name) => /^(some|few)_/.test(name)).sort(), results]).toEqual([
      ["few_drop", "some_get_a"],
      [needsApproval, wasCalled],
    ]);
  });

  test("its gateway, which is its default", async () => {
    const servers = {
      crm: { url: (await legacyServer({ instructions: "Be kind." })).url, directTools: false },
      files: { ...stdioServer().entry, directTools: false },
    };
    const calls = [
      ["mcp", { describe: "files_ls" }],
      ["mcp", { tool: "crm_alpha" }],
      ["mcp", { tool: "files_ls" }],
    ];
    const { results } = await besidePiAlone("adapter", { servers, calls });
    expect(results.slice(1)).toEqual([wasCalled, wasCalled]);
  });

  test.each([
    ["frozen direct tools, and no gateway", { top: { settings: { freezeDirectTools: true, disableProxyTool: true } } }],
    ["MCP_DIRECT_TOOLS", { env: { MCP_DIRECT_TOOLS: "crm/alpha,files" } }],
    ["--no-mcp, which does not touch it", { flags: ["--no-mcp"] }],
  ])("%s", async (_, more) => {
    const servers = { crm: { url: (await legacyServer()).url }, files: stdioServer().entry };
    const { results } = await besidePiAlone("adapter", { servers, calls: ["crm_alpha", "files_ls"], ...more });
    expect(results).toEqual([wasCalled, wasCalled]);
  });

  test("what its other files restrict", async () => {
    const server = await legacyServer();
    const { url } = server;
    const { names, results, received } = await besidePiAlone("adapter", {
      servers: { crm: { url }, trusted: { url, approveTools: false }, off: { url }, less: { url } },
      homeFiles: {
        ".config/mcp/mcp.json": { settings: { approveTools: true }, mcpServers: { less: { excludeTools: ["beta"] } } },
        "project/.pi/mcp.json": { mcpServers: { off: { disabled: true } } },
      },
      calls: ["crm_alpha", "trusted_alpha"],
      differsIn: SERVER_NAMES,
      watch: [server],
    });
    expect([names.filter((name) => /^(off|less)_/.test(name)), results, received[0].length]).toEqual([
      ["less_alpha"],
      [needsApproval, wasCalled],
      1,
    ]);
  });

  test("switched off in the settings, it leaves the servers to built-in MCP", async () => {
    const { names } = await besidePiAlone("adapter", {
      servers: { crm: { url: (await legacyServer()).url, exposure: "direct" } },
      agentFiles: { "settings.json": { packages: [{ source: ADAPTER, extensions: ["-index.ts"] }] } },
    });
    expect(names).toContain("mcp__crm__alpha");
  });
});
