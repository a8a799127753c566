// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are an mcp.json's placeholders
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { ConfigError } from "../../client/config/config-error.ts";
import { PLAIN } from "../../client/config/dialect.ts";
import { readConfig } from "../../client/config/read-config.ts";
import { targetOf } from "../../client/turn/reach/targets.ts";
import { Server } from "../../core/api/requests.ts";
import { tempDir } from "../support/cleanup.ts";

const CRM = "https://crm.example/mcp";
const CONTEXT = { env: { TOKEN: "t0ken", LINE: "t0ken\n", HOST: "crm.example" }, cwd: "/project", dialect: PLAIN };
const CLEAN = {
  mcpServers: {
    crm: { url: CRM, headers: { Authorization: "Bearer t0ken" } },
    files: { command: "npx", args: ["-y", "/project"] },
  },
};
const TEXT = JSON.stringify(CLEAN, null, 2);

/** Throws the first server's fault too. */
async function read(source, context = CONTEXT) {
  const { servers } = await readConfig(source, context);
  for (const { invalid } of servers) if (invalid) throw invalid;
  return servers.flatMap((server) => targetOf(server, context) ?? []);
}
const planned = async (source) => (await read(source)).map(({ server }) => server);
const crm = (entry) => ({ mcpServers: { ...CLEAN.mcpServers, crm: { ...CLEAN.mcpServers.crm, ...entry } } });
const files = (entry) => ({ mcpServers: { ...CLEAN.mcpServers, files: { ...CLEAN.mcpServers.files, ...entry } } });
const header = (Authorization) => crm({ headers: { Authorization } });

test("the clean file", async () => {
  expect(await planned(TEXT)).toEqual([
    { name: "crm", type: "http", url: CRM, headers: { Authorization: "Bearer t0ken" } },
    { name: "files", type: "stdio", url: expect.stringMatching(/^stdio:[0-9a-f]{64}$/), listBy: "runner" },
  ]);
});

test.each([
  ["VS Code's shape", { inputs: [], servers: CLEAN.mcpServers }],
  ["no wrapper", CLEAN.mcpServers],
  [
    "OpenCode's shape",
    {
      $schema: "x",
      mcp: {
        crm: { type: "remote", ...CLEAN.mcpServers.crm, timeout: 5000 },
        files: { type: "local", command: ["npx", "-y", "/project"], environment: {} },
      },
    },
  ],
  [
    "Zed's shape",
    {
      theme: "x",
      context_servers: { crm: CLEAN.mcpServers.crm, files: { source: "custom", ...CLEAN.mcpServers.files } },
    },
  ],
  [
    "Zed's older shape",
    {
      context_servers: {
        crm: CLEAN.mcpServers.crm,
        files: { command: { path: "npx", args: ["-y", "/project"] }, settings: {} },
      },
    },
  ],
  ["VS Code's settings", { "editor.fontSize": 12, mcp: { servers: CLEAN.mcpServers } }],
  ...["http", "streamable-http", "streamableHttp", "streamable_http", " HTTP "].map((type) => [
    `type ${type}`,
    crm({ type }),
  ]),
  ["transport", crm({ transport: "streamable-http" })],
  ["serverUrl", crm({ url: undefined, serverUrl: CRM })],
  ["type stdio, and nulls", files({ type: "stdio", env: null, cwd: "" })],
  [
    "comments and trailing commas",
    `// it's "mine\n${TEXT.replace('"files"', '/* x */ "files"').replace(/("|\}|\])\n/g, "$1,\n")}`,
  ],
  ['"//" as a comment', { mcpServers: { "//": "mine", ...crm({ toolStore: { "//": "none yet" } }).mcpServers } }],
  ["CRLF", TEXT.replaceAll("\n", "\r\n")],
  ["CR, with a comment", `// x\n${TEXT}`.replaceAll("\n", "\r")],
  ["a BOM", `\uFEFF${TEXT}`],
  ["a BOM, as bytes", Buffer.from(`\uFEFF${TEXT}`)],
  ["UTF-16", Buffer.from(`\uFEFF${TEXT}`, "utf16le")],
  ["UTF-16, big-endian", Buffer.from(`\uFEFF${TEXT}`, "utf16le").swap16()],
  ["no-break spaces", TEXT.replaceAll("  ", "\u00a0\u00a0")],
  [
    "stray spaces",
    {
      " mcpServers": {
        " crm ": { "url ": ` ${CRM} `, headers: { "Authorization ": " Bearer t0ken " } },
        files: { command: " npx ", args: ["-y", "/project"] },
      },
    },
  ],
  ...[
    "${TOKEN}",
    "${env:TOKEN}",
    "$env:TOKEN",
    "{env:TOKEN}",
    "$TOKEN",
    "${UNSET:-t0ken}",
    "${TOKEN:-x}",
    "${LINE}",
  ].map((text) => [text, header(`Bearer ${text}`)]),
  ["a variable in the URL", crm({ url: "https://${HOST}/mcp" })],
  ["${workspaceFolder}", files({ args: ["-y", "${workspaceFolder}"] })],
  ["bearerToken", crm({ headers: undefined, auth: "bearer", bearerToken: "${TOKEN}" })],
  ["bearerTokenEnv", crm({ headers: undefined, bearerTokenEnv: "TOKEN" })],
])("%s gives the clean file's result", async (_, source) => {
  expect(await planned(source)).toEqual(await planned(TEXT));
});

