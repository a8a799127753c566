import { describe, expect, test } from "vitest";
import { U2 } from "../support/api.ts";
import { tool } from "../support/mcp-servers.ts";
import { STORES, twoReplicas, world } from "../support/world.ts";

const FILES = { name: "files", url: "stdio:abc", type: "stdio" };
const uploadOf = (ticket, tools, more = {}) => ({
  servers: [FILES],
  ticket,
  listings: [{ name: "files", listing: { tools: tools.map((name) => tool(name)) } }],
  ...more,
});

describe.each(STORES)("on %s", (store) => {
  test("an upload is checked, filtered, aged from its ticket, and then reused", async () => {
    const { a, b, setTime } = await twoReplicas(store);
    const server = { ...FILES, deniedTools: ["rm"] };
    const planned = Date.now() + 60_000;
    await setTime(planned);
    const { status, ticket } = await a.one("s", server);
    expect(status).toBe("relist");
    await setTime(planned + 5000);
    const listings = [{ name: "files", listing: { tools: [tool("ls"), tool("rm"), { name: "bad" }] }, ttlMs: 8000 }];
    const reply = await b.upload("s", { servers: [server, { name: "other", url: "stdio:x" }], ticket, listings });
    expect(reply.servers).toMatchObject([
      { status: "listed", reason: "first_seen", listedAt: planned, expiresAt: planned + 8000 },
    ]);
    expect(await a.one("s", server)).toMatchObject({
      status: "reused",
      tools: ["ls"],
      listing: {
        warnings: [
          { code: "invalid_tool", tool: "bad" },
          { code: "tool_denied", tool: "rm" },
        ],
      },
    });
  });

  test("an upload carries its plan's reason, and the changes", async () => {
    const { a } = await world(store);
    await a.upload("s", uploadOf((await a.one("s", FILES)).ticket, ["ls"]));
    const { ticket } = await a.one("s", { ...FILES, refresh: true });
    expect((await a.upload("s", uploadOf(ticket, ["cat"]))).servers).toMatchObject([
      { reason: "refresh_requested", changes: { added: ["cat"], removed: ["ls"] } },
    ]);
  });

  test.each([
    ["the scope changed", (a) => a.one("s", FILES, { scope: U2 })],
    ["the scope changed and changed back", (a) => a.one("s", FILES, { scope: U2 }).then(() => a.one("s", FILES))],
    ["the session was deleted", (a) => a.forget("s")],
    ["the server was invalidated", (a) => a.invalidate({ session: "s", server: "files" })],
    ["its URL was invalidated", (a) => a.invalidate({ url: FILES.url })],
  ])("a ticket is stale, and nothing is kept, after %s", async (_, happen) => {
    const { a, b } = await twoReplicas(store);
    const { ticket } = await a.one("s", FILES);
    await happen(b);
    await expect(a.upload("s", uploadOf(ticket, ["ls"]))).rejects.toMatchObject({ status: 409, code: "stale_ticket" });
    expect((await a.one("s", FILES)).status).toBe("relist");
    expect(await a.metric("store_bytes")).toBe(0);
  });

  test("a ticket is no good for another session or scope, or with its date moved", async () => {
    const { a } = await world(store);
    const { ticket } = await a.one("s", FILES);
    await a.one("other", FILES);
    const redated = `${Buffer.from(JSON.stringify({ issuedAt: 9e15, reasons: [] })).toString("base64url")}.${ticket.split(".")[1]}`;
    for (const [id, request] of [
      ["other", uploadOf(ticket, [])],
      ["s", uploadOf(ticket, [], { scope: U2 })],
      ["s", uploadOf(redated, [])],
    ]) {
      await expect(a.upload(id, request)).rejects.toMatchObject({ status: 409 });
    }
    await expect(a.upload("s", uploadOf("nonsense", []))).rejects.toMatchObject({ status: 400, path: "ticket" });
  });

  test("of two uploads the one begun later wins, and answers both", async () => {
    const { a } = await world(store);
    const [early, late] = [await a.one("s", FILES), await a.one("s", FILES)];
    const winner = await a.upload("s", uploadOf(late.ticket, ["new"]));
    expect((await a.upload("s", uploadOf(early.ticket, ["old"]))).listings).toEqual(winner.listings);
    expect((await a.one("s", FILES)).tools).toEqual(["new"]);
  });

  test("with no scope it is answered and not kept", async () => {
    const { a } = await world(store);
    const { ticket } = await a.one("s", FILES, { scope: null });
    expect((await a.upload("s", uploadOf(ticket, ["ls"], { scope: null }))).servers).toMatchObject([
      { status: "listed", reason: "no_scope" },
    ]);
    expect(await a.metric("store_bytes")).toBe(0);
  });
});
