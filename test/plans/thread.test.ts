// The built service, which lists on a thread of its own.
import { expect, test } from "vitest";
import { api, bearer } from "../support/api.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { mockServer } from "../support/mock-server.ts";
import { gate, until } from "../support/net.ts";
import { serviceProcess } from "../support/processes.ts";
import { KEYS, WITH_KEYS } from "../support/world.ts";

const start = async (env, options) => api((await serviceProcess({ ...WITH_KEYS, ...env }, options)).url, KEYS.admin);

test("listings, their changes, failures and the egress rules all come through", async () => {
  const [a, server] = [await start(), await mcpServer({ tools: ["a", "b", tool("c", { title: "a-secret-token" })] })];
  const crm = { url: server.url, headers: bearer("a-secret-token"), deniedTools: ["b"], refresh: true };
  const listing = { tools: [{ name: "a" }, { title: "a-secret-token" }] };
  expect(await a.one("s", crm)).toMatchObject({ listing, credentialEchoed: true });
  server.tools = ["a", "b", tool("c", { title: "C" })];
  await a.one("s", crm);
  server.tools = ["c", "d"];
  expect((await a.one("s", crm)).changes).toEqual({ added: ["d"], removed: ["a"], changed: ["c"] });
  server.refuse = () => ({ status: 429, headers: { "retry-after": "7" } });
  expect((await a.one("s", crm)).error).toMatchObject({ code: "rate_limited", httpStatus: 429, retryAfterMs: 7000 });

  const strict = await start({ TOOL_STORE_ALLOW_HOSTS: "" });
  expect((await strict.one("s", crm)).error.code).toBe("egress_denied");
});

test("a listing that passes the budget of bytes is refused, and its connection is ended", async () => {
  const [a, rest, ended] = [await start({ TOOL_STORE_MAX_BYTES_IN_FLIGHT: "1000000" }), gate(), []];
  const tools = [tool("large", { description: "x".repeat(700_000) })];
  const { url } = await mockServer({
    "tools/list": async (_, { response, message }) => {
      response
        .on("close", () => ended.push(response.writableEnded))
        .writeHead(200, { "content-type": "application/json" });
      response.write(JSON.stringify({ jsonrpc: "2.0", id: message.id, result: { tools } }).slice(0, -1));
      await rest.opened;
      return response.end("}");
    },
  });
  const admitted = a.one("first", { url });
  await until(async () => (await a.metric("bytes_in_flight")) > 600_000);
  expect((await a.one("second", { url })).error.code).toBe("overloaded");
  expect(await until(() => ended.length > 0 && ended)).toEqual([false]);
  rest.open();
  expect((await admitted).tools).toEqual(["large"]);
});

test("a thread that runs out of memory costs its listings, and neither the process nor the next listing", async () => {
  const a = await start({}, { nodeArgs: ["--max-old-space-size=64"] });
  const tools = Array.from({ length: 9000 }, (_, i) =>
    tool(`t${i}`, { many: Array.from({ length: 100 }, () => ({})) }),
  );
  const [greedy, plain] = [await mockServer({ "tools/list": () => ({ tools }) }), await mcpServer()];
  expect((await a.one("s", { url: greedy.url }, { deadlineMs: 30_000 })).error.code).toBe("overloaded");
  expect([(await a.one("s", { url: plain.url })).status, await a.metric("faults_total")]).toEqual(["listed", 1]);
});

test("a large upload is cleaned there as a small one is here, and refused in the same words", async () => {
  const a = await start();
  const request = { servers: [{ name: "files", url: "stdio:x", deniedTools: ["b"] }] };
  for (const description of ["small", "x".repeat(300_000)]) {
    const { ticket } = await a.plan(description.length, request);
    const listing = { tools: [tool("a", { description }), tool("b")] };
    const upload = (more) =>
      a.upload(description.length, { ...request, ticket, listings: [{ name: "files", listing, ...more }] });
    await expect(upload({ ttlMs: "1" })).rejects.toMatchObject({ status: 400, path: "listings[0].ttlMs" });
    const { servers, listings } = await upload();
    expect(listings[servers[0].digest]).toMatchObject({
      tools: [listing.tools[0]],
      warnings: [{ code: "tool_denied" }],
    });
    expect((await a.plan(description.length, request)).listings).toEqual(listings);
  }
});

test("a large listing comes over whole, and is still whole after the thread has compared it with the next", async () => {
  const description = "x".repeat(300_000);
  const [a, server] = [await start(), await mcpServer({ tools: [tool("a", { description })] })];
  const first = await a.one("s", { url: server.url });
  await a.one("other", { url: server.url });
  server.tools = [tool("b", { description })];
  const next = await a.one("s", { url: server.url, refresh: true });
  expect([next.changes, next.listing.tools]).toEqual([{ added: ["b"], removed: ["a"], changed: [] }, server.tools]);
  expect(await a.one("other", { url: server.url })).toMatchObject({ status: "reused", listing: first.listing });
});
