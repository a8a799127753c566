// What a release stored must open, whole, in every later one. These dumps are never recorded again.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { KeptListings } from "../../client/turn/kept-listings.ts";
import { tempDir } from "../support/cleanup.ts";
import { ROOT } from "../support/programs.ts";
import { WITH_KEYS, world } from "../support/world.ts";

const FIXTURES = join(ROOT, "test/fixtures");

const FILES = readdirSync(FIXTURES).filter((name) => name.startsWith("dump-"));
const dumpIn = (file) => JSON.parse(readFileSync(join(FIXTURES, file), "utf8"));

// A test below is left out for a dump that is older than what it is about, and must not be left out for all.
test("each part of the format is in some dump", () => {
  const parts = FILES.flatMap((file) => Object.keys(dumpIn(file).expected));
  expect(parts).toEqual(expect.arrayContaining(["week", "optimistic", "sharing", "edited", "rotating", "voided"]));
});

describe.each(FILES)("%s", (file) => {
  const { stored, kept, expected } = dumpIn(file);

  /** It may dial nothing, so all that it serves is from the dump. */
  async function loaded() {
    const { a, redis, prefix } = await world("redis", { ...WITH_KEYS, TOOL_STORE_ALLOW_HOSTS: "nothing.invalid" });
    for (const [name, value] of Object.entries(stored)) {
      const key = `${prefix}:${name}`;
      if (typeof value === "string") await redis.set(key, value);
      else if (Array.isArray(value)) await redis.zadd(key, ...value.toReversed());
      else {
        const encoding = name.endsWith(":baselines") ? "latin1" : "utf8";
        for (const [field, text] of Object.entries(value)) await redis.hset(key, field, Buffer.from(text, encoding));
      }
    }
    return a;
  }

  test("a session keeps its listings, its history and its backoff, and the tenant its stats", async () => {
    const a = await loaded();
    expect((await a.call("GET", "/v1/stats")).body.minutes.at(-1)).toMatchObject(expected.minute);
    expect(await a.inspect("chat")).toMatchObject(expected.session);
    const { servers, listings } = await a.plan("chat", expected.request);
    expect(servers.map(({ status }) => status)).toEqual(["reused", "reused", "reused", "unavailable"]);
    expect(servers).toMatchObject(expected.plan.servers);
    expect(JSON.stringify(listings)).toBe(JSON.stringify(expected.plan.listings));
  });

  test.each(expected.week ? ["week"] : [])("the %s keeps its servers, and a session what it lacks", async () => {
    const a = await loaded();
    expect([await a.stats(168), await a.inspect("unfinished")]).toMatchObject([
      { ...expected.week, servers: expected.week.servers.map(({ advice: _, ...counts }) => counts) },
      expected.unfinished,
    ]);
  });

  test("a shared listing serves a new session", async () => {
    const { servers } = await (await loaded()).plan("new", expected.request);
    expect(servers[1]).toMatchObject({ status: "reused", source: "public" });
  });

  test.each(Object.entries(expected.optimistic ? { parked: "session", new: "scope" } : {}))(
    "an optimistic plan for the session %s gets its listings from the %s",
    async (id, source) => {
      const { servers } = await (await loaded()).plan(id, expected.optimistic);
      expect(servers).toMatchObject([
        { status: "reused", source },
        { status: "reused", source },
      ]);
    },
  );

  test.each(expected.sharing ? ["token"] : [])(
    "what a %s has shared serves its scope, with its templates",
    async () => {
      const a = await loaded();
      const { servers, listings } = await a.plan("new", expected.sharing);
      expect(servers.map(({ status, source }) => `${status} ${source}`)).toEqual(["reused scope", "reused scope"]);
      expect(listings[servers[1].digest].resourceTemplates).toHaveLength(1);
      expect((await a.inspect("warming")).pending).toMatchObject([{ name: "files" }]);
    },
  );

  test.each(expected.edited ? ["server"] : [])("a %s keeps its changes", async () => {
    const a = await loaded();
    expect((await a.server("edited")).changes).toMatchObject([{ added: ["export"], changed: [{ name: "search" }] }]);
    expect((await a.call("GET", "/v1/servers/edited")).body).toMatchObject(expected.edited.history);
    expect((await a.server("edited")).changes[0].places).toMatchObject([{ tool: "search", path: ["description"] }]);
    const { servers, ...session } = expected.edited.session;
    expect(await a.inspect("edited")).toMatchObject({
      ...session,
      servers: servers.map(({ uses: _, ...held }) => held),
    });
  });

  test.each(expected.rotating ? ["token"] : [])(
    "a %s that is new on every turn is known, and so is an echo",
    async () => {
      const { servers } = await (await loaded()).plan("rotating", expected.rotating);
      expect(servers.map(({ status, check, reason }) => [status, check ?? reason])).toEqual([
        ["reused", undefined],
        ["relist", "credential_echoed"],
      ]);
    },
  );

  test.each(Object.entries(expected.voided))("the invalidation %s still holds", async (id, request) => {
    expect((await (await loaded()).plan(id, request)).dropped).toEqual([{ name: "crm", reason: "invalidated" }]);
  });

  test("a runner's kept listings are read", () => {
    const cacheDir = tempDir();
    mkdirSync(join(cacheDir, "listings"));
    writeFileSync(join(cacheDir, "listings", kept.name), kept.text);
    expect(new KeptListings(cacheDir, "client", "chat").listings).toEqual(expected.plan.listings);
  });
});
