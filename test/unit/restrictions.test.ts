import { expect, test } from "vitest";
import { surroundingsOf } from "../../client/turn/opening.ts";
import { isOffered, policyOf } from "../../core/listing/policy.ts";

const URL = "https://crm.example/mcp";
const entry = (more) => ({ mcpServers: { crm: { url: URL, ...more } } });
const beside = (more) => ({ ...entry(), ...more });
const openCode = (more) => ({ mcp: { crm: { type: "remote", url: URL } }, ...more });
const policies = (...all) =>
  openCode({ policies: all.map(([action, resource, effect]) => ({ action, resource, effect })) });
const zed = (agent) => ({ context_servers: { crm: { url: URL } }, agent });

/** The tools that are offered of `a`, `b` and `c.d`, with a `?` for one that needs approval, or why there are none. */
async function outcomeOf(config) {
  const [{ plan, invalid, disabledBy, agentOnly }] = (await surroundingsOf({ config, cwd: "/project" })).config.servers;
  if (invalid || disabledBy || agentOnly) return `off: ${invalid?.place ?? disabledBy ?? agentOnly}`;
  const offered = ["a", "b", "c.d"].filter((tool) => isOffered(tool, policyOf(plan, false)));
  return offered.map((tool) => (plan.askTools?.includes(tool) ? `${tool}?` : tool)).join(" ");
}

