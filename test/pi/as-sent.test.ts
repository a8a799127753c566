// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are an mcp.json's placeholders
import { describe, expect, test } from "vitest";
import { legacyServer } from "../support/mcp-servers.ts";
import { stdioServer } from "../support/runner.ts";
import { WAYS } from "./harness.ts";
import { setUp } from "./turns.ts";

describe.each(Object.keys(WAYS))("with %s", { timeout: 120_000 }, (way) => {
  test("a value that is written in the file reaches its server, and neither the shell nor another server", async () => {
    const [{ viaRun, nameOf }, crm, other] = [await setUp(way), await legacyServer(), stdioServer()];
    const ODD = "!a$b ${HOME} $env:HOME {env:HOME} $$";
    const own = stdioServer("plain", { API_TOKEN: "sk-own-0123456789", ODD });
    const servers = {
      crm: { url: crm.url, headers: { Authorization: "Bearer sk-crm-0123456789" } },
      own: { ...own.entry, literalEnv: true },
      other: other.entry,
    };
    const calls = [["bash", { command: "env" }], nameOf("crm", "alpha"), nameOf("own", "ls"), nameOf("other", "ls")];
    for (const _ of ["cold", "warm"]) {
      const [shell, ...results] = (await viaRun(servers, calls)).at(-1).results;
      expect(results.filter((result) => result.includes("was called"))).toHaveLength(3);
      expect([shell.includes("PI_CODING_AGENT_DIR"), /sk-(own|crm)/.test(shell)]).toEqual([true, false]);
    }
    expect(JSON.stringify(other.events("start"))).not.toMatch(/sk-(own|crm)/);
    expect(own.events("start").map(({ env }) => [env.API_TOKEN, env.ODD])).toEqual(
      Array(2).fill(["sk-own-0123456789", ODD]),
    );
    expect(new Set(crm.requests.map(({ headers }) => headers.authorization))).toEqual(
      new Set(["Bearer sk-crm-0123456789"]),
    );
  });

  test("a server that forgets the session with a 400 is connected to again at the next call", async () => {
    const [{ viaRun, nameOf, model }, crm] = [await setUp(way), await legacyServer()];
    const error = { code: -32000, message: "Bad Request: No valid session ID provided" };
    const body = JSON.stringify({ jsonrpc: "2.0", error, id: null });
    const forgotten = new Set();
    crm.refuse = ({ headers }) =>
      forgotten.has(headers["mcp-session-id"]) && {
        status: 400,
        headers: { "content-type": "application/json" },
        body,
      };
    model.onPrompt = () => {
      if (model.prompts.length === 2) for (const id of crm.sessions.keys()) forgotten.add(id);
    };
    const { results } = (await viaRun({ crm: { url: crm.url } }, Array(3).fill(nameOf("crm", "alpha")))).at(-1);
    expect(results.map((result) => result.includes("was called"))).toEqual([true, way === "builtin", true]);
  });
});
