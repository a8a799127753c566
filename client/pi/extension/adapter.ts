import { subscribe } from "node:diagnostics_channel";
import { homedir } from "node:os";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { settleWithin } from "../../../core/time/settle-within.ts";
import { isAtLeast, valuesOf } from "../../command-line.ts";
import { isUnknownTool } from "../../turn/drift.ts";
import {
  callsIn,
  commandAmong,
  connectsAtStart,
  endingsIn,
  hasSignIn,
  type Load,
  maySignIn,
  moveCache,
  STATUS_EVENT,
  writeAdapterFiles,
} from "../adapter/internals.ts";
import { LEAST_PI } from "../builtin/internals.ts";
import { adapterAmong, findAdapter } from "../find/find-adapter.ts";
import { filledIn, needsGuard, type Seed, type SeededServer, type TurnLink } from "../protocol.ts";
import type { FileLink } from "./file-link.ts";
import { guardAdapter } from "./guard-adapter.ts";
import type { ExtensionApi, Pi } from "./pi-types.ts";
import { keepAdapterEdits } from "./save-edits.ts";
import { afterFirstPrompt, SuppliedListings } from "./turn-events.ts";

/** The longest that the adapter can need to take up a command, once it has loaded its runtime. */
const COMMAND_MS = 1_000;

/**
 * Runs before pi-mcp-adapter loads: gives it the plan, has it connect to what the plan lacks, and holds the prompt for
 * that. Every server has a cache entry, if only an empty one, so that the adapter itself waits for none.
 */
export async function setUpAdapter(api: ExtensionApi, pi: Pi, link: FileLink, load: Load): Promise<void> {
  const { adapter: { folder: named = "", cacheFile = "", isTooOld } = {}, rest, servers } = link.seed;
  const agentDir = pi.getAgentDir();
  moveCache(agentDir, cacheFile);
  // A sandbox may have the adapter at another path than the runner has.
  const places = { agentDir, cwd: process.cwd(), home: homedir(), trustProject: undefined };
  const folder = adapterAmong([...valuesOf(process.argv, "-e", "--extension"), named]) ?? findAdapter(places) ?? named;
  const takesCommands = isAtLeast(pi.VERSION, LEAST_PI);
  const askForSignIn = async ({ name, config }: SeededServer): Promise<void> => {
    if (!maySignIn(config) || isTooOld) return;
    const url = filledIn(String(config.url), link.env);
    if (await hasSignIn(load, folder, Object(rest.settings), name, url)) link.setAside(name);
  };
  await Promise.all([needsGuard(link.seed) && guardAdapter(api, link, folder), ...servers.map(askForSignIn)]);
  if (!isTooOld) await link.until(isWorthStarting);

  const { seed } = link;
  // A Pi that takes no command from an extension leaves the adapter to connect by itself to what is not seeded.
  const forAdapter = (server: SeededServer): SeededServer =>
    takesCommands || server.status === "seeded" ? server : { ...server, cacheEntry: undefined };
  if (!link.isReloaded) writeAdapterFiles({ ...seed, servers: seed.servers.map(forAdapter) });
  const parser = async (): Promise<(text: string) => unknown> =>
    (await load(join(folder, "utils.ts"))).parseJsonWithComments ?? JSON.parse;
  keepAdapterEdits(api, seed, agentDir, parser);
  if (takesCommands && !isTooOld) connectUnseeded(api, link, seed);
}

export function connectUnseeded(api: ExtensionApi, link: TurnLink, seed: Seed): void {
  const { holdUntil = Date.now() + seed.deadlineMs } = seed;
  const connections = new Connections(api, link);
  const unseeded = seed.servers.filter(({ status }) => status === "pending" || status === "left_to_pi");

  // Not at `session_start`, where the adapter's own handler comes after ours and would throw the connections away.
  let awaited: Promise<unknown> | undefined;
  const connectAll = (): Promise<unknown> =>
    (awaited ??= Promise.all(unseeded.map((server) => (server.hung ? undefined : connections.open(server)))));
  api.on("resources_discover", () => void connectAll());
  api.on("input", async ({ text, source }) => {
    // Pi passes a command that it does not know on to the model.
    if (source === "extension" && connections.isOurs(text)) return { action: "handled" };
    await settleWithin(connectAll(), Math.max(0, holdUntil - Date.now()));
    return undefined;
  });

  void afterFirstPrompt(api).then(() => {
    const later = seed.servers.filter((server) => server.preconnect || unseeded.includes(server));
    for (const server of later) void connections.open(server);
  });
  api.on("tool_call", ({ toolName }) => connections.beforeCall(toolName));
  watchCalls(api, link, connections);
}

/** Waiting for the service gains nothing once Pi has to connect to one server anyway: it can do the rest beside it. */
function isWorthStarting({ isPlanned, servers }: Seed): boolean {
  const needsPi = ({ status, hung, slow }: SeededServer): boolean =>
    (status === "left_to_pi" && !hung) || (status === "pending" && slow);
  return isPlanned && (servers.some(needsPi) || !servers.some(({ status }) => status === "pending"));
}

