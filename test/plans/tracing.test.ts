// The built service, with OpenTelemetry's own exporter. A real Collector's receiver is in test/interop.
import { expect, test } from "vitest";
import { openTools } from "../../client/agent/index.ts";
import { ToolStoreClient } from "../../client/index.ts";
import { api, bearer, U1 } from "../support/api.ts";
import { tempDir } from "../support/cleanup.ts";
import { legacyServer, mcpServer } from "../support/mcp-servers.ts";
import { serveHttp, textOf } from "../support/net.ts";
import { cli, serviceProcess } from "../support/processes.ts";
import { runner } from "../support/runner.ts";
import { KEYS, redisEnv, WITH_KEYS, world } from "../support/world.ts";

const [TRACE, SPAN] = ["0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"];
const traceparent = `00-${TRACE}-${SPAN}-01`;
const CANARY = "canary-0123456789abcdef";

/** `exported` ends the service, which sends its last spans then. */
async function tracedService(env = {}) {
  const received = [];
  const endpoint = await serveHttp(async (request, response) => {
    received.push({ path: request.url, text: await textOf(request) });
    response.writeHead(200, { "content-type": "application/json" }).end("{}");
  });
  const otel = { OTEL_EXPORTER_OTLP_ENDPOINT: endpoint, OTEL_EXPORTER_OTLP_PROTOCOL: "http/json" };
  const service = await serviceProcess({ ...redisEnv(), ...WITH_KEYS, TOOL_STORE_DRAIN_MS: "0", ...otel, ...env });
  return {
    a: api(service.url, KEYS.admin),
    async exported() {
      expect(await service.kill("SIGTERM")).toBe(0);
      expect(received.filter(({ path }) => path !== "/v1/traces")).toEqual([]);
      const batches = received.flatMap(({ text }) => JSON.parse(text).resourceSpans);
      const spans = batches.flatMap(({ scopeSpans }) => scopeSpans.flatMap((scope) => scope.spans));
      return { spans, text: received.map(({ text }) => text).join(), log: (await service.done).stdout };
    },
  };
}

const attribute = ({ attributes }, name) => attributes.find(({ key }) => key === name)?.value;

test("a plan, its Redis steps and its listings are spans under the caller's, and each server is sent its own", async () => {
  const [{ a, exported }, modern, legacy] = [
    await tracedService(),
    await mcpServer({ only2026: true }),
    await legacyServer(),
  ];
  const servers = [
    { name: "modern", url: modern.url },
    { name: "legacy", url: legacy.url },
    { name: "broken", url: (await mcpServer({ refuse: () => 503 })).url },
  ];
  const headers = { traceparent, "x-request-id": "turn-1", accept: "application/x-ndjson" };
  await fetch(`${a.url}/v1/sessions/s/plan`, {
    method: "POST",
    headers: { ...headers, ...bearer(KEYS.admin), "content-type": "application/json" },
    body: JSON.stringify({ scope: U1, servers }),
  }).then((reply) => reply.text());
  await a.plan("s", { servers: servers.slice(0, 2), partial: true });
  const { spans, text, log } = await exported();

  const [plan, warm] = spans.filter(({ name }) => name === "POST /v1/sessions/:sessionId/plan");
  expect([plan.traceId, plan.parentSpanId, warm.parentSpanId]).toEqual([TRACE, SPAN, undefined]);
  expect(attribute(plan, "tool_store.request_id")).toEqual({ stringValue: "turn-1" });
  expect(JSON.stringify(attribute(plan, "tool_store.servers"))).toContain("broken: unavailable (http_error)");
  const under = (parent) => spans.filter(({ parentSpanId }) => parentSpanId === parent.spanId);
  expect(under(plan).map(({ name }) => name)).toEqual(
    expect.arrayContaining(
      ["readSession", "swapSession", "readRecords", "writeRecords", "putContent"].map((step) => `redis ${step}`),
    ),
  );
  expect(under(warm).map(({ name }) => name)).toEqual(["redis readSession", "redis getContent"]);
  expect(spans.length).toBe(2 + under(plan).length + under(warm).length);

  const listing = (name) => under(plan).find((span) => span.name === `list ${name}`);
  const sentTo = (name) => `00-${TRACE}-${listing(name).spanId}-01`;
  for (const [name, { requests }] of Object.entries({ modern, legacy }))
    expect(new Set(requests.map((each) => each.headers.traceparent))).toEqual(new Set([sentTo(name)]));
  expect(modern.requests.at(-1).body.params._meta.traceparent).toBe(sentTo("modern"));
  expect([listing("broken").status.code, attribute(listing("broken"), "error.type")]).toEqual([
    2,
    { stringValue: "http_error" },
  ]);
  expect(text).toContain('{"key":"service.name","value":{"stringValue":"mcp-tool-store"}}');
  for (const id of [traceparent, warm.traceId]) expect(log).toContain(id);
});

test("no span holds a secret", async () => {
  const [{ a, exported }, well] = [await tracedService(), await mcpServer({ tools: [CANARY] })];
  const broken = await mcpServer({ refuse: () => ({ status: 500, body: CANARY }) });
  const servers = [well, broken].map(({ url }, i) => ({
    name: `s${i}`,
    url: `${url.replace("//", `//user:${CANARY}@`)}/${CANARY}?key=${CANARY}`,
    headers: { "x-api-key": CANARY, baggage: `user=${CANARY}` },
  }));
  await a.call(
    "POST",
    "/v1/sessions/s/plan",
    { scope: { speaker: CANARY }, servers },
    { headers: { tracestate: `a=${CANARY}` } },
  );
  await a.invalidate({ url: servers[0].url });
  await a.as(CANARY).call("GET", `/v1/stats?${CANARY}`);
  await a.call("GET", `/v1/${CANARY}`);
  const { spans, text } = await exported();
  expect(spans.map(({ name }) => name)).toEqual(
    expect.arrayContaining(["list s0", "list s1", "redis mark", "GET /v1/*"]),
  );
  for (const secret of [CANARY, KEYS.admin]) expect(text).not.toContain(secret);
});

