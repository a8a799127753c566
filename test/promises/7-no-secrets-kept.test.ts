import { describe, expect, test } from "vitest";
import { U1 } from "../support/api.ts";
import { tool } from "../support/mcp-servers.ts";
import { mockServer, rpcError } from "../support/mock-server.ts";
import { freePort, relay } from "../support/net.ts";
import { KEYS, STORES, twoReplicas, WITH_KEYS } from "../support/world.ts";

const CANARY = "Canary7f3a9c1e5b";
const BASIC = Buffer.from(`user:${CANARY}`).toString("base64");

const PLACES = {
  "a bearer token": (url) => ({ url, headers: { Authorization: `Bearer ${CANARY}` } }),
  "basic credentials": (url) => ({ url, headers: { Authorization: `Basic ${BASIC}` } }),
  "a cookie": (url) => ({ url, headers: { Cookie: `theme=dark; sid=${CANARY}` } }),
  "an API key": (url) => ({ url, headers: { "X-Api-Key": CANARY }, volatileHeaders: [] }),
  "a vendor's header": (url) => ({ url, headers: { "X-Acme-Token": CANARY } }),
  "a volatile header": (url) => ({ url, headers: { "X-Pass": CANARY }, volatileHeaders: ["x-pass"] }),
  "the path": (url) => ({ url: `${url}/${CANARY}` }),
  "the query": (url) => ({ url: `${url}?k=${CANARY}` }),
  userinfo: (url) => ({ url: url.replace("//", `//user:${CANARY}@`) }),
  "a connectUrl": (url) => ({ url: "https://crm.example/mcp", connectUrl: `${url}?token=${CANARY}` }),
};

const echo = (request) => `${request.url} ${JSON.stringify(request.headers)} ${CANARY}`;
const echoing = (said) => ({
  tools: [tool("a", { description: said, _meta: { [said]: [said] } }), { name: said }],
  resources: [{ uri: said }],
  instructions: said,
});
const BEHAVIOURS = [
  {
    initialize: (_, { request }) => ({
      protocolVersion: "2025-06-18",
      capabilities: { resources: {}, x: echo(request) },
      serverInfo: { name: CANARY },
      instructions: echo(request),
    }),
    "tools/list": (_, { request }) => echoing(echo(request)),
    "resources/list": (_, { request }) => echoing(echo(request)),
  },
  { initialize: () => ({ protocolVersion: CANARY }) },
  { "tools/list": (_, { request }) => rpcError(CANARY, echo(request)) },
  {
    "tools/list": (_, { request, response }) =>
      response.writeHead(500, CANARY, { "retry-after": CANARY }).end(echo(request)),
  },
  {
    "tools/list": (_, { request, response }) =>
      response.writeHead(401, { "www-authenticate": CANARY }).end(echo(request)),
  },
  {
    "tools/list": (_, { request, response }) =>
      response.writeHead(200, { "content-type": `text/${CANARY}` }).end(echo(request)),
  },
  { "tools/list": (_, { response }) => response.writeHead(307, { location: `http://127.0.0.1:9/${CANARY}` }).end() },
];

describe.each(STORES)("on %s", (store) => {
  test.each(Object.entries(PLACES))(
    "a secret in %s, echoed in listings and errors, is kept nowhere",
    async (_, serverAt) => {
      const wire = await relay(process.env.TEST_REDIS_URL);
      const { a, b, logs } = await twoReplicas(store, {
        ...WITH_KEYS,
        LOG_LEVEL: "trace",
        ...(store === "redis" && { REDIS_URL: wire.url }),
      });
      const urls = [
        ...(await Promise.all(BEHAVIOURS.map((handlers) => mockServer(handlers)))).map(({ url }) => url),
        `http://127.0.0.1:${await freePort()}`,
      ];
      const servers = urls.map((url, i) => ({ name: `s${i}`, ...serverAt(url) }));
      const token = await a.token("s");

      const cold = await a.plan("s", { servers });
      const plans = [
        cold,
        await a.upload("s", { servers, ticket: cold.ticket, listings: [{ name: "s2", listing: echoing(CANARY) }] }),
        await b.as(token).plan("s", { servers }),
      ];
      // The caller who sent the credential gets the listing as it came.
      for (const { listings } of plans) expect(JSON.stringify(listings)).toContain(CANARY);
      const seen = plans.map(({ listings: _listings, ...rest }) => rest);
      for (const wrong of [
        { url: CANARY },
        { type: CANARY },
        { headers: { a: `${CANARY}\n` } },
        { headers: { [`Authorization: ${CANARY}`]: "" } },
      ]) {
        seen.push(
          (await a.call("POST", "/v1/sessions/s/plan", { scope: U1, servers: [{ ...servers[0], ...wrong }] })).text,
        );
      }
      seen.push((await a.call("POST", "/v1/sessions/s/plan", undefined, { body: `{"a":${CANARY}}` })).text);
      seen.push((await a.as(CANARY).call("GET", "/v1/stats")).text, (await a.call("GET", `/${CANARY}`)).text);
      await a.invalidate({ url: servers[0].connectUrl ?? servers[0].url });
      seen.push(
        await a.inspect("s"),
        (await a.call("GET", "/metrics")).text,
        (await a.call("GET", "/v1/stats")).text,
        logs,
      );

      const everything = JSON.stringify(seen) + wire.takeSent();
      if (store === "redis") expect(everything).toContain("evalsha");
      for (const secret of [CANARY, BASIC, KEYS.admin, token]) expect(everything).not.toContain(secret);
    },
  );
});
