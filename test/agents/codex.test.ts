import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import { everythingServer, legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { stdioServer } from "../support/runner.ts";
import { besideAlone, tellingServer } from "./beside-alone.ts";

const APPROVED = { default_tools_approval_mode: "approve" };
/** Alone it would otherwise go on without a command on a busy machine. */
const config = (mcp_servers, more) => ({
  ".codex/config.toml": { mcp_optional_startup_grace_ms: 20_000, mcp_servers, ...more },
});
const from = ({ url }, who) => ({ url, http_headers: { "X-From": who } });
const wereCalled = ({ results }) => results.map((result) => result.includes("was called"));

test("every kind of server has the same tools, and a command the same arguments, environment and folder", async () => {
  const [old, both, all, files] = [await legacyServer(), await mcpServer(), await everythingServer(), stdioServer()];
  const outcome = await besideAlone("codex", {
    files: () =>
      config({
        old: {
          url: old.url,
          bearer_token_env_var: "TOKEN",
          env_http_headers: { "X-From": "WHO", "X-Unset": "UNSET" },
          ...APPROVED,
        },
        both: { url: both.url, http_headers: { Authorization: "Bearer $literal" }, ...APPROVED },
        all: { url: all.url },
        files: {
          ...files.entry,
          args: [...files.entry.args, "$WHO", "~/x"],
          cwd: "/usr",
          env_vars: ["WHO"],
          ...APPROVED,
        },
      }),
    env: { WHO: "me", TOKEN: "token-0123456789", LANG: "C" },
    calls: ["mcp__old__alpha", "mcp__both__beta", "mcp__files__ls"],
    watch: [old, both, files],
  });
  expect([outcome.warm, wereCalled(outcome)]).toEqual([
    ["all", "both", "files", "old"],
    [true, true, true],
  ]);
  const [{ env, cwd }] = outcome.received[2];
  expect([env.WHO, env.TOKEN, cwd]).toEqual(["me", undefined, "/usr"]);
});

test("its filters, its approvals and its hooks hold", async () => {
  const tools = ["allowed", "denied", "unlisted", "asked", "hooked"];
  const [crm, files] = [await legacyServer({ tools }), stdioServer("plain", { TOOLS: tools.join() })];
  const rules = {
    ...APPROVED,
    enabled_tools: tools.toSpliced(2, 1),
    disabled_tools: ["denied"],
    tools: { asked: { approval_mode: "prompt" } },
  };
  const both = (tool) => [`mcp__crm__${tool}`, `mcp__files__${tool}`];
  const hooks = {
    PreToolUse: [{ matcher: both("hooked").join("|"), hooks: [{ type: "command", command: "echo No. >&2; exit 2" }] }],
  };
  const outcome = await besideAlone("codex", {
    files: () => config({ crm: { url: crm.url, ...rules }, files: { ...files.entry, ...rules } }, { hooks }),
    flags: ["--dangerously-bypass-hook-trust"],
    calls: tools.flatMap(both),
    watch: [crm],
  });
  expect([outcome.warm, wereCalled(outcome)]).toEqual([
    ["crm", "files"],
    [true, true, ...Array(8).fill(false)],
  ]);
});

test.each([
  ["trusted", "a__from_flag b__from_project c__from_profile d__from_user", []],
  ["untrusted", "a__from_flag b__from_profile c__from_profile d__from_user", ["a", "b"]],
])(
  "each scope of its configuration counts as it does alone, in a project that is %s",
  async (trust_level, expected, left) => {
    const [server, off] = [await tellingServer(), await tellingServer()];
    const of = (who, names) => Object.fromEntries([...names].map((name) => [name, from(server, who)]));
    const { names } = await besideAlone("codex", {
      files: ({ cwd }) => ({
        ...config(
          { ...of("user", "abcd"), off: { url: off.url, enabled: false } },
          { projects: { [cwd]: { trust_level } } },
        ),
        ".codex/work.config.toml": { mcp_servers: of("profile", "abc") },
        "project/.codex/config.toml": { mcp_servers: of("project", "ab") },
      }),
      flags: ["-p", "work", "-c", "mcp_servers.a.http_headers.X-From=flag"],
      left,
    });
    expect([names.join(" ").replaceAll("mcp__", ""), off.requests]).toEqual([expected, []]);
  },
);

test("a stored sign-in is left to it", async () => {
  const server = await tellingServer();
  const hash = createHash("sha256")
    .update(JSON.stringify({ type: "http", url: server.url, headers: {} }))
    .digest("hex");
  const signIn = {
    server_name: "signed",
    server_url: server.url,
    client_id: "c",
    access_token: "mine",
    expires_at: Date.now() + 1e7,
    scopes: [],
  };
  const { names, warm } = await besideAlone("codex", {
    files: () => ({
      ...config({ signed: { url: server.url }, ours: { url: server.url } }, { mcp_oauth_credentials_store: "file" }),
      ".codex/.credentials.json": { [`signed|${hash.slice(0, 16)}`]: signIn },
    }),
    left: ["signed"],
  });
  expect([names, warm]).toEqual([["mcp__ours__from_nobody", "mcp__signed__from_Bearer_mine"], ["ours"]]);
});

test("under an administrator's requirements, all are left to it", async () => {
  const server = await tellingServer();
  const files = () => ({ ...config({ crm: from(server, "user") }), ".codex/managed_config.toml": {} });
  expect((await besideAlone("codex", { files, left: ["crm"] })).names).toEqual(["mcp__crm__from_user"]);
});
