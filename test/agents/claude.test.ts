// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are an mcp.json's placeholders
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { ListRootsResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { expect, test } from "vitest";
import { everythingServer, legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { stdioServer } from "../support/runner.ts";
import { besideAlone, tellingServer } from "./beside-alone.ts";

const http = ({ url }, from, more) => ({ type: "http", url, headers: from && { "X-From": from }, ...more });
const allow = (...rules) => ({ ".claude/settings.json": { permissions: { allow: rules } } });
const wereCalled = ({ results }) => results.map((result) => result.includes("was called"));

test("every kind of server has the same tools, and a command the same arguments, environment and folder", async () => {
  const [old, modern, all, files] = [
    await legacyServer(),
    await mcpServer({ only2026: true }),
    await everythingServer(),
    stdioServer(),
  ];
  const outcome = await besideAlone("claude", {
    files: () => ({
      "project/.mcp.json": {
        mcpServers: {
          old: http(old, "${WHO:-x} $WHO", { url: `${old.url}?n=\${UNSET:-1}` }),
          modern: http(modern),
          all: http(all),
          files: {
            ...files.entry,
            args: [...files.entry.args, "${WHO}", "~/x", "!y"],
            cwd: "/",
            env: { ...files.entry.env, A: "!${OF_SETTINGS} $WHO" },
          },
        },
      },
      ".claude/settings.json": {
        env: { OF_SETTINGS: "set" },
        permissions: { allow: ["mcp__old", "mcp__modern", "mcp__files"] },
      },
    }),
    env: { WHO: "me", API_TOKEN: "inherited-0123456789" },
    calls: ["mcp__old__alpha", "mcp__modern__beta", "mcp__files__ls"],
    watch: [old, modern, files],
  });
  expect([outcome.warm, wereCalled(outcome)]).toEqual([
    ["all", "files", "modern", "old"],
    [true, true, true],
  ]);
  expect(outcome.received[2]).toMatchObject([
    { env: { API_TOKEN: "inherited-0123456789", A: "!set $WHO", CLAUDECODE: "1" } },
  ]);
});

test("a server is told the same roots", async () => {
  const callTool = async (_, { sendRequest }) => ({
    content: [
      { type: "text", text: JSON.stringify(await sendRequest({ method: "roots/list" }, ListRootsResultSchema)) },
    ],
  });
  const crm = await legacyServer({ callTool });
  const files = () => ({ "project/.mcp.json": { mcpServers: { crm: http(crm) } }, ...allow("mcp__crm") });
  const { results } = await besideAlone("claude", { files, flags: ["--add-dir", "/usr"], calls: ["mcp__crm__alpha"] });
  expect(results[0]).toMatch(/project.*file:\/\/\/usr/);
});

test("its deny, ask and allow rules, its flags and its hooks hold", async () => {
  const tools = ["allowed", "denied", "asked", "flagged", "hooked", "unruled"];
  const [crm, files] = [await legacyServer({ tools }), stdioServer("plain", { TOOLS: tools.join() })];
  const both = (tool) => [`mcp__crm__${tool}`, `mcp__files__${tool}`];
  const outcome = await besideAlone("claude", {
    files: () => ({
      "project/.mcp.json": { mcpServers: { crm: http(crm), files: files.entry } },
      "project/.claude/settings.json": {
        permissions: { deny: both("denied"), ask: both("asked") },
        hooks: {
          PreToolUse: [
            { matcher: both("hooked").join("|"), hooks: [{ type: "command", command: "echo No. >&2; exit 2" }] },
          ],
        },
      },
    }),
    flags: ["--disallowedTools", ...both("flagged"), "--allowedTools", ...tools.slice(0, -1).flatMap(both)],
    calls: tools.flatMap(both),
    watch: [crm],
  });
  expect([outcome.warm, wereCalled(outcome)]).toEqual([
    ["crm", "files"],
    [true, true, ...Array(10).fill(false)],
  ]);
});

test.each([
  ["all", [], "a__from_local b__from_project c__from_parent d__from_user"],
  ["--setting-sources", ["--setting-sources", "user"], "a__from_user b__from_user c__from_user d__from_user"],
  ["--mcp-config", ["--mcp-config", "../flag.json"], "a__from_flag b__from_project c__from_parent d__from_user"],
  ["--strict-mcp-config", ["--strict-mcp-config", "--mcp-config=../flag.json"], "a__from_flag"],
])("each scope of its configuration counts as it does alone: %s", async (_, flags, expected) => {
  const server = await tellingServer();
  const of = (from, names) => ({
    mcpServers: Object.fromEntries([...names].map((name) => [name, http(server, from)])),
  });
  const { names, warm } = await besideAlone("claude", {
    files: ({ home }) => ({
      ".claude.json": { ...of("user", "abcd"), projects: { [home]: of("local", "a") } },
      ".mcp.json": of("parent", "abc"),
      "project/.mcp.json": of("project", "ab"),
      "flag.json": of("flag", "a"),
    }),
    before: ({ home, env }) => execFileSync("git", ["init", "-q"], { cwd: home, env }),
    flags,
  });
  expect([names.join(" ").replaceAll("mcp__", ""), warm.length]).toEqual([expected, names.length]);
});

test("a server that is switched off stays off, and is not listed", async () => {
  const [on, off] = [await tellingServer(), await tellingServer()];
  const { names } = await besideAlone("claude", {
    files: ({ cwd }) => ({
      ".claude.json": {
        mcpServers: { both: http(on, "user"), users: http(off) },
        projects: { [cwd]: { disabledMcpServers: ["users"] } },
      },
      "project/.mcp.json": { mcpServers: { both: http(off), projects: http(off) } },
      "project/.claude/settings.local.json": { disabledMcpjsonServers: ["both", "projects"] },
    }),
  });
  expect([names, off.requests]).toEqual([["mcp__both__from_user"], []]);
});

test("under a list of denied servers, all are left to it", async () => {
  const [good, bad] = [await tellingServer(), await tellingServer()];
  const files = () => ({
    "project/.mcp.json": { mcpServers: { good: http(good), bad: http(bad) } },
    ".claude/settings.json": { deniedMcpServers: [{ serverUrl: bad.url }] },
  });
  const { names } = await besideAlone("claude", { files, left: ["bad", "good"] });
  expect([names, bad.requests]).toEqual([["mcp__good__from_nobody"], []]);
});

test("a stored sign-in, a plugin's server, a helper and a variable that it blanks are left to it", async () => {
  const server = await tellingServer();
  const at = (query, from, more) => http({ url: `${server.url}?${query}` }, from, more);
  const { url } = at("signed");
  const key = `signed|${createHash("sha256")
    .update(JSON.stringify({ type: "http", url, headers: {} }))
    .digest("hex")
    .slice(0, 16)}`;
  const signIn = { serverName: "signed", serverUrl: url, accessToken: "mine", expiresAt: Date.now() + 1e7 };
  const { names, warm } = await besideAlone("claude", {
    files: () => ({
      ".claude/.credentials.json": { mcpOAuth: { [key]: signIn } },
      ".claude.json": {
        mcpServers: {
          signed: at("signed"),
          twin: at("twin"),
          npm: at("npm", "x${NPM_TOKEN}"),
          ours: at("ours"),
          helped: at("helped", undefined, { headersHelper: `echo '{"X-From": "helper"}'` }),
        },
      },
      "kit/.claude-plugin/plugin.json": { name: "kit" },
      "kit/.mcp.json": { mcpServers: { twin: at("twin"), own: at("own") } },
    }),
    flags: ["--plugin-dir", "../kit"],
    env: { NPM_TOKEN: "secret" },
    left: ["Other servers", "helped", "npm", "signed", "twin"],
  });
  expect([names, warm]).toEqual([
    expect.arrayContaining(["mcp__signed__from_Bearer_mine", "mcp__npm__from_x", "mcp__plugin_kit_own__from_nobody"]),
    ["ours"],
  ]);
});
