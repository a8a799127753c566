import { mkdirSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseKeys } from "../../service/http/auth/keys.ts";
import { openapi, U1, U2 } from "../support/api.ts";
import { tempDir } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { until } from "../support/net.ts";
import { KEYS, twoReplicas, WITH_KEYS, world } from "../support/world.ts";

const OLD_KEY = "acme-former-0123456789abcdef";
const FILES = { name: "files", url: "stdio:x" };

/** Each route, with the status for: an admin, a runner, the session's token, another session's, another scope's, another tenant. */
const ROUTES = [
  ["POST", "/v1/sessions/s/plan", () => ({ scope: U1, servers: [FILES] }), [200, 200, 200, 403, 403, 200]],
  ["POST", "/v1/sessions/s/plan", () => ({ servers: [] }), [200, 200, 403, 403, 403, 200]],
  [
    "POST",
    "/v1/sessions/s/listings",
    (ticket) => ({ scope: U1, servers: [FILES], ticket, listings: [] }),
    [200, 200, 200, 403, 403, 409],
  ],
  [
    "POST",
    "/v1/sessions/s/reports",
    () => ({ scope: U1, servers: [FILES], observations: [] }),
    [204, 204, 204, 403, 403, 204],
  ],
  ["GET", "/v1/sessions/s", () => undefined, [200, 403, 403, 403, 403, 404]],
  ["DELETE", "/v1/sessions/s", () => undefined, [204, 204, 204, 403, 403, 204]],
  ["POST", "/v1/invalidations", () => ({ session: "s", server: "files" }), [204, 204, 204, 403, 403, 204]],
  ["POST", "/v1/invalidations", () => ({ scope: U1 }), [204, 403, 403, 403, 403, 204]],
  ["POST", "/v1/invalidations", () => ({ url: FILES.url }), [204, 403, 403, 403, 403, 204]],
  ["POST", "/v1/invalidations", () => ({ all: true }), [204, 403, 403, 403, 403, 204]],
  ["POST", "/v1/tokens", () => ({ session: "s", scope: U1 }), [200, 403, 403, 403, 403, 200]],
  ["GET", "/v1/servers/unlisted", () => undefined, [404, 403, 403, 403, 403, 404]],
  ["GET", "/v1/stats", () => undefined, [200, 403, 403, 403, 403, 200]],
];
const OPEN = ["/", "/dashboard/", "/dashboard", "/metrics", "/healthz", "/readyz", "/openapi.yaml"];

test("the table below has every route", () => {
  const paths = [
    ...ROUTES.map(([, path]) =>
      path.replace("/s/", "/{sessionId}/").replace(/\/s$/, "/{sessionId}").replace("unlisted", "{name}"),
    ),
    ...OPEN,
  ];
  expect(new Set(paths)).toEqual(new Set(Object.keys(openapi.paths)));
});

test.each(ROUTES)("%s %s with each kind of caller", async (method, path, bodyOf, statuses) => {
  const { a, b, replica } = await twoReplicas("redis", WITH_KEYS);
  const earlier = (await replica({ TOOL_STORE_KEYS: `acme:admin:${OLD_KEY}` })).as(OLD_KEY);
  const statusWith = async (key) =>
    (await b.as(key).call(method, path, bodyOf((await a.one("s", FILES)).ticket))).status;

  const [own, expired] = [await a.token("s"), await a.token("s", U1, 1)];
  await until(() => Date.now() > Number(expired.split(".")[3]));
  const forged = own.replace(/\.\d+\./, ".9999999999999.");
  for (const key of [
    undefined,
    "wrong-0123456789abcdef",
    `${KEYS.admin}x`,
    OLD_KEY,
    await earlier.token("s"),
    expired,
    forged,
  ]) {
    expect(await statusWith(key), key).toBe(401);
  }
  const got = [];
  for (const key of [KEYS.admin, KEYS.runner, own, await a.token("other"), await a.token("s", U2), KEYS.other])
    got.push(await statusWith(key));
  expect(got).toEqual(statuses);
});