/** Has the adapter connect, through its `reconnect` command, which is the only way in that it offers. */
class Connections {
  /** The servers that have connected or failed, for whatever reason. The command would cut the ones that are connected. */
  readonly #settled = new Set<string>();
  readonly #opening = new Map<string, { opened: Promise<void>; done(): void; begun: number }>();
  readonly #sent = new Set<string>();
  readonly #supplied: SuppliedListings;
  #runtimeIsUp = (): void => {};
  readonly #runtime = new Promise<void>((resolve) => {
    this.#runtimeIsUp = resolve;
  });
  #lastTakenUp: Promise<unknown> | undefined;

  constructor(
    private readonly api: ExtensionApi,
    private readonly link: TurnLink,
  ) {
    this.#supplied = new SuppliedListings(api, link);
    api.events.on(STATUS_EVENT, (status) => this.#onStatus(status));
  }

  /** Resolves when the server has connected, or has failed to. */
  async open({ name, config, cacheEntry, socket }: SeededServer): Promise<void> {
    const latest = ({ servers }: Seed): SeededServer | undefined => servers.find((each) => each.name === name);
    if ("command" in config && !socket) await this.link.until((seed) => latest(seed)?.status !== "pending");
    const server = latest(this.link.seed);
    const connectsItself = !cacheEntry || connectsAtStart(config);
    if (!server || server.status === "switched_off" || connectsItself || this.#settled.has(name)) return;
    await this.reconnect(name, () => this.#supplied.begin(server, server.status !== "seeded"));
  }

  async reconnect(name: string, onBegin?: () => void): Promise<void> {
    const command = commandAmong(this.api.getCommands());
    if (command && !/\s/.test(name) && !this.#opening.has(name)) {
      let done = (): void => {};
      const opened = new Promise<void>((resolve) => {
        done = resolve;
      });
      this.#settled.delete(name);
      this.#opening.set(name, { opened, done, begun: Date.now() });
      onBegin?.();
      const text = `/${command.name} reconnect ${name}`;
      this.#sent.add(text);
      this.api.sendUserMessage(text, { expandPromptTemplates: true });
      const takenUp = this.#runtime.then(() => settleWithin(opened, COMMAND_MS));
      this.#lastTakenUp = Promise.race([opened, takenUp, pause(10 * COMMAND_MS, undefined, { ref: false })]);
    }
    await this.#opening.get(name)?.opened;
  }

  isOurs(text: string): boolean {
    return this.#sent.has(text);
  }

  /**
   * The race: we send the command; the adapter, still loading, gets a tool call and connects for it; the command then
   * finds a connection, and replaces it under the call. So the adapter's tools wait until the command was taken up.
   */
  async beforeCall(toolName: string): Promise<undefined> {
    const home = this.api.getAllTools().find(({ name }) => name === toolName)?.sourceInfo.path;
    if (this.#opening.size > 0 && home === commandAmong(this.api.getCommands())?.sourceInfo.path) {
      const anyOpened = [...this.#opening.values()].map(({ opened }) => opened);
      await settleWithin(Promise.race([this.#lastTakenUp, ...anyOpened]), 10 * COMMAND_MS);
    }
    return undefined;
  }

  #onStatus(status: unknown): void {
    for (const { name, ending } of endingsIn(status)) {
      this.#runtimeIsUp();
      if (ending === undefined || this.#settled.has(name)) continue;
      const opening = this.#opening.get(name);
      const ms = Date.now() - (opening?.begun ?? Date.now());
      this.link.note(
        ending === "connected" ? { type: "listed", server: name, ms } : { type: "failed", server: name, code: ending },
      );
      this.#settled.add(name);
      this.#supplied.end(name);
      this.#opening.delete(name);
      opening?.done();
    }
  }
}

interface Exchange {
  request: { method: string; origin: string; path: string };
  response: { statusCode: number };
}

/** Notes for the runner which servers the adapter calls, and what a failed call says about the listing. */
function watchCalls(api: ExtensionApi, link: TurnLink, connections: Connections): void {
  const urls = new Map(
    link.seed.servers.map(({ name, config }) => [name, URL.parse(filledIn(String(config.url), link.env))?.href]),
  );
  // The adapter's result for a refused call does not have the status, so it is taken from Node's `fetch`.
  const lastStatus = new Map([...urls.values()].map((url) => [url, 0]));
  subscribe("undici:request:headers", (message) => {
    const { request, response } = message as Exchange;
    const url = `${request.origin}${request.path}`;
    if (request.method === "POST" && lastStatus.has(url)) lastStatus.set(url, response.statusCode);
  });

  api.on("tool_result", async ({ details, content }) => {
    for (const { server, error } of callsIn(details)) {
      link.note({ type: "called", server });
      if (!error) continue;
      const [status, text] = [lastStatus.get(urls.get(server)), content.map((part) => part.text ?? "").join(" ")];
      const isRefused = error === "auth_required" || status === 401 || status === 403;
      if (isRefused || isUnknownTool(text))
        link.note({ type: "checked", server, sign: isRefused ? "refused" : "unknown_tool" });
      // The adapter opens a new session only after a 404, and the SDK's examples answer with a 400.
      if (status === 400 && /session/i.test(text)) await settleWithin(connections.reconnect(server), 10 * COMMAND_MS);
    }
    return undefined;
  });
  link.note({ type: "watching" });
}
