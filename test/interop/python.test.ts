import { join } from "node:path";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { beforeAll, describe, expect, test } from "vitest";
import { atEnd } from "../support/cleanup.ts";
import { freePort, until } from "../support/net.ts";
import { launch } from "../support/processes.ts";
import { fromConda, ROOT } from "../support/programs.ts";
import { world } from "../support/world.ts";

// Before 1.9.4, one request that a stateless server does not know breaks it for every client.
describe.each([[["mcp=1.9.1", "pydantic=2.11", "python=3.12"]], [["mcp", "python=3.12"]]])(
  "the Python SDK, %j",
  (specs) => {
    beforeAll(() => void fromConda(...specs));

    test.each(["stateless", "stateful"])(
      "a %s server is listed, and still works for the official client",
      async (kind) => {
        const port = await freePort();
        const { output } = launch(join(fromConda(...specs), "python"), [
          join(ROOT, "test/fixtures/python-server.py"),
          String(port),
          kind,
        ]);
        await until(() => output.stderr.includes("Uvicorn running"));
        const [{ a }, url] = [await world(), `http://127.0.0.1:${port}/mcp`];
        for (const id of ["first", "second"]) expect((await a.one(id, { url })).tools).toEqual(["add"]);

        const client = new Client({ name: "test", version: "1" });
        atEnd(() => client.close());
        await client.connect(new StreamableHTTPClientTransport(new URL(url)));
        expect((await client.callTool({ name: "add", arguments: { a: 2, b: 3 } })).content).toMatchObject([
          { text: "5" },
        ]);
      },
    );
  },
);