test.each([
  ["mcpServers.crm.headers.Authorization: the variable CRM_TOKEN is not set", header("Bearer ${CRM_TOKEN}")],
  ["mcpServers.crm.headers.Authorization: the variable CRM_TOKEN is not set", header("Bearer $CRM_TOKEN")],
  ["mcpServers.crm.bearerTokenEnv: the variable CRM_TOKEN is not set", crm({ bearerTokenEnv: "CRM_TOKEN" })],
  ["mcpServers.files.args[0]: the variable DIR is not set", files({ args: ["${DIR}"] })],
  ["${input:key} is filled in by VS Code alone", header("${input:key}")],
  ["mcpServers.crm.headers.Authorization: has a line break", header("a\nb")],
  ["mcpServers.crm.toolStore.allowedtools: is not a known field", crm({ toolStore: { allowedtools: [] } })],
  ['mcpServers.crm.toolstore: must be spelt "toolStore"', crm({ toolstore: {} })],
  ['mcpServers.crm.allowedTools: belongs under "toolStore"', crm({ allowedTools: [] })],
  ["mcpServers.crm.toolStore.allowedTools: must be a list of strings", crm({ toolStore: { allowedTools: "a" } })],
  ["mcpServers.crm.type: must be http", crm({ type: "websocket" })],
  ["mcpServers.crm.url: must be an http or https URL", crm({ url: "crm.example" })],
  ['mcpServers.crm: has both "url" and "command"', crm({ command: "x" })],
  ['has no "mcpServers"', { mcpservers: CLEAN.mcpServers }],
  [
    "is TOML, which is not read",
    '# Codex\nmodel = "o"\n\n[mcp_servers.crm]\nurl = "https://crm.example/mcp"\nenv = { A = "b" }\n',
  ],
  ["is a file's name. Give its contents", "/etc/agent/mcp.json"],
  ["{file:…} is filled in by OpenCode alone", header("{file:~/.token}")],
  ['line 1, column 20: "mcpServers" is given twice', '{"mcpServers": {}, "mcpServers": {}}'],
  ["line 3, column 3: comma expected", '{\r\n  "a": 1\r\n  "b": 2 }'],
  ["line 1, column 2: JSON needs straight double quotes", "{“mcpServers”: {}}"],
  ["the file is empty", " \n"],
  ["nests deeper than 100 levels", `// x\n${"[".repeat(100_000)}`],
  [
    'line 4, column 5: "crm" is given twice',
    '{"mcpServers": {\n  "crm": {"url": "https://a.example"},\n\n    "crm": {"url": "https://b.example"}}}',
  ],
])("%s", async (message, source) => {
  await expect(read(source)).rejects.toThrow(message);
});

test("a $ that names nothing stays, a disabled server needs no variables, and envFile is read", async () => {
  const cwd = tempDir();
  writeFileSync(join(cwd, ".env"), "# mine\r\nREGION=eu\r\nMODE=a\r\n");
  const mcpServers = {
    crm: { url: CRM, headers: { A: "pa$sword", B: "Xy7$K9PQ2ZZ" } },
    off: { url: CRM, enabled: false, bearerTokenEnv: "UNSET" },
    files: { command: "sh", args: ["-c", "echo $HOME", 8080], envFile: ".env", env: { MODE: "b" } },
  };
  expect(await read({ mcpServers }, { ...CONTEXT, cwd })).toMatchObject([
    { server: { headers: { A: "pa$sword", B: "Xy7$K9PQ2ZZ" } } },
    { server: { disabled: true } },
    { launch: { args: ["-c", "echo $HOME", "8080"], env: { REGION: "eu", MODE: "b" } } },
  ]);
});

