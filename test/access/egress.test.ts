import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { connect } from "node:net";
import { expect, test } from "vitest";
import { api, bearer } from "../support/api.ts";
import { certificate } from "../support/certificate.ts";
import { atEnd } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { mockServer } from "../support/mock-server.ts";
import { serveHttp, textOf } from "../support/net.ts";
import { serviceProcess } from "../support/processes.ts";
import { WITH_KEYS, world } from "../support/world.ts";

const PUBLIC_ONLY = { ...WITH_KEYS, TOOL_STORE_ALLOW_HOSTS: "" };
const loopback = (...addresses) => addresses.map((address) => ({ address, family: 4 }));
const at = (server, host) => ({ url: server.url.replace("127.0.0.1", host) });

/** A proxy that tunnels to loopback alone, whatever host it is asked for. */
async function proxy() {
  const asked = [];
  const server = createServer().on("connect", (request, client) => {
    asked.push(request.url);
    const upstream = connect(Number(request.url.split(":").pop()), "127.0.0.1", () =>
      client.write("HTTP/1.1 200 OK\r\n\r\n"),
    );
    for (const socket of [client, upstream]) atEnd(socket.on("error", () => {}).destroy.bind(socket));
    client.pipe(upstream).pipe(client);
  });
  return { asked, url: await serveHttp((_, response) => response.writeHead(405).end(), server) };
}

test.each(["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])(
  "with keys, our loopback server is not dialled as %s",
  async (host) => {
    const [{ a }, server] = [await world("memory", PUBLIC_ONLY), await mcpServer()];
    expect(await a.one("s", at(server, host))).toMatchObject({
      error: { code: "egress_denied" },
      ticket: expect.any(String),
    });
    expect(server.requests).toEqual([]);
  },
);

test("a name is judged on the address that is dialled", async () => {
  const server = await mcpServer();
  const resolve = async (host) => (host === "both.test" ? loopback("127.0.0.2", "127.0.0.1") : loopback("127.0.0.1"));
  const through = async (TOOL_STORE_ALLOW_HOSTS, host) => {
    const { status, error } = await (await world("memory", { TOOL_STORE_ALLOW_HOSTS }, { resolve })).a.one(
      "s",
      at(server, host),
    );
    return error?.code ?? status;
  };
  expect([
    await through("127.0.0.2/32", "crm.test"),
    await through("other.test", "crm.test"),
    server.requests.length,
  ]).toEqual(["egress_denied", "egress_denied", 0]);
  expect([await through("127.0.0.1/32", "both.test"), await through("*.test", "crm.test")]).toEqual([
    "listed",
    "listed",
  ]);
});

test("a redirect is followed within the origin only, and so is an SSE endpoint", async () => {
  const [{ a }, elsewhere, near] = [await world("memory"), await mcpServer(), await mcpServer()];
  near.refuse = ({ url }) => url === "/old" && { status: 308, headers: { location: "/mcp" } };
  expect((await a.one("s", { url: near.url.replace("/mcp", "/old") })).status).toBe("listed");

  const far = await mcpServer({ refuse: () => ({ status: 307, headers: { location: elsewhere.url } }) });
  expect((await a.one("s", { url: far.url, headers: bearer("secret") })).error).toMatchObject({
    code: "egress_denied",
    httpStatus: 307,
  });
  const sse = await mockServer({
    GET: (_, { response }) =>
      response
        .writeHead(200, { "content-type": "text/event-stream" })
        .end(`event: endpoint\ndata: ${elsewhere.url}\n\n`),
  });
  await a.one("s", { url: sse.url, type: "sse" });
  expect(sse.requests[0].method).toBe("GET");
  expect(elsewhere.requests).toEqual([]);
});

test("a caller's headers cannot override the transport's own", async () => {
  const [{ a }, server] = [await world("memory"), await mcpServer()];
  const names = [
    "Host",
    "Accept",
    "Content-Type",
    "Content-Length",
    "Transfer-Encoding",
    "Connection",
    "Mcp-Session-Id",
    "MCP-Protocol-Version",
    "Mcp-Method",
  ];
  const headers = { ...Object.fromEntries(names.map((name) => [name, "evil"])), "X-Toolset": "sales" };
  expect((await a.one("s", { url: server.url, headers })).status).toBe("listed");
  expect(JSON.stringify(server.requests)).not.toContain("evil");
  expect(server.requests[0].headers["x-toolset"]).toBe("sales");
});

test("behind a proxy, the proxy is exempt, the target is still judged, and NO_PROXY holds", async () => {
  const [{ url, asked }, server] = [await proxy(), await mcpServer()];
  const env = {
    HTTP_PROXY: url.replace("127.0.0.1", "localhost"),
    NO_PROXY: "direct.test",
    TOOL_STORE_ALLOW_HOSTS: "crm.test,direct.test,127.0.0.9",
  };
  const { a } = await world("memory", env, { resolve: async () => loopback("127.0.0.1") });
  for (const host of ["other.test", "127.0.0.1"])
    expect((await a.one("s", at(server, host))).error.code).toBe("egress_denied");
  expect([(await a.one("s", at(server, "direct.test"))).status, asked]).toEqual(["listed", []]);
  expect([(await a.one("s", at(server, "crm.test"))).status, asked[0]]).toEqual([
    "listed",
    new URL(at(server, "crm.test").url).host,
  ]);
});

test("a private CA is trusted through NODE_EXTRA_CA_CERTS, also through HTTPS_PROXY", async () => {
  const [{ cert, key }, inner, tunnel] = [certificate(), await mockServer(), await proxy()];
  const forward = async (request, response) => {
    const answer = await fetch(inner.url, { method: "POST", body: await textOf(request) });
    response.writeHead(answer.status).end(await answer.text());
  };
  const url = (await serveHttp(forward, createTlsServer({ cert: readFileSync(cert), key: readFileSync(key) }))).replace(
    "http://127.0.0.1",
    "https://localhost",
  );
  const planWith = async (env) => api((await serviceProcess(env)).url).one("s", { url });
  expect((await planWith({})).error).toMatchObject({
    code: "unreachable",
    message: expect.stringContaining("SELF_SIGNED"),
  });
  expect((await planWith({ NODE_EXTRA_CA_CERTS: cert, HTTPS_PROXY: tunnel.url })).status).toBe("listed");
  expect(tunnel.asked).toContain(new URL(url).host);
});
