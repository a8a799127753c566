import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { gate, until } from "../support/net.ts";
import { CLI, launch } from "../support/processes.ts";
import { runner } from "../support/runner.ts";
import { world } from "../support/world.ts";

const sent = (server, method) => server.requests.filter((each) => each.method === method);

/** A server that takes one token at a time, and an application that gives the first until it is refused. */
async function setUp(start = legacyServer, more = {}) {
  const [replicas, state] = [await world(), { valid: "Canary-first", held: "Canary-first", asked: [] }];
  const server = await start({ refuse: ({ headers }) => headers["x-pass"] !== state.valid && 401, ...more });
  const own = runner(replicas.a.url);
  const headers = async (name, { refused }) => {
    state.asked.push([name, refused]);
    if (refused) state.held = state.valid;
    return { "X-Pass": state.held };
  };
  const open = (entry) =>
    own.open({ crm: { url: server.url, auth: "oauth", ...entry } }, { headers, preconnect: false });
  return { ...replicas, state, server, open, files: own.files };
}

test.each([legacyServer, mcpServer])(
  "calls that are refused together share one new credential, and each runs once",
  async (start) => {
    const [runs, last] = [[], gate()];
    const { state, server, open } = await setUp(start, {
      callTool: ({ params }) => ({ content: [], n: runs.push(params.arguments.n) }),
    });
    const turn = await open();
    await turn.call("crm", "alpha", { n: 0 });
    const { refuse } = server;
    server.refuse = async (seen) => (seen.body?.params?.arguments?.n === 3 && (await last.opened)) || refuse(seen);
    state.valid = "Canary-second";
    const calls = [1, 2, 3].map((n) => turn.call("crm", "alpha", { n }));
    await Promise.all(calls.slice(0, 2));
    last.open();
    await calls[2];
    await turn.close();
    expect([runs.sort(), state.asked]).toEqual([
      [0, 1, 2, 3],
      [
        ["crm", false],
        ["crm", true],
      ],
    ]);
    expect((await open()).report).toMatchObject([{ warm: true }]);
  },
);

test("a credential that has expired before a cold turn is renewed for its listing", async () => {
  const { state, open } = await setUp();
  state.valid = "Canary-second";
  const turn = await open();
  await turn.close();
  expect([turn.report, (await open()).report]).toMatchObject([[{ status: "ready" }], [{ warm: true }]]);
});

test("a new credential that is refused too is an error that names the 401", async () => {
  const { server, open } = await setUp();
  const turn = await open();
  await turn.call("crm", "alpha");
  server.refuse = ({ method }) => method === "tools/call" && 401;
  await expect(turn.call("crm", "beta")).rejects.toMatchObject({
    code: "auth_required",
    message: expect.stringContaining("401"),
  });
  expect(sent(server, "tools/call")).toHaveLength(3);
});

test.each([{}, { listBy: "runner" }])("no credential reaches a file, Redis or a log, with %j", async (toolStore) => {
  const tools = (headers) => [tool("alpha", { description: `For ${headers["x-pass"]}.` })];
  const { state, open, files, redis, keys, logs } = await setUp(legacyServer, { tools });
  const reports = [];
  for (const valid of ["Canary-second", "Canary-third"]) {
    state.valid = valid;
    const turn = await open({ toolStore });
    await turn.call("crm", "alpha");
    await turn.close();
    reports.push(turn.report);
    expect(turn.tools[0].description).toMatch(/^For Canary-\w+\.$/);
  }
  const stored = await Promise.all((await keys()).filter((key) => /:[scb]:/.test(key)).map((key) => redis.get(key)));
  const everything = JSON.stringify([reports, stored, logs, files().map((file) => readFileSync(file, "utf8"))]);
  expect([everything.includes("Canary"), reports[1][0].coldReason]).toEqual([false, "credential_echoed"]);
});

test.each([
  ["gives nothing", () => undefined, "because of auth"],
  ["throws", () => Promise.reject(new Error("Canary")), "headers function"],
  ["never answers", () => new Promise(() => {}), "headers function"],
  ["gives a line break", () => ({ Authorization: "Canary\n1" }), "headers function"],
])("where the function %s, only that server is switched off", async (_, given, why) => {
  const [{ a }, server] = [await world(), await legacyServer()];
  const servers = { crm: { url: `${server.url}?own`, auth: "oauth" }, docs: { url: server.url } };
  const { report } = await runner(a.url).open(servers, {
    headers: (name) => (name === "crm" ? given() : undefined),
    deadlineMs: 4000,
  });
  expect(report).toMatchObject([
    { status: "switched_off", message: expect.stringContaining(why) },
    { status: "ready" },
  ]);
  expect(JSON.stringify([report, server.requests.map(({ url }) => url)])).not.toMatch(/Canary|\?own/);
});

test("connect runs a !command again after a 401", async () => {
  const [{ a }, file, valid] = [await world(), join(tempDir(), "token"), { token: "one" }];
  const server = await legacyServer({
    refuse: ({ headers }) => headers.authorization !== `Bearer ${valid.token}` && 401,
  });
  const { flags, env } = runner(a.url);
  const args = [CLI, "connect", ...flags({ crm: { url: server.url, bearerToken: `!cat ${file}` } }), "--server", "crm"];
  writeFileSync(file, "one");
  const { child, output } = launch(process.execPath, args, { env, stdio: "pipe" });
  const call = async (id) => {
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params: { name: "alpha" } })}\n`);
    const { result, error } = await until(() => JSON.parse(output.stdout.split("\n")[id]));
    return result?.content[0].text ?? error.message;
  };
  expect(await call(0)).toBe("alpha was called");
  valid.token = "two";
  expect(await call(1)).toMatch(/^crm: .*HTTP 401/);
  writeFileSync(file, "two");
  expect(await call(2)).toBe("alpha was called");
});

test("a goodbye that is refused asks for no new credential", async () => {
  const { state, server, open } = await setUp();
  const turn = await open();
  await turn.call("crm", "alpha");
  state.valid = "Canary-second";
  await turn.close();
  expect([server.requests.at(-1).method, state.asked]).toEqual(["DELETE", [["crm", false]]]);
});
