import { expect, test } from "vitest";
import { readConfig } from "../../service/config.ts";
import { serveHttp } from "../support/net.ts";
import { cli, serviceProcess } from "../support/processes.ts";
import { redisEnv } from "../support/world.ts";

const KEY = "Canary-0123456789abcdef";

test.each([
  ["PORT", { PORT: "70000" }],
  ["HOST", { HOST: "0.0.0.0" }],
  ["LOG_LEVEL", { LOG_LEVEL: "loud" }],
  ["REDIS_URL", { REDIS_URL: "http://:Canary@localhost" }],
  ["REDIS_URL", { REDIS_URL: "redis://:Canary%@localhost" }],
  ["REDIS_URL", { REDIS_URL: "redis://:Canary%ff@localhost" }],
  ["REDIS_URL", { REDIS_URL: "redis://a,redis://b" }],
  ["TOOL_STORE_REDIS_MODE", { TOOL_STORE_REDIS_MODE: "cluster" }],
  ["TOOL_STORE_REDIS_MASTER", { TOOL_STORE_REDIS_MODE: "sentinel", REDIS_URL: "redis://a" }],
  ["TOOL_STORE_REDIS_PREFIX", { TOOL_STORE_REDIS_PREFIX: "{x}" }],
  ["TOOL_STORE_MAX_AGE_MS", { TOOL_STORE_MAX_AGE_MS: "15m" }],
  ["TOOL_STORE_MAX_BYTES", { TOOL_STORE_MAX_BYTES: "0" }],
  ["TOOL_STORE_KEYS", { TOOL_STORE_KEYS: KEY }],
  ["TOOL_STORE_KEYS", { TOOL_STORE_KEYS: "t:admin:Canary" }],
  ["TOOL_STORE_KEYS", { TOOL_STORE_KEYS: `t:admin:${"ab".repeat(20)}` }],
  ["TOOL_STORE_KEYS", { TOOL_STORE_KEYS: `t:root:${KEY}` }],
  ["TOOL_STORE_KEYS", { TOOL_STORE_KEYS: `a:admin:${KEY},b:admin:${KEY}` }],
  ["TOOL_STORE_AUTH", { TOOL_STORE_AUTH: "none", TOOL_STORE_KEYS: `t:admin:${KEY}` }],
  ["TOOL_STORE_ALLOW_HOSTS", { TOOL_STORE_ALLOW_HOSTS: "https://crm.example" }],
  ["TOOL_STORE_ALLOW_HOSTS", { TOOL_STORE_ALLOW_HOSTS: "10.0.0.0/33" }],
  ["HTTPS_PROXY", { HTTPS_PROXY: "ftp://u:Canary@proxy" }],
])("a bad %s is named, and its value is not: %j", (name, env) => {
  expect(() => readConfig(env)).toThrow(new RegExp(`^${name}: (?!.*Canary).+$`));
});

test.each([
  ["TOOL_STORE_IDLE_MS", async () => ({ TOOL_STORE_IDLE_MS: "-1" })],
  ["TOOL_STORE_KEYS_FILE", async () => ({ TOOL_STORE_KEYS_FILE: "/no/such/file" })],
  ["PORT", async () => ({ ...redisEnv(), PORT: new URL(await serveHttp(() => {})).port })],
])("a bad %s ends the start with one line, and no stack trace", async (name, env) => {
  expect(await cli(["serve"], await env())).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringMatching(`^mcp-tool-store: ${name}: [^\\n]+\\n$`),
  });
});

test("a variable that is no setting gets a warning, without its value", async () => {
  const { output } = await serviceProcess({ TOOL_STORE_KEY: KEY, TOOL_STORE_URL: "x", TOOL_STORE_MAX_QUEUE: "5" });
  expect([output.stdout.match(/"variable":"\w+"/g), output.stdout.includes(KEY)]).toEqual([
    ['"variable":"TOOL_STORE_KEY"'],
    false,
  ]);
});

test("idle connections are kept for as long as the setting says", async () => {
  const { url } = await serviceProcess({ TOOL_STORE_KEEP_ALIVE_MS: "620000" });
  expect((await fetch(`${url}/healthz`)).headers.get("keep-alive")).toBe("timeout=620");
});
