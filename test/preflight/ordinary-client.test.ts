// A server is sent nothing that an ordinary client would not send, and whatever such a client can list is listed.
import { expect, test } from "vitest";
import { U2 } from "../support/api.ts";
import { legacyServer, mcpServer, tool } from "../support/mcp-servers.ts";
import { mockServer, rpcError } from "../support/mock-server.ts";
import { gate } from "../support/net.ts";
import { world } from "../support/world.ts";

const STREAM = { "content-type": "text/event-stream" };
const event = (message) => `data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`;
const list = async ({ url }, more) => (await world("memory")).a.one("s", { url, ...more });
const methodsOf = ({ requests }) => requests.map(({ method }) => method);

test.each([
  ["2025-03-26", false],
  ["2025-06-18", true],
])("a server that accepts initialize at %s is probed: %s", async (protocolVersion, isProbed) => {
  const server = await mockServer({ initialize: () => ({ protocolVersion }) });
  expect((await list(server)).tools).toEqual(["alpha"]);
  expect([methodsOf(server)[0], methodsOf(server).includes("server/discover")]).toEqual(["initialize", isProbed]);
});

test("a server of the old SSE transport is never probed", async () => {
  const server = await legacyServer({ sse: true });
  expect([(await list(server)).tools, methodsOf(server).includes("server/discover")]).toEqual([
    ["alpha", "beta"],
    false,
  ]);
});

test.each([401, 429])("a probe answered with %i fails no listing", async (status) => {
  expect(
    (await list(await legacyServer({ refuse: ({ method }) => method === "server/discover" && status }))).status,
  ).toBe("listed");
});

test("a server whose new era answers the probe and fails the list is listed in its old one", async () => {
  const server = await mcpServer({ refuse: ({ headers }) => headers["mcp-method"] === "tools/list" && 500 });
  expect((await list(server)).listing).toMatchObject({ protocolVersion: "2025-11-25", tools: [{}, {}] });
});

test("a server that names only newer revisions is refused for that", async () => {
  const refusal = () => ({ error: { code: -32022, message: "No.", data: { supported: ["2027-03-01"] } } });
  const { error } = await list(await mockServer({ initialize: refusal, "server/discover": refusal }));
  expect(error).toMatchObject({ code: "protocol_error", message: expect.stringContaining("only protocol 2027-03-01") });
});

test("a balancer gets its cookie back, beside the caller's own, and for one listing only", async () => {
  const server = await mockServer({
    initialize: (_, { response }) =>
      response.setHeader("set-cookie", "route=b7; Path=/; HttpOnly") && { protocolVersion: "2025-03-26" },
    "tools/list": (_, { request, response }) =>
      request.headers.cookie === "own=1; route=b7" ? { tools: [tool("alpha")] } : response.writeHead(404).end(),
  });
  const { a } = await world("memory");
  for (const id of ["1", "2"])
    expect((await a.one(id, { url: server.url, headers: { Cookie: "own=1" } })).tools).toEqual(["alpha"]);
  expect(server.requests.filter(({ method }) => method === "initialize").map(({ headers }) => headers.cookie)).toEqual([
    "own=1",
    "own=1",
  ]);
});

/** A server with a standalone stream. `say` sends on the latest one, once there is one. */
async function streaming(handlers, capabilities) {
  let stream = gate();
  const say = (message) => void stream.opened.then((response) => response.write(event(message)));
  const initialize = () => {
    stream = gate();
    return { protocolVersion: "2025-03-26", capabilities };
  };
  const GET = (_, { response }) => {
    response.writeHead(200, STREAM).flushHeaders();
    stream.open(response);
  };
  return mockServer({ initialize, GET, ...handlers(say) });
}

test("a result that comes on the standalone stream, after its request's own has ended empty, is taken", async () => {
  const server = await streaming((say) => ({
    "tools/list": (_, { response, message }) =>
      void response.writeHead(200, STREAM).end(() => say({ id: message.id, result: { tools: [tool("alpha")] } })),
  }));
  expect((await list(server)).tools).toEqual(["alpha"]);
});

test("an empty list is read again when the server announces its tools", async () => {
  const changed = { method: "notifications/tools/list_changed" };
  const server = await streaming(
    (say) => ({
      "tools/list": (_, { response, message }) => {
        // It is the second list of a session that has tools.
        if (message.id > 1) return { tools: [tool("late")] };
        response.on("finish", () => say(changed));
        return { tools: [] };
      },
    }),
    { tools: { listChanged: true } },
  );
  expect((await list(server)).tools).toEqual(["late"]);
});

test("a list that changes between its pages is read again", async () => {
  let firstPages = 0;
  const server = await mockServer({
    "tools/list": ({ cursor }, { response, message }) => {
      if (!cursor) return { tools: [tool(firstPages++ ? "new" : "old")], nextCursor: "2" };
      const news = firstPages === 1 ? event({ method: "notifications/tools/list_changed" }) : "";
      response.writeHead(200, STREAM).end(news + event({ id: message.id, result: { tools: [tool("last")] } }));
    },
  });
  expect((await list(server)).tools).toEqual(["new", "last"]);
});

test("only the lists that the agent reads are asked for, and such a listing serves no agent that reads more", async () => {
  const server = await mockServer(
    { "resources/list": () => rpcError(-32603) },
    { capabilities: { tools: {}, resources: {} } },
  );
  const { a } = await world("memory");
  expect((await a.one("s", { url: server.url, lists: ["tools"] })).status).toBe("listed");
  expect(methodsOf(server)).not.toContain("resources/list");
  expect(await a.one("s", { url: server.url })).toMatchObject({
    status: "unavailable",
    changedParts: ["capabilities"],
  });
});

test("a listing for which the server asked for the roots holds only for those", async () => {
  const [{ a }, rooted, plain] = [await world(), await legacyServer({ toolsFromRoots: true }), await legacyServer()];
  const inFolder = (name, { url }, id = "s") =>
    a.one(
      id,
      { url, share: "scope" },
      { clientCapabilities: { roots: {} }, roots: [{ uri: `file:///${name}`, name }] },
    );
  expect([(await inFolder("one", rooted)).tools, (await inFolder("one", rooted)).status]).toEqual([
    ["in_one"],
    "reused",
  ]);
  expect(await inFolder("two", rooted)).toMatchObject({
    tools: ["in_two"],
    reason: "server_changed",
    changedParts: ["roots"],
  });
  expect((await inFolder("three", rooted, "other")).tools).toEqual(["in_three"]);
  expect([(await inFolder("one", plain)).status, (await inFolder("two", plain)).status]).toEqual(["listed", "reused"]);
});

test.each([
  [undefined, "reused"],
  ["For u1 alone.", "listed"],
])("public tools with the private instructions %j are %s in another scope", async (instructions, status) => {
  const [{ a }, { url }] = [await world(), await mcpServer({ cacheScope: "public", instructions })];
  await a.one("s", { url });
  expect((await a.one("other", { url }, { scope: U2 })).status).toBe(status);
});