test("any file gives servers that the service accepts, or a ConfigError (fuzz)", async () => {
  const piece = fc.constantFrom(
    "${",
    "}",
    "$",
    "TOKEN",
    "!",
    "~",
    "{env:",
    ":-",
    CRM,
    "\n",
    "\0",
    "__proto__",
    "constructor",
    " ",
  );
  const text = fc.oneof(fc.string({ unit: piece }), fc.string({ unit: "binary" }));
  const value = fc.oneof(text, fc.jsonValue({ maxDepth: 2 }), fc.array(text), fc.dictionary(text, text));
  const keys = (...names) => fc.dictionary(fc.constantFrom(...names), value, { maxKeys: 2 });
  const toolStore = keys("allowedTools", "volatileHeaders", "connectUrl", "minTtlMs", "share", "volatileEnv");
  const entry = fc.tuple(
    keys("url", "type", "headers", "bearerToken", "bearerTokenEnv", "args", "env", "cwd", "auth", "disabled"),
    fc.option(toolStore, { freq: 2 }),
  );
  const objects = fc
    .tuple(fc.constantFrom(crm, files), entry)
    .map(([edit, [fields, store]]) => edit({ ...fields, toolStore: store }));
  const texts = fc
    .tuple(fc.nat(TEXT.length), fc.nat(5), text)
    .map(([at, cut, put]) => TEXT.slice(0, at) + put + TEXT.slice(at + cut));
  const check = async (source) => {
    const servers = await planned(source).catch((error) => (error instanceof ConfigError ? [] : Promise.reject(error)));
    for (const server of servers) expect(Server.safeParse(server).error).toBeUndefined();
  };
  await fc.assert(fc.asyncProperty(fc.oneof(objects, texts, fc.uint8Array()), check), { seed: 8, numRuns: 4000 });
});

test("the top-level toolStore gives every server's defaults, and its denied and ask lists add to a server's own", async () => {
  const toolStore = {
    optimistic: true,
    minTtlMs: 5,
    listBy: "service",
    allowedTools: ["a"],
    deniedTools: ["rm"],
    askTools: ["mv"],
  };
  const document = {
    ...crm({ toolStore: { optimistic: false, allowedTools: ["b"], deniedTools: ["drop"] } }),
    toolStore,
  };
  expect(await planned(document)).toMatchObject([
    { optimistic: false, minTtlMs: 5, allowedTools: ["b"], deniedTools: ["rm", "drop"], askTools: ["mv"] },
    { optimistic: true, minTtlMs: 5, allowedTools: ["a"], deniedTools: ["rm"], listBy: "runner" },
  ]);
  expect((await readConfig(document, CONTEXT)).rest).toEqual({});
  expect(await planned({ mcp: { servers: CLEAN.mcpServers, toolStore } })).toMatchObject([
    { minTtlMs: 5 },
    { minTtlMs: 5 },
  ]);
});

test.each([
  ["toolStore.deniedtools: is not a known field", { toolStore: { deniedtools: ["rm"] } }],
  ['toolstore: must be spelt "toolStore"', { toolstore: {} }],
  ['deniedTools: belongs under "toolStore"', { deniedTools: ["rm"] }],
  ["toolStore.connectUrl: belongs to one server", { toolStore: { connectUrl: CRM } }],
])("a policy at the top level that would be ignored is refused: %s", async (message, top) => {
  await expect(read({ ...CLEAN, ...top })).rejects.toThrow(message);
});

test.each([
  ["no way to it", { disabled: false }],
  ["an unset variable", { url: CRM, bearerTokenEnv: "UNSET" }],
  ["a prompt of VS Code's", { url: CRM, headers: { A: "${input:key}" } }],
  ["a misspelt policy", { url: CRM, toolStore: { deniedtools: ["rm"] } }],
  ["no object", "https://crm.example"],
])("an entry with %s costs only itself", async (_, bad) => {
  const { servers } = await readConfig({ mcpServers: { bad, ...CLEAN.mcpServers } }, CONTEXT);
  expect(servers.map(({ plan, invalid }) => [plan.disabled, invalid?.place.slice(0, 14)])).toEqual([
    [true, "mcpServers.bad"],
    [undefined, undefined],
    [undefined, undefined],
  ]);
});

test("a file with no servers is no error, and a variable that only `env` sets is left for the program", async () => {
  const entry = { args: ["--header", "Authorization:${AUTH}"], env: { AUTH: "Bearer x", V: " x " } };
  expect([await read({}), await read({ settings: {} })]).toEqual([[], []]);
  expect((await read(files(entry)))[1].launch).toMatchObject({ args: entry.args, env: entry.env });
});
