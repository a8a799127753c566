import { existsSync, realpathSync, rmSync } from "node:fs";
import { createRequire, syncBuiltinESMExports } from "node:module";
import paths, { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import type { RawListing } from "../../../core/api/requests.ts";
import { type Hints, hintsOf } from "../../../core/listing/freshness.ts";
import { sha256 } from "../../../core/text/hash.ts";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import type { Dialect } from "../../config/dialect.ts";
import type { ConfiguredServer, Remote } from "../../config/read-server.ts";
import { writePrivate } from "../../files/private-files.ts";
import { readJson } from "../find/find-adapter.ts";
import type { Seed } from "../protocol.ts";

// All that leans on pi-mcp-adapter's insides rather than on its documented settings. Read from 2.36, and tested on
// 2.36; 2.32.1 and 2.11.0 are tested as too old.

/** The first that reads our configuration alone, and so the first under which a tool policy holds. */
export const LEAST_ADAPTER = "2.33";
const CACHE_FILE = "mcp-cache.json";
/** Otherwise the adapter would merge a project's files over the turn's, and its policy with them. */
export const EXCLUSIVE_MODE = { PI_MCP_CONFIG_MODE: "exclusive" };
export const STATUS_EVENT = "pi-mcp-adapter/status/v1";
export const APPROVAL_EVENT = "pi-mcp-adapter:tool-approval-request";
/** What its cache keeps of a tool, as the server sent it. */
export const KEPT_FIELDS = ["name", "description", "inputSchema", "outputSchema"];
const ENDINGS = { connected: "connected", "needs-auth": "auth_required", failed: "unreachable" } as const;
export const ADAPTER_DIALECT: Dialect = {
  dollar: "braces",
  args: { variables: true, home: false },
  unset: "empty",
  inheritsEnv: "unless_declined",
};

/** Sent before every call. The first listener to claim it decides. */
export interface ApprovalRequest {
  serverName: string;
  originalToolName: string;
  args: unknown;
  origin: string;
  claim(decide: () => string | Promise<string>): boolean;
}

/** The MCP SDK's `Client`, as far as the guard needs it. */
export interface SdkClient {
  _clientInfo?: { name?: string };
  connect(transport: SdkTransport, ...more: unknown[]): Promise<unknown>;
  getInstructions(): string | undefined;
}

export interface SdkTransport {
  _url?: URL;
  send(message: object, options?: object): Promise<void>;
  onmessage?(message: object, extra?: unknown): void;
}

/** Imports a file with Pi's own loader, which compiles TypeScript. */
export type Load = (file: string) => Promise<Record<string, (...args: unknown[]) => unknown>>;

/** The installed adapter's own functions. Its hash recipe changes between versions, so it is never copied here. */
export interface MetadataCache {
  computeServerHash(definition: JsonObject, env: NodeJS.ProcessEnv): string;
  serializeTools(tools: unknown[]): JsonObject[];
  serializeResources(resources: unknown[]): JsonObject[];
  serializePrompts(prompts: unknown[]): JsonObject[];
}

/** Returns undefined for a version that does not export them. */
export async function loadMetadataCache(adapterDir: string): Promise<MetadataCache | undefined> {
  const { exports } = readJson(join(adapterDir, "package.json")) ?? {};
  const target = isObject(exports) ? exports["./metadata-cache"] : undefined;
  const path = isObject(target) ? (target.import ?? target.default) : target;
  return import(pathToFileURL(join(adapterDir, String(path))).href).catch(() => undefined);
}

/**
 * The adapter has one cache in the agent directory, for all its processes, and no setting to move it. So in this process
 * the path that it builds leads to the turn's own file. Pi and the adapter find all their other files where they are.
 */
export function moveCache(agentDir: string, file: string): void {
  const [theirs, plain] = [resolve(agentDir, CACHE_FILE), Reflect.get(paths.join, "plain") ?? paths.join];
  const moved = (...parts: string[]): string =>
    parts.at(-1) === CACHE_FILE && resolve(...parts) === theirs ? file : plain(...parts);
  paths.join = Object.assign(moved, { plain });
  syncBuiltinESMExports();
}

/** Calls `onConnect` in place of `connect`, on every client that the adapter makes in this process. */
export async function interceptClients(
  adapterDir: string,
  onConnect: (
    server: string,
    client: SdkClient,
    transport: SdkTransport,
    connect: () => Promise<unknown>,
  ) => Promise<unknown>,
): Promise<void> {
  const main = createRequire(join(realpathSync(adapterDir), "index.ts")).resolve("@modelcontextprotocol/client");
  const prototype: SdkClient = (await import(pathToFileURL(main.replace(/\.cjs$/, ".mjs")).href)).Client.prototype;
  const plain: SdkClient["connect"] = Reflect.get(prototype.connect, "plain") ?? prototype.connect;
  function connect(this: SdkClient, transport: SdkTransport, ...more: unknown[]): Promise<unknown> {
    const [, server] = /^pi-mcp-(.+)$/s.exec(this._clientInfo?.name ?? "") ?? [];
    const open = (): Promise<unknown> => plain.call(this, transport, ...more);
    return server === undefined ? open() : onConnect(server, this, transport, open);
  }
  prototype.connect = Object.assign(connect, { plain });
}

/** Writes the two files that the adapter reads as it loads. */
export function writeAdapterFiles({ adapter, rest, servers, isPlanned }: Seed): void {
  if (!adapter) return;
  // A server that is off stays in the file as disabled, or `imports` could bring it back. An older adapter does not know
  // that field, and so it is given no way to the server.
  const mcpServers = Object.fromEntries(
    servers.map(({ name, config, status, socket }) => [
      name,
      status === "switched_off" ? { disabled: true } : overSocket(config, socket),
    ]),
  );
  writePrivate(adapter.configFile, JSON.stringify({ ...rest, mcpServers }, null, 2));
  const entries = servers.flatMap(({ name, cacheEntry }) => (cacheEntry ? [[name, cacheEntry]] : []));
  // With no cache at all the adapter connects to every server, which is right only where nothing is known of any.
  if (!isPlanned && entries.length === 0) rmSync(adapter.cacheFile, { force: true });
  else writePrivate(adapter.cacheFile, JSON.stringify({ version: 1, servers: Object.fromEntries(entries) }));
}

export function overSocket(entry: JsonObject, socket: string | undefined): JsonObject {
  return socket ? { ...entry, command: undefined, args: undefined, env: undefined, cwd: undefined, socket } : entry;
}

/** A listing from which the adapter makes this same cache entry again. It has only the fields that the adapter keeps. */
export function listingIn(entry: JsonObject): { listing: RawListing; hints: Hints } {
  const tools = objectsIn(entry.tools).map(({ uiResourceUri, uiVisibility, uiStreamMode, ...tool }) => {
    const ui = { resourceUri: uiResourceUri, visibility: uiVisibility, "pi-mcp-adapter.streamMode": uiStreamMode };
    return Object.values(ui).some((value) => value !== undefined) ? { ...tool, _meta: { ui } } : tool;
  });
  const [resources, prompts] = [objectsIn(entry.resources), objectsIn(entry.prompts)];
  const capabilities = {
    tools: {},
    ...(resources.length > 0 && { resources: {} }),
    ...(prompts.length > 0 && { prompts: {} }),
  };
  const instructions = typeof entry.instructions === "string" ? entry.instructions : undefined;
  const warnings = entry.prompts === undefined ? [{ code: "prompts_failed" }] : [];
  return {
    listing: { tools, resources, prompts, capabilities, instructions, warnings },
    hints: hintsOf({ items: tools, pages: [entry] }, []),
  };
}

/** The adapter's `/mcp`, which Pi may have renamed. It is known by the `/mcp-auth` of the same extension. */
export function commandAmong<Command extends { name: string; sourceInfo: { path: string } }>(
  commands: Command[],
): Command | undefined {
  const home = commands.find(({ name }) => name === "mcp-auth")?.sourceInfo.path;
  return commands.find(({ name, sourceInfo }) => sourceInfo.path === home && (name === "mcp" || name === "pi-mcp"));
}

/** The servers of a status event, each with how its attempt to connect has ended, if it has. */
export function endingsIn(event: unknown): { name: string; ending?: (typeof ENDINGS)[keyof typeof ENDINGS] }[] {
  return objectsIn(isObject(event) && event.servers).map(({ name, status }) => ({
    name: String(name),
    ending: Object.entries(ENDINGS).find(([known]) => known === status)?.[1],
  }));
}

/** The calls that a tool result tells of. A script's result has several, and the gateway's other modes call nothing. */
export function callsIn(details: unknown): { server: string; error: unknown }[] {
  const all = isObject(details) && Array.isArray(details.calls) ? details.calls : [details];
  return objectsIn(all).flatMap(({ server, error, mode = "call" }) =>
    typeof server === "string" && mode === "call" ? { server, error } : [],
  );
}

/**
 * The adapter has no escape for its placeholders. It fills in `{env:X}` last, so one for an unset variable keeps plain
 * text from being taken for any.
 */
export function spelledForAdapter(template: string): string {
  const escaped = (text: string): string =>
    text.replace(/\$(?=\{\w+\}|env:\w)|\{(?=env:\w+\})/g, "$&{env:TOOL_STORE_NONE}");
  return template.replace(/\$\{\w+\}|(?:\$\$|[^$])+/g, (part) =>
    part.startsWith("${") ? part : escaped(part.replaceAll("$$", () => "$")),
  );
}

export function connectsAtStart({ lifecycle }: JsonObject): boolean {
  return lifecycle === "eager" || lifecycle === "keep-alive";
}

/** What the adapter declares to its servers. */
export function capabilitiesOf(settings: JsonObject, piMode: "print" | "rpc" | "tui"): JsonObject {
  const hasUi = piMode !== "print";
  const samples = settings.sampling !== false && (hasUi || settings.samplingAutoApprove === true);
  const elicits = settings.elicitation !== false && hasUi;
  return {
    extensions: { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } },
    ...(samples && { sampling: {} }),
    ...(elicits && { elicitation: { form: {}, ...(piMode === "tui" && { url: {} }) } }),
  };
}

