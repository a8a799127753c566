import { existsSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { sha256 } from "../../../core/text/hash.ts";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import type { Dialect } from "../../config/dialect.ts";
import type { Remote } from "../../config/read-server.ts";
import { readJson } from "../find/find-adapter.ts";

// All that leans on Pi's insides rather than on its documented API. Read from Pi 1.10, and tested on 1.10.

/** The first whose built-in MCP and commands are known to work with the extension. */
export const LEAST_PI = "1.10";
/** How long Pi alone holds the first prompt for servers with `direct` tools. */
export const STARTUP_WAIT_MS = 10_000;
/** Pi's waits before it tries an HTTP server again. */
export const RETRY_MS = [250, 1_000];
/** Pi retitles its process, which tells it from a daemon that it left behind. */
export const PI_COMMAND_LINE = /^pi(-rpc)?\0|\/pi\0|pi-coding-agent/;
export const BUILTIN_DIALECT: Dialect = {
  dollar: "shell",
  args: { variables: false, home: true },
  unset: "unusable",
  inheritsEnv: "always",
};

interface Runtime<CreateTransport> {
  createDefaultTransport: CreateTransport;
  McpOAuthCredentialStore: new (backend: object) => object;
}

/**
 * Pi's own way to a server, which it does not export. It must be the very copy that Pi runs: Pi tells an expired
 * session, a need to sign in and a 2026-only server by the class of the transport's error.
 */
export async function runtimeOf<CreateTransport>(packageDir: string): Promise<Runtime<CreateTransport>> {
  const bundle = join(realpathSync(packageDir), "dist", "bundle");
  const script = process.argv[1] ?? "";
  const chunks =
    existsSync(script) && realpathSync(script).startsWith(bundle) ? readdirSync(join(bundle, "chunks")) : [];
  const bundled = chunks
    .filter((name) => name.startsWith("runtime-"))
    .map((name) => join(bundle, "chunks", name))
    .find((file) => readFileSync(file, "utf8").includes("createDefaultTransport"));
  return import(pathToFileURL(bundled ?? join(packageDir, "dist", "extensions", "mcp", "runtime.js")).href);
}

/** Clones Pi's HTTP transport with another `fetch`, because Pi checks its class. */
export function withFetch<Transport extends object>(transport: Transport, fetch: typeof globalThis.fetch): Transport {
  return Reflect.construct(transport.constructor, [{ ...Reflect.get(transport, "options"), fetch }]);
}

/** For `McpOAuthCredentialStore`, in place of Pi's file. */
export function memoryBackend(): object {
  let text: string | undefined;
  return {
    withLock<T>(step: (current: string | undefined) => { result: T; next?: string }): T {
      const { result, next = text } = step(text);
      text = next;
      return result;
    },
  };
}

/** What Pi sets in its own environment as it starts, and so in that of its commands. */
export function setByPi(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const offline = /^(1|true|yes)$/i.test(env.PI_OFFLINE ?? "") && { PI_OFFLINE: "1", PI_SKIP_VERSION_CHECK: "1" };
  const { httpProxy } = (env.PI_CODING_AGENT_DIR && readJson(join(env.PI_CODING_AGENT_DIR, "settings.json"))) || {};
  const proxy = typeof httpProxy === "string" && httpProxy.trim();
  const proxies = proxy && { HTTP_PROXY: env.HTTP_PROXY ?? proxy, HTTPS_PROXY: env.HTTPS_PROXY ?? proxy };
  return { AI_AGENT: "pi", PI_CODING_AGENT: "true", ...offline, ...proxies };
}

/** Whether Pi holds its first prompt for a server with this entry. */
export function holdsPrompt({ exposure, toolExposure }: JsonObject): boolean {
  return [exposure, ...Object.values(isObject(toolExposure) ? toolExposure : {})].includes("direct");
}

/** Pi's name for a tool, and the one that it takes where that is too long or taken. */
export function namesInPi(server: string, tool: string): string[] {
  const name = `mcp__${server}__${tool}`.replace(/\W/g, "_");
  return [name, `${name.slice(0, 55)}_${sha256(`${server}\0${tool}`).slice(0, 8)}`];
}

/** A network error, which `fetch` throws as a `TypeError`, or a server that is busy or restarting. */
export function isTransient(error: unknown): boolean {
  const { status = 0 } = error as { status?: number };
  return error instanceof TypeError || status === 408 || status === 429 || (status >= 500 && status !== 501);
}

/** Whether an error of Pi's transport says that the server has refused the credential. */
export function isRefusal({ status, name = "" }: { status?: number; name?: string }): boolean {
  return status === 401 || status === 403 || name.includes("AuthorizationRequired");
}

/** Pi opens a new session only after a 404, and the SDK's examples answer one that they do not know with a 400. */
export function renewingSessions<Transport extends object>(transport: Transport): Transport {
  const { options } = transport as { options?: { url?: unknown; fetch?: typeof fetch } };
  if (!options?.url) return transport;
  const send = options.fetch ?? fetch;
  return withFetch(transport, async (url, init) => {
    const answer = await send(url, init);
    if (answer.status !== 400 || !new Headers(init?.headers).has("mcp-session-id")) return answer;
    const body = await answer.text();
    return new Response(body, { status: /session/i.test(body) ? 404 : 400, headers: answer.headers });
  });
}

/** Why `registerMcpServer` has refused an entry. A name that another extension has taken is no fault of the entry's. */
export function faultOf({ message }: Error): string | undefined {
  if (message.includes("already registered")) return undefined;
  return message.replace(/^Invalid MCP server registered by extension ".*?": /, "");
}

export function hasSavedSignIn(name: string, { url, headers }: Remote, agentDir: string): boolean {
  if (Object.keys(headers).some((header) => header.toLowerCase() === "authorization")) return false;
  const [saved, { href }] = [readJson(join(agentDir, "mcp-auth.json")) ?? {}, new URL(url.text)];
  return [`mcp__${name.replaceAll("-", "_")}|${href}`, href].some((key) => isObject(saved[key]) && saved[key].tokens);
}