test("choices are read in any letter case, and a propagator that is not supported is named", async () => {
  const env = { OTEL_TRACES_EXPORTER: "OTLP", OTEL_EXPORTER_OTLP_PROTOCOL: "HTTP/JSON", OTEL_PROPAGATORS: "b3" };
  const { a, exported } = await tracedService(env);
  await a.plan("s", { servers: [] });
  const { spans, log } = await exported();
  expect(spans.map(({ name }) => name)).toContain("redis readSession");
  expect(log).toMatch(/OTEL_PROPAGATORS.*not supported/);
});

test("where the SDK makes no spans, no server is sent a traceparent of zeros", async () => {
  const [{ a }, server] = [await tracedService({ OTEL_TRACES_EXPORTER: "unheard-of" }), await mcpServer()];
  await a.one("s", { url: server.url });
  expect(server.requests[0].headers).not.toHaveProperty("traceparent");
});

test.each([
  { OTEL_SDK_DISABLED: "true" },
  { OTEL_TRACES_EXPORTER: "none" },
  { OTEL_TRACES_EXPORTER: "None" },
  { OTEL_TRACES_SAMPLER: "always_off" },
  { OTEL_TRACES_SAMPLER: "ALWAYS_OFF" },
])("with %j nothing is exported, and servers still get the trace", async (env) => {
  const [{ a, exported }, server] = [await tracedService(env), await mcpServer()];
  await a.call(
    "POST",
    "/v1/sessions/s/plan",
    { servers: [{ name: "crm", url: server.url }] },
    { headers: { traceparent } },
  );
  expect([(await exported()).spans, server.requests[0].headers.traceparent]).toEqual([
    [],
    expect.stringContaining(TRACE),
  ]);
});

test("a collector that hangs holds up neither a plan nor the exit", async () => {
  const { a, exported } = await tracedService({
    OTEL_EXPORTER_OTLP_ENDPOINT: await serveHttp(() => {}),
    OTEL_EXPORTER_OTLP_TIMEOUT: "600000",
  });
  expect((await a.one("s", { url: (await mcpServer()).url })).status).toBe("listed");
  expect((await exported()).log).toContain('"stopped"');
});

test("the plan's line has each listed server's time, and a trace changes neither a server's key nor its own header", async () => {
  const [{ a, logs }, server] = [await world(), await mcpServer({ delayMs: 50 })];
  const own = `00-${"1".repeat(32)}-${SPAN}-01`;
  const servers = [
    { name: "crm", url: server.url },
    { name: "own", url: `${server.url}?own`, headers: { TraceParent: own } },
  ];
  for (const header of [traceparent, "junk"])
    await a.call("POST", "/v1/sessions/s/plan", { scope: U1, servers }, { headers: { traceparent: header } });
  const [cold, warm] = logs.filter(({ msg }) => msg === "plan");
  expect([cold.traceparent, warm.traceparent, warm.servers[0]]).toEqual([
    traceparent,
    undefined,
    { name: "crm", status: "reused", source: "session" },
  ]);
  for (const { ms } of cold.servers) expect(ms >= 50 && ms <= cold.ms + 1).toBe(true);
  expect(new Set(server.requests.map(({ url, headers }) => `${url} ${headers.traceparent}`))).toEqual(
    new Set([`/mcp ${traceparent}`, `/mcp?own ${own}`]),
  );
});

test("all of a turn's calls have one trace and one request id, from the commands and from a program", async () => {
  const [{ a, logs }, server] = [await world(), await mcpServer()];
  const crm = { url: server.url, toolStore: { listBy: "runner" } };
  const calls = () => logs.splice(0).map((line) => [line.msg, line.traceparent, line.requestId]);
  const expected = (id) => ["plan", "upload", "report"].map((call) => [call, traceparent, id]);

  const { flags, env } = runner(a.url);
  await cli(["plan", ...flags({ crm }), "--request-id", "turn-7"], { ...env, TRACEPARENT: traceparent });
  expect(calls()).toEqual(expected("turn-7"));

  const options = {
    store: new ToolStoreClient({ url: a.url }),
    scope: U1,
    config: { mcpServers: { crm } },
    cacheDir: tempDir(),
  };
  await (await openTools({ ...options, sessionId: "t", traceparent })).close();
  const made = calls();
  expect(made).toEqual(expected(made[0][2]));
  expect(new Set(server.requests.map(({ headers }) => headers.traceparent))).toEqual(new Set([traceparent]));

  expect(await cli(["plan", ...flags({ crm }), "--request-id", "a b"], env)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--request-id must be"),
  });
  await expect(openTools({ ...options, sessionId: "t", requestId: "a b" })).rejects.toThrow("A request id must be");
});

test("the bundled SDK has the other exporters too, and finds out the host", async () => {
  const posted = [];
  const zipkin = await serveHttp(async (request, response) => response.end(void posted.push(await textOf(request))));
  const service = await serviceProcess({
    OTEL_TRACES_EXPORTER: "zipkin,console",
    OTEL_EXPORTER_ZIPKIN_ENDPOINT: zipkin,
    TOOL_STORE_DRAIN_MS: "0",
  });
  await api(service.url).plan("s", { servers: [] });
  await service.kill("SIGTERM");
  for (const text of [posted.join(), (await service.done).stdout])
    expect(text).toMatch(/^(?=.*sessionId\/plan)(?=.*host\.name)/s);
});
