import fc from "fast-check";
import { expect, test } from "vitest";
import { U1 } from "../support/api.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { WITH_KEYS, world } from "../support/world.ts";

const SERVER = { name: "crm", url: "http://127.0.0.1/mcp", listBy: "runner" };
const server = (more) => ({ servers: [{ ...SERVER, ...more }] });
const PLAN = "/v1/sessions/s/plan";

test.each([
  ["servers[0].allowedtools", server({ allowedtools: [] })],
  ["scopes", { scopes: U1, servers: [] }],
  ["servers", {}],
  ["servers", { servers: Array.from({ length: 129 }, (_, i) => ({ ...SERVER, name: `s${i}` })) }],
  ["servers[1].name", { servers: [SERVER, SERVER] }],
  ["servers[0].url", server({ url: "crm.example" })],
  ["servers[0].url", server({ url: "file:///etc/passwd", listBy: "service" })],
  ["servers[0].listBy", server({ type: "stdio", listBy: "service" })],
  ["servers[0].headers.A", server({ headers: { A: "x\r\nB: y" } })],
  ["servers[0].headers.a", server({ headers: { A: "1", a: "2" } })],
  ["servers[0].headers", server({ headers: { "A: b": "" } })],
  ["servers[0].staleIfErrorMs", server({ staleIfErrorMs: 3_600_001 })],
  ["scope.speaker", { scope: { speaker: "" }, servers: [] }],
  ["scope.speaker", { scope: { speaker: 2 ** 53 }, servers: [] }],
  ["scope.__proto__", { scope: JSON.parse('{"__proto__":"u2"}'), servers: [] }],
  ["deadlineMs", { servers: [], deadlineMs: 60_001 }],
])("a plan with a bad %s is refused by name, and changes nothing", async (path, request) => {
  const [{ a }, { url }] = [await world(), await mcpServer()];
  await a.one("s", { url });
  const { status, body } = await a.call("POST", PLAN, request);
  expect([status, body]).toMatchObject([400, { code: "invalid_request", path, detail: expect.stringContaining(path) }]);
  expect((await a.one("s", { url })).status).toBe("reused");
});

test.each([
  [400, "invalid_json", "POST", PLAN, { body: "{nope" }],
  [400, "invalid_json", "POST", PLAN, {}],
  [400, "invalid_json", "POST", PLAN, { body: Buffer.from('{"scope":{"a":"\xff"},"servers":[]}', "latin1") }],
  [400, "invalid_request", "POST", PLAN, { body: "[]" }],
  [400, "invalid_body", "POST", PLAN, { body: "{}", headers: { "content-encoding": "gzip" } }],
  [415, "unsupported_media_type", "POST", PLAN, { body: "{}", headers: { "content-type": "text/plain" } }],
  [400, "invalid_request", "GET", `/v1/sessions/${"x".repeat(257)}`, {}],
  [400, "invalid_request", "GET", "/v1/sessions/%ff", {}],
  [404, "session_not_found", "GET", `/v1/sessions/${"😀".repeat(256)}`, {}],
  [400, "invalid_request", "POST", "/v1/invalidations", { body: "{}" }],
  [400, "invalid_request", "POST", "/v1/invalidations", { body: '{"all":true,"session":"s"}' }],
  [400, "invalid_request", "POST", "/v1/invalidations", { body: '{"scope":{"a":"1","b":"2"}}' }],
  [400, "invalid_request", "POST", "/v1/invalidations", { body: '{"scope":{"a":null}}' }],
  [400, "keys_required", "POST", "/v1/tokens", { body: "{}" }],
  [405, "method_not_allowed", "GET", PLAN, {}],
  [404, "not_found", "GET", "/v2", {}],
])("%i %s for %s %s %j", async (status, code, method, path, init) => {
  expect((await (await world("memory")).a.call(method, path, undefined, init)).body).toMatchObject({ status, code });
});

test("a request id is taken or made, and is in the reply and the plan's one log line", async () => {
  const [{ a, logs }, { url }] = [await world(), await mcpServer()];
  const request = { scope: U1, servers: [{ name: "crm", url }] };
  await a.call("POST", PLAN, request, { headers: { "x-request-id": "turn-7" } });
  const { headers } = await a.call("POST", PLAN, request);
  expect(logs).toMatchObject([
    {
      msg: "plan",
      requestId: "turn-7",
      sessionId: "s",
      servers: [{ name: "crm", status: "listed", reason: "first_seen" }],
    },
    { msg: "plan", requestId: headers.get("x-request-id"), servers: [{ status: "reused" }] },
  ]);
});

test("no body, however mangled, gets a 500 (fuzz)", async () => {
  // No loopback or other address is on this list, so whatever a URL is mangled into, nothing is dialled.
  const { a, logs } = await world("redis", { ...WITH_KEYS, TOOL_STORE_ALLOW_HOSTS: "nothing.invalid" });
  const full = {
    ...SERVER,
    listBy: "service",
    type: "http",
    headers: { A: "b" },
    allowedTools: ["a"],
    askTools: [],
    connectUrl: SERVER.url,
    minTtlMs: 1,
  };
  const plan = {
    scope: { ...U1, v: 4 },
    servers: [full],
    clientCapabilities: { roots: {} },
    known: ["a"],
    deadlineMs: 2000,
  };
  const { ticket } = await a.plan("u", plan);
  const listing = {
    tools: [{ name: "a", inputSchema: { properties: { b: {} } } }],
    resources: [{}],
    capabilities: {},
    warnings: [{ code: "x" }],
  };
  const valid = [
    [PLAN, plan],
    [
      "/v1/sessions/u/listings",
      { ...plan, ticket, listings: [{ name: "crm", listing, ttlMs: 5, cacheScope: "public" }] },
    ],
    ["/v1/invalidations", { session: "s", server: "crm" }],
    ["/v1/tokens", { session: "s", scope: U1, ttlMs: 5 }],
  ];
  const placesIn = (value) =>
    value && typeof value === "object"
      ? Object.keys(value).flatMap((key) => [[value, key], ...placesIn(value[key])])
      : [];
  const junk = fc.oneof(
    fc.jsonValue({ maxDepth: 2 }),
    fc.string({ unit: "binary" }),
    fc.constantFrom(undefined, "\ud800", "http://", "a:", 1e308, -1),
  );
  const statuses = new Set();
  const check = async ([path, body], edits) => {
    const mangled = structuredClone(body);
    for (const [pick, value] of edits) {
      const places = placesIn(mangled);
      const [holder, key] = places[pick % places.length];
      holder[key] = structuredClone(value);
    }
    statuses.add((await a.call("POST", path, mangled)).status);
  };
  await fc.assert(
    fc.asyncProperty(
      fc.constantFrom(...valid),
      fc.array(fc.tuple(fc.nat(), junk), { minLength: 1, maxLength: 2 }),
      check,
    ),
    { seed: 6, numRuns: 1500 },
  );
  expect([...statuses]).toEqual(expect.arrayContaining([200, 204, 400]));
  expect(logs.filter(({ msg }) => msg === "fault")).toEqual([]);
});
