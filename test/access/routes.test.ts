import { request } from "node:http";
import { expect, test } from "vitest";
import { createApp } from "../../service/http/app.ts";
import { U1 } from "../support/api.ts";
import { textOf } from "../support/net.ts";
import { WITH_KEYS, world } from "../support/world.ts";

const ROUTES = createApp({}).routes.filter(({ method }) => method !== "ALL");
const OPEN = ["/", "/dashboard", "/dashboard/", "/healthz", "/metrics", "/openapi.yaml", "/readyz"];

/** With the path as it is given, which `fetch` would normalise. */
function raw(url, method, path) {
  return new Promise((resolve, reject) => {
    const receive = async (response) => resolve({ status: response.statusCode, text: await textOf(response) });
    request(url, { method, path }, receive).on("error", reject).end();
  });
}

test("every route in the router's table needs a key, but for the open ones", async () => {
  const { a } = await world("memory", WITH_KEYS);
  const open = new Set();
  for (const { method, path } of [...ROUTES, { method: "GET", path: "/v1/added-later" }]) {
    for (const id of ["s", "a%0Ab", "%ff"]) {
      if ((await raw(a.url, method, path.replace(":sessionId", id))).status !== 401) open.add(path);
    }
  }
  expect([...open].sort()).toEqual(OPEN);
});

test("a session is named by the path that was routed", async () => {
  const { a } = await world("memory");
  for (const id of ["a", "b", "a/b", "%ff", "x\ny"]) await a.plan(id, { scope: U1, servers: [] });
  const idAt = async (path) => JSON.parse((await raw(a.url, "GET", `/v1/sessions/${path}`)).text).sessionId;
  expect(await Promise.all(["a/../b", "a%2Fb", "%25ff", "%25ff?x=%", "%ff", "x%0Ay"].map(idAt))).toEqual([
    "b",
    "a/b",
    "%ff",
    "%ff",
    undefined,
    "x\ny",
  ]);
});

test("a refused method is told the allowed ones, with the request's id", async () => {
  const { a } = await world("memory");
  const { headers } = await a.call("PUT", "/v1/sessions/s", {}, { headers: { "x-request-id": "r1" } });
  expect([headers.get("allow"), headers.get("x-request-id")]).toEqual(["GET, DELETE", "r1"]);
});