/** Whether the adapter would send a sign-in to a server with this entry, if it had one. */
export function maySignIn({ url, headers, auth, oauth }: JsonObject): boolean {
  return url !== undefined && Object.keys(headers ?? {}).length === 0 && auth === undefined && oauth !== false;
}

/** The adapter's own answer, from whichever store it uses. Without an answer we have to assume that it has one. */
export async function hasSignIn(
  load: Load,
  adapterDir: string,
  settings: JsonObject,
  name: string,
  url: string,
): Promise<boolean> {
  try {
    const { getAuthStorageOptions, inspectAuthForUrl } = await load(join(adapterDir, "mcp-auth.ts"));
    const store = getAuthStorageOptions?.(settings.oauthDir, process.cwd(), settings.oauthCredentialStore);
    const { status, entry } = Object(inspectAuthForUrl?.(name, url, store));
    return status === "present" ? entry.tokens !== undefined : status !== "absent" && status !== "unavailable";
  } catch {
    return true;
  }
}

/** Two kinds of file show a sign-in to the runner too, which then spares the server a stranger's listing. */
export function hasSavedSignIn(
  { name, rest }: ConfiguredServer,
  { headers }: Remote,
  agentDir: string,
  env: NodeJS.ProcessEnv,
): boolean {
  const account = `sha256-${sha256(name)}`;
  const files = [
    join(env.MCP_OAUTH_DIR?.trim() || join(agentDir, "mcp-oauth"), account, "tokens.json"),
    join(agentDir, "mcp-oauth-encrypted", account),
  ];
  return maySignIn({ ...rest, url: "", headers }) && files.some(existsSync);
}

function objectsIn(list: unknown): JsonObject[] {
  return Array.isArray(list) ? list.filter(isObject) : [];
}
