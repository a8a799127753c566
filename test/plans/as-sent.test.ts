import { describe, expect, test } from "vitest";
import { bearer, U1 } from "../support/api.ts";
import { mcpServer, tool } from "../support/mcp-servers.ts";
import { mockServer } from "../support/mock-server.ts";
import { queued, STORES, twoReplicas, WITH_KEYS, world } from "../support/world.ts";

const TOKEN = "Canary7f3a9c1e5b";
const schemaOf = (row) => `{"type":"object","properties":{"row":{"enum":[${row}]}}}`;
const PLAN = "/v1/sessions/s/plan";

describe.each(STORES)("on %s", (store) => {
  test.each(["application/json", "text/event-stream"])("a listing in %s keeps its digits", async (type) => {
    let row = "1234567890123456789";
    const frame = (answer, response) => {
      const json = JSON.stringify(answer).replace('"SCHEMA"', schemaOf(row));
      response.writeHead(200, { "content-type": type }).end(type.endsWith("json") ? json : `data: ${json}\n\n`);
    };
    const { url } = await mockServer(
      { "tools/list": () => ({ tools: [tool("get", { inputSchema: "SCHEMA" })] }) },
      { frame },
    );
    const { a, b } = await twoReplicas(store);
    const plan = (replica, refresh) =>
      replica.call("POST", PLAN, { scope: U1, servers: [{ name: "crm", url, refresh }] });
    for (const replica of [a, b]) expect((await plan(replica)).text).toContain(schemaOf(row));
    row = "1234567890123456788";
    const { text, body } = await plan(a, true);
    expect([text.includes(schemaOf(row)), body.servers[0].changes.changed]).toEqual([true, ["get"]]);
  });

  test("an upload keeps its digits", async () => {
    const [{ a, b }, request] = [
      await twoReplicas(store),
      { scope: U1, servers: [{ name: "files", url: "stdio:files" }] },
    ];
    const { ticket } = await a.plan("s", request);
    const listings = [{ name: "files", listing: { tools: [tool("get", { inputSchema: "SCHEMA" })] } }];
    const body = JSON.stringify({ ...request, ticket, listings }).replace('"SCHEMA"', schemaOf("1234567890123456789"));
    await a.call("POST", "/v1/sessions/s/listings", undefined, { body });
    expect((await b.call("POST", PLAN, request)).text).toContain(schemaOf("1234567890123456789"));
  });

  test("a listing that echoes a credential goes to its caller alone, also where another plan waits for it", async () => {
    const { a, b } = await twoReplicas(store);
    const crm = await mcpServer({
      cacheScope: "public",
      tools: ({ authorization }) => [tool("a", { title: authorization })],
    });
    const plan = (replica, token) => replica.one("s", { url: crm.url, headers: bearer(token), share: "scope" });
    const held = crm.hold();
    const first = plan(a, TOKEN);
    await held.arrived;
    const second = await queued(b, () => plan(b, "Other7f3a9c1e5b"));
    held.release();
    expect([await first, await second.reply]).toMatchObject(
      [TOKEN, "Other7f3a9c1e5b"].map((token) => ({
        credentialEchoed: true,
        listing: { tools: [{ title: `Bearer ${token}` }] },
      })),
    );
    expect(await plan(a, TOKEN)).toMatchObject({ status: "listed", reason: "credential_echoed" });
    crm.tools = ["a"];
    await plan(a, TOKEN);
    expect((await plan(b, TOKEN)).status).toBe("reused");
  });

  test("a plan says check for a new credential, until it is told that the listing was the same", async () => {
    const [{ a, b }, { url }] = [await twoReplicas(store), await mcpServer()];
    const server = (token) => ({ name: "crm", url, headers: bearer(token) });
    const { digest } = await a.one("s", server("one"));
    expect([(await b.one("s", server("one"))).check, (await b.one("s", server("two"))).check]).toEqual([
      undefined,
      true,
    ]);
    await a.report("s", {
      servers: [server("two")],
      observations: [{ name: "crm", checked: true, digest: "another" }],
    });
    expect((await b.one("s", server("two"))).check).toBe(true);
    await a.report("s", { servers: [server("two")], observations: [{ name: "crm", checked: true, digest }] });
    expect((await b.one("s", server("three"))).check).toBeUndefined();
  });

  test("a token that has expired in mid-turn can still say that a listing is wrong, and nothing else", async () => {
    const [{ a }, { url }] = [await world(store, WITH_KEYS), await mcpServer()];
    const servers = [{ name: "crm", url }];
    await a.plan("s", { servers });
    const late = a.as(await a.token("s", U1, 1000));
    await expect
      .poll(() => late.plan("s", { servers }).catch(({ code }) => code), { timeout: 5000 })
      .toBe("token_expired");
    const report = (id, seen) => late.report(id, { servers, observations: [{ name: "crm", ...seen }] });
    await expect(report("s", { called: true })).rejects.toMatchObject({ code: "token_expired" });
    await expect(report("other", { sign: "changed" })).rejects.toMatchObject({ status: 403 });
    await report("s", { sign: "changed" });
    expect(await a.one("s", { url })).toMatchObject({ status: "listed", reason: "invalidated" });
  });
});

test("a web page of another origin is refused, whatever type it claims, and changes nothing", async () => {
  const [{ a }, crm] = [await world("memory"), await mcpServer()];
  await a.one("s", { url: crm.url });
  const post = async (headers) => (await a.call("POST", "/v1/invalidations", { all: true }, { headers })).body.code;
  expect([
    await post({ "content-type": "application/x-www-form-urlencoded;a=b+json" }),
    await post({ "content-type": "text/plain; a=application/json" }),
    await post({ origin: "https://page.example" }),
    await post({ origin: "http://127.0.0.1:1" }),
    await post({ origin: "null" }),
  ]).toEqual([...Array(2).fill("unsupported_media_type"), ...Array(3).fill("origin_not_allowed")]);
  expect((await a.one("s", { url: crm.url })).status).toBe("reused");
  expect((await a.call("GET", "/v1/stats", undefined, { headers: { origin: a.url } })).status).toBe(200);
});

test("a scope with a placeholder that nothing has filled in is refused", async () => {
  const { a } = await world("memory");
  const { body } = await a.call("POST", PLAN, { scope: { speaker: "{env:USER_ID}" }, servers: [] });
  expect(body).toMatchObject({ status: 400, path: "scope.speaker" });
});
