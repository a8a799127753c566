import { describe, expect, test } from "vitest";
import { U1, U2 } from "../support/api.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { STORES, twoReplicas, WITH_KEYS, world } from "../support/world.ts";

async function setUp(store, more) {
  const [{ a, b, logs }, server] = [await twoReplicas(store, WITH_KEYS), await mcpServer()];
  const crm = { name: "crm", url: server.url, ...more };
  const { digest } = await a.one("s", crm);
  const report = (seen, replica = b) =>
    replica.report("s", { servers: [crm], observations: [{ name: "crm", digest, ...seen }] });
  return { a, b, logs, crm, server, report };
}

describe.each(STORES)("on %s", (store) => {
  test.each([
    ["changed", "invalidated"],
    ["notified", "invalidated"],
    ["unknown_tool", "invalidated"],
    ["refused", "refused"],
  ])("after the sign %s, the session and its scope list again", async (sign, reason) => {
    const { a, b, crm, server, report } = await setUp(store, { share: "scope" });
    server.tools = ["new"];
    await report({ sign });
    expect((await a.one("other", crm)).tools).toEqual(["new"]);
    server.tools = ["newer"];
    await a.one("other", { ...crm, refresh: true });
    expect((await a.one("s", crm)).tools).toEqual(["newer"]);
    expect((await a.inspect("s")).drops).toMatchObject([{ reason }]);
    expect(await b.metric(`reported_signs_total{sign="${sign}"}`)).toBe(1);
  });

  test("a listing that has replaced the wrong one stays", async () => {
    const { a, crm, server, report } = await setUp(store);
    server.tools = ["new"];
    await a.one("s", { ...crm, refresh: true });
    await report({ sign: "changed" });
    expect((await a.one("s", crm)).status).toBe("reused");
  });

  test("a token's report touches neither another session nor the next speaker", async () => {
    const { a, crm, report } = await setUp(store, { optimistic: true });
    await a.one("s", crm, { scope: U2 });
    await report({ sign: "changed" }, a.as(await a.token("s", U1)));
    expect([(await a.one("s", crm, { scope: U2 })).source, (await a.one("other", crm)).source]).toEqual([
      "session",
      "scope",
    ]);
    expect((await a.one("s", { ...crm, share: "never" })).status).toBe("listed");
  });

  test("a failure is kept with a current ticket, unless a later listing has worked", async () => {
    const { a } = await world(store);
    const servers = [{ name: "files", url: "stdio:x" }];
    const { ticket } = await a.plan("s", { servers });
    const failuresAfter = async (more) => {
      await a.report("s", { servers, observations: [{ name: "files", error: "unreachable" }], ...more });
      return (await a.inspect("s")).failures.map(({ code }) => code);
    };
    expect([await failuresAfter(), await failuresAfter({ ticket })]).toEqual([[], ["unreachable"]]);
    await a.upload("s", { servers, ticket, listings: [{ name: "files", listing: { tools: [] } }] });
    expect(await failuresAfter({ ticket })).toEqual([]);
  });
});

test.each([
  ["observations[0].name", [{ name: "other" }]],
  ["observations[0].sign", [{ name: "crm", sign: "odd" }]],
  ["observations", Array.from({ length: 129 }, (_, i) => ({ name: `s${i}` }))],
])("a report with a bad %s is refused by name", async (path, observations) => {
  const { a, crm } = await setUp("memory");
  await expect(a.report("s", { servers: [crm], observations })).rejects.toMatchObject({ status: 400, path });
});