test.each(OPEN)("%s is open, and holds no tenant's data", async (path) => {
  const { a } = await world("redis", WITH_KEYS);
  await a.one(
    "session-canary",
    { name: "server-canary", url: "stdio:url-canary" },
    { scope: { speaker: "scope-canary" } },
  );
  const { status, text } = await a.as(undefined).call("GET", path);
  expect([status, /canary|acme/.test(text)]).toEqual([200, false]);
});

test("with no keys, only a loopback Host is answered", async () => {
  const { a } = await world("memory");
  const statusFor = (host) =>
    new Promise((resolve) =>
      get(`${a.url}/healthz`, { headers: { host } }, (response) => resolve(response.resume().statusCode)),
    );
  expect(
    await Promise.all(
      ["localhost:7420", "[::1]:7420", "127.0.0.1", "evil.example", "127.0.0.1.evil.example"].map(statusFor),
    ),
  ).toEqual([200, 200, 200, 403, 403]);
});

test("keys rotate as Kubernetes swaps a mounted secret, with no cold turn; a broken file keeps the last good ones", async () => {
  const mount = tempDir();
  let version = 0;
  const publish = (text) => {
    mkdirSync(join(mount, `..${++version}`));
    writeFileSync(join(mount, `..${version}`, "keys"), text);
    symlinkSync(`..${version}`, join(mount, "..new"));
    renameSync(join(mount, "..new"), join(mount, "..data"));
  };
  publish(`acme:admin:${OLD_KEY}\n`);
  symlinkSync("..data/keys", join(mount, "keys"));
  const [{ a, logs }, { url }] = [
    await twoReplicas("redis", { ...WITH_KEYS, TOOL_STORE_KEYS: "", TOOL_STORE_KEYS_FILE: join(mount, "keys") }),
    await mcpServer(),
  ];
  const works = async (key) =>
    (await a.as(key).call("POST", "/v1/sessions/t/plan", { scope: U1, servers: [] })).status === 200;
  await a.as(OLD_KEY).one("s", { url });
  const token = await a.as(OLD_KEY).token("t");

  publish(`acme:admin:${OLD_KEY}\nacme:admin:${KEYS.admin}\n`);
  await until(() => works(KEYS.admin));
  for (const broken of ["acme:admin:Canary", ""]) {
    logs.length = 0;
    publish(broken);
    // One line from each of the two replicas.
    await until(() => logs.filter(({ msg }) => msg.includes("broken")).length === 2);
    expect(JSON.stringify(logs)).not.toContain("Canary");
    expect([await works(token), await works(undefined), await a.metric("keys_file_broken")]).toEqual([true, false, 1]);
  }
  publish(`acme:admin:${KEYS.admin}\n`);
  await until(async () => !(await works(OLD_KEY)));
  expect([
    await works(token),
    (await a.as(KEYS.admin).one("s", { url })).status,
    await a.metric("keys_file_broken"),
  ]).toEqual([false, "reused", 0]);
});

test("a key file may have comments, blank lines, spaces and any line ending", () => {
  const keys = parseKeys(
    `# ops\r\n\r\n  acme : admin : ${KEYS.admin}  # since May\racme:runner:with:colon#0123456789\n`,
  );
  expect(keys.map(({ role, secret }) => [role, secret])).toEqual([
    ["admin", KEYS.admin],
    ["runner", "with:colon#0123456789"],
  ]);
});

test("a server's tools are shown to its own tenant alone", async () => {
  const [{ a, idle }, server] = [await world("redis", WITH_KEYS), await mcpServer()];
  await a.one("s", { name: "crm", url: server.url });
  await idle();
  const statusWith = async (key) => (await a.as(key).call("GET", "/v1/servers/crm")).status;
  expect([await statusWith(KEYS.admin), await statusWith(KEYS.other)]).toEqual([200, 404]);
});