test.each([
  ["Copilot", entry({ type: "http", tools: ["a"] }), "a"],
  ["Copilot", entry({ tools: ["*"] }), "a b c.d"],
  ["Copilot", entry({ tools: [] }), "off: crm.tools"],
  ["Copilot", entry({ tools: ["a*"] }), "off: crm.tools"],
  ["Copilot", entry({ tools: "a" }), "off: crm.tools"],
  ["Copilot", { mcpServers: { crm: { type: "local", command: "crm", tools: ["b"] } } }, "b"],
  ["Crush", { mcp: { crm: { type: "http", url: URL, disabled_tools: ["b"] } } }, "a c.d"],
  ["Crush", { mcp: { crm: { type: "http", url: URL, enabled_tools: ["b"] } } }, "b"],
  ["Crush", openCode({ options: { disabled_tools: ["bash", "mcp_crm_b"] } }), "a c.d"],
  ["Crush", openCode({ permissions: { allowed_tools: ["view"] } }), "a b c.d"],
  ["OpenCode", openCode({ tools: { crm_b: false, bash: false, "docs*": false } }), "a c.d"],
  ["OpenCode", openCode({ tools: { crm_c_d: false } }), "a b"],
  ["OpenCode", openCode({ tools: { "crm*": false } }), "off: tools"],
  ["OpenCode", openCode({ tools: { "crm_*": false, crm_a: true } }), "a"],
  ["OpenCode", openCode({ tools: { crm_a: false, "*": true } }), "a b c.d"],
  ["OpenCode", openCode({ tools: { "*_b": false } }), "off: tools"],
  ["OpenCode", openCode({ permission: { crm_a: "ask", crm_b: { "*": "deny" }, edit: "ask" } }), "a? c.d"],
  ["OpenCode", openCode({ permission: "ask" }), "off: permission"],
  ["OpenCode", openCode({ permissions: [{ action: "crm_b", resource: "*", effect: "deny" }] }), "a c.d"],
  ["OpenCode", policies(["mcp.use", "c*", "deny"]), "off: policies"],
  ["OpenCode", policies(["mcp.use", "*", "deny"], ["mcp.use", "crm", "allow"], ["skill.use", "*", "deny"]), "a b c.d"],
  ["OpenCode", policies(["tool.use", "crm_b:*", "deny"], ["tool.use", "*:*.env", "deny"]), "a c.d"],
  ["OpenCode", policies(["tool.use", "*", "deny"], ["tool.use", "crm_a:*", "allow"]), "a"],
  [
    "OpenCode",
    openCode({ experimental: { policies: policies(["permission", "crm_*", "deny"]).policies } }),
    "off: policies",
  ],
  [
    "Zed",
    zed({ tool_permissions: { default: "deny", tools: { "mcp:crm:a": { default: "allow" }, "mcp:crm:b": {} } } }),
    "a",
  ],
  ["Zed", zed({ tool_permissions: { default: "confirm" } }), "a b c.d"],
  ["OpenCode", openCode({ tools: { "crm*": false }, agent: { build: { tools: { crm_b: true } } } }), "b"],
  ["OpenCode", openCode({ agent: { plan: { tools: { crm_b: false } } } }), "off: agent.plan.tools"],
  ["OpenCode", openCode({ agent: { plan: { tools: { write: false } } } }), "a b c.d"],
  ["OpenCode", { mcp: { servers: { crm: { type: "remote", url: URL } } }, tools: { crm_b: false } }, "a c.d"],
  ["OpenCode", { mcp: { servers: { crm: { type: "local", command: ["npx", "crm"] } } } }, "a b c.d"],
  ["Gemini", { mcpServers: { crm: { httpUrl: URL, includeTools: ["a", "b(x)"], excludeTools: ["a"] } } }, "b"],
  ["Gemini", beside({ mcp: { allowed: ["docs"] } }), "off: mcp.allowed"],
  ["Gemini", beside({ mcp: { allowed: ["crm"], excluded: ["crm"] } }), "off: mcp.excluded"],
  ["Gemini", beside({ excludeMCPServers: ["crm"] }), "off: excludeMCPServers"],
  ["Gemini", beside({ tools: { sandbox: false, exclude: ["a", "crm__b"] } }), "c.d"],
  ["Gemini", beside({ excludeTools: ["mcp_crm_*"] }), "off: excludeTools"],
  ["Gemini", entry({ authProviderType: "google_credentials" }), "off: authProviderType"],
  ["Gemini or the adapter", entry({ includeTools: [] }), "off: crm.includeTools"],
  ["the adapter", entry({ excludeTools: ["crm_b"], approveTools: ["a"] }), "a? c.d"],
  ["the adapter", entry({ excludeTools: ["b*"] }), "off: crm.excludeTools"],
  ["the adapter", entry({ approveTools: true }), "off: crm.approveTools"],
  ["the adapter", beside({ settings: { approveTools: ["b"] } }), "a b? c.d"],
  ["Pi", entry({ exposure: "direct", directTools: ["a"], toolExposure: { b: "hidden" } }), "a c.d"],
  ["Pi", entry({ exposure: "hidden", toolExposure: { b: "direct" } }), "b"],
  ["Pi", entry({ exposure: "hidden" }), "off: crm.exposure"],
  ["Amazon Q", beside({ tools: ["fs_read", "@crm/a"], allowedTools: ["@crm"] }), "a"],
  ["Amazon Q", beside({ tools: ["@crm"] }), "a b c.d"],
  ["Amazon Q", beside({ tools: ["*"] }), "a b c.d"],
  ["Amazon Q", beside({ tools: ["@builtin", "@crm2"] }), "off: tools"],
  ["Amazon Q", entry({ disabledTools: ["b"], autoApprove: ["a"] }), "a c.d"],
  ["Claude Code", beside({ permissions: { deny: ["Bash(rm:*)", "mcp__crm__b"], ask: ["mcp__crm__a"] } }), "a? c.d"],
  ["Claude Code", beside({ permissions: { deny: ["mcp__crm"], allow: ["mcp__crm__a"] } }), "off: permissions.deny"],
  ["Claude Code", beside({ permissions: { deny: ["mcp__crm2", "mcp__docs__*"] } }), "a b c.d"],
  ["Claude Code", beside({ disabledMcpjsonServers: ["crm"] }), "off: disabledMcpjsonServers"],
  [
    "Claude Code",
    beside({ projects: { "/project": { disabledMcpServers: ["crm"] } } }),
    "off: projects./project.disabledMcpServers",
  ],
  ["Claude Code", beside({ deniedMcpServers: [{ serverUrl: "https://*.example/*" }] }), "off: deniedMcpServers"],
  ["Claude Code", beside({ allowedMcpServers: [{ serverName: "crm" }] }), "a b c.d"],
  ["Claude Code", beside({ allowedMcpServers: [] }), "off: allowedMcpServers"],
  ["Claude Code", entry({ headersHelper: "/bin/token" }), "off: headersHelper"],
  [
    "Zed",
    zed({ default_profile: "p", profiles: { p: { context_servers: { crm: { tools: { b: false } } } } } }),
    "a c.d",
  ],
  ["Zed", zed({ profiles: { write: { context_servers: { crm: { tools: { b: false } } } } } }), "a c.d"],
  ["Zed", zed({ default_profile: "ask" }), "off: agent.profiles.ask"],
  [
    "Zed",
    zed({ tool_permissions: { tools: { "mcp:crm:b": { always_deny: [{ pattern: ".*" }] } } } }),
    "off: agent.tool_permissions.tools.mcp:crm:b",
  ],
  [
    "Claude Code",
    beside({ hooks: { PreToolUse: [{ matcher: "Bash|mcp__crm__.*" }] } }),
    "off: hooks.PreToolUse.matcher",
  ],
  ["Claude Code", beside({ hooks: { PreToolUse: [{ matcher: "mcp__.*" }] } }), "off: hooks.PreToolUse.matcher"],
  ["Claude Code", beside({ hooks: { PreToolUse: [{ matcher: "Bash", hooks: [{ command: "crm" }] }] } }), "a b c.d"],
  [
    "Claude Code",
    beside({ theme: "crm", toolUsage: { mcp__crm__a: 3 }, permissions: { allow: ["mcp__crm"] } }),
    "a b c.d",
  ],
  [
    "Claude Code",
    beside({
      projects: { "/project": { allowedTools: ["Bash"], mcpServers: {} }, "/other": { deny: ["mcp__crm__a"] } },
    }),
    "a b c.d",
  ],
  ["Amp", beside({ "amp.tools.disable": ["b"] }), "off: amp.tools.disable"],
  ["Amp", beside({ "amp.permissions": [{ tool: "mcp__crm__b", action: "reject" }] }), "off: amp.permissions.tool"],
  ["Cursor", beside({ permissions: { deny: ["Mcp(crm:b)"] } }), "off: permissions.deny"],
  [
    "VS Code",
    beside({ "chat.tools.eligibleForAutoApproval": { "crm/b": false } }),
    "off: chat.tools.eligibleForAutoApproval.crm/b",
  ],
  ["an unknown client", beside({ toolRules: { crm: { b: "never" } } }), "off: toolRules.crm"],
  ["an unknown client", beside({ permissions: { mcp: { default: "deny" } } }), "off: permissions.mcp"],
  ["an unknown client", beside({ guard: [{ server: "crm", tool: "b", effect: "deny" }] }), "off: guard.server"],
  ["an unknown client", { mcpServers: { crm: { url: URL }, docs: { url: URL } }, blockedTools: ["docs/b"] }, "a b c.d"],
  ["an unknown client", entry({ permissions: { b: "deny" } }), "off: crm.permissions"],
  ["an unknown client", entry({ toolConfig: { b: { enabled: false } } }), "off: crm.toolConfig"],
  ["an unknown client", entry({ blockedTools: [], toolPrefix: "x", alwaysAllow: ["a"] }), "a b c.d"],
  ["an unknown client", entry({ blockedTools: ["b"] }), "off: crm.blockedTools"],
  ["ours and another's", entry({ tools: ["a", "b"], toolStore: { allowedTools: ["b", "c.d"] } }), "b"],
])("%s: %j gives %s", async (_, config, expected) => {
  expect(await outcomeOf(config)).toBe(expected);
});
