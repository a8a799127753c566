import type { JsonObject } from "../../../core/text/json.ts";
import { faultOf, holdsPrompt, renewingSessions, STARTUP_WAIT_MS } from "../builtin/internals.ts";
import { filledIn, needsGuard, type Seed, type SeededServer, type TurnLink } from "../protocol.ts";
import { BuiltinGuard } from "./guard-builtin.ts";
import type { CreateTransport, ExtensionApi, Pi, Transport } from "./pi-types.ts";
import { saveEdits } from "./save-edits.ts";
import { SeededTransport } from "./seeded-transport.ts";
import { SocketTransport } from "./socket-transport.ts";
import { afterFirstPrompt, SuppliedListings } from "./turn-events.ts";
import { watchConnection } from "./watch-connection.ts";

const SOURCE = "mcp-tool-store";

/** Puts the policy on a real connection. A seed has had it applied. */
type Screen = (server: string, url: unknown, transport: Transport) => Transport;

/** The two steps of a session's end, for a caller whose Pi does not announce that. */
export type Running = Record<"linger" | "disconnect", () => Promise<void>>;

/** Runs Pi's built-in MCP on the turn's servers, with those that have a listing answered from it. */
export async function runBuiltinMcp(
  api: ExtensionApi,
  pi: Pi,
  link: TurnLink,
  createDefault: CreateTransport,
  more: object = {},
): Promise<Running> {
  // Pi holds the prompt for all such servers or for none, so it must be known by now which of them hang.
  await link.until(({ isPlanned, servers }) => isPlanned || !servers.some(({ config }) => holdsPrompt(config)));
  const { servers: all, rest, holdUntil = Number.POSITIVE_INFINITY } = link.seed;
  const servers = validated(
    api,
    link,
    all.filter(({ status }) => status !== "switched_off"),
  );
  const late = servers.filter((server) => server.hung && server.status !== "seeded" && holdsPrompt(server.config));
  const prompted = afterFirstPrompt(api);
  const guard = needsGuard(link.seed) ? new BuiltinGuard(api, link) : undefined;
  const screen: Screen = (name, url, transport) => guard?.screen(name, url, transport) ?? transport;
  const supplied = new SuppliedListings(api, link);
  const opened: Transport[] = [];
  const open: CreateTransport = (...given) => {
    const transport = renewingSessions(createDefault(...given));
    opened.push(transport);
    return transport;
  };
  const create = transportFactory(open, screen, link, supplied, prompted);

  await pi.createMcpExtension?.({
    loadConfig() {
      if (guard) guard.taken.servers = true;
      return {
        servers: servers
          .filter((server) => !late.includes(server))
          .map(({ name, config, savedIn = SOURCE }) => ({ name, config: expanded(config, link.env), source: savedIn })),
        autoEnableCodemode: rest.autoEnableCodemode !== false,
        errors: [],
      };
    },
    createTransport(...given) {
      if (guard) guard.taken.transports = true;
      return create(...given);
    },
    ...more,
    // A change that is made in `/mcp`, to a server that none of Pi's files has, holds for this turn.
    updateConfig: ({ name, source }, fields) =>
      source === SOURCE || saveEdits(source, { mcpServers: { [name]: fields } }),
    startupWaitMs: Math.max(0, Math.min(STARTUP_WAIT_MS, holdUntil - Date.now())),
  })(guard?.api ?? api);
  link.note({ type: "watching" });

  // A server that is added after the first prompt connects beside the turn.
  void prompted
    .then(() => {
      for (const { name, config } of late) api.registerMcpServer(name, expanded(config, link.env));
    })
    .catch(() => {});
  // Pi leaves the connection of an expired session open, and its stream would keep Pi from ending.
  const disconnect = async (): Promise<void> => void (await Promise.allSettled(opened.map((each) => each.close())));
  api.on("session_shutdown", disconnect);
  return { linger: () => supplied.linger(), disconnect };
}

function transportFactory(
  createDefault: CreateTransport,
  screen: Screen,
  link: TurnLink,
  supplied: SuppliedListings,
  prompted: Promise<void>,
): CreateTransport {
  const used = new Set<string>();
  return (entry, cwd, authProvider) => {
    const ours = ({ servers }: Seed): SeededServer | undefined => servers.find(({ name }) => name === entry.name);
    const first = ours(link.seed);
    // Another extension has registered it.
    if (!first || first.status === "switched_off")
      return screen(entry.name, entry.config.url, createDefault(entry, cwd, authProvider));
    const latest = (): SeededServer => ours(link.seed) ?? first;
    const open = (): ReturnType<CreateTransport> => {
      if (latest().status === "switched_off") throw new Error("The server is switched off for this turn.");
      supplied.begin(latest(), latest().status !== "seeded" && holdsPrompt(first.config));
      const { socket } = latest();
      const real = socket ? new SocketTransport(socket) : createDefault(entry, cwd, authProvider);
      return screen(entry.name, entry.config.url, watchConnection(real, latest, link, supplied));
    };
    // A seed serves once. When Pi connects again it has a reason to ask the server.
    if (used.has(entry.name) || first.status === "left_to_pi") return open();
    used.add(entry.name);
    const isHttp = "url" in entry.config;
    return new SeededTransport({
      isHttp,
      open,
      seed: (signal) => link.until((seed) => ours(seed)?.status !== "pending", signal).then(() => latest().listing),
      racesSeed: () => isHttp && link.seed.isPlanned && latest().status === "pending",
      isFresh: () => latest().isFresh && !latest().pins,
      preconnects: () => prompted.then(() => latest().preconnect),
    });
  };
}

/** The servers that Pi's own validation accepts. It is not exported, but it runs when a server is registered. */
function validated(api: ExtensionApi, link: TurnLink, servers: SeededServer[]): SeededServer[] {
  const registered: string[] = [];
  const accepted = servers.filter(({ name, config }) => {
    try {
      // Pi checks this only among servers that it has taken up, which it does later.
      const twin = registered.find((other) => other.replaceAll("-", "_") === name.replaceAll("-", "_"));
      if (twin) throw new Error(`its name conflicts with "${twin}"`);
      api.registerMcpServer(name, expanded(config, link.env));
      registered.push(name);
      return true;
    } catch (error) {
      const fault = faultOf(error as Error);
      if (fault !== undefined) link.note({ type: "invalid", server: name, message: `Pi refuses it: ${fault}` });
      return fault === undefined;
    }
  });
  for (const name of registered) api.unregisterMcpServer(name);
  return accepted;
}

/** Pi fills in variables in `headers` and `env` only. */
export function expanded(config: JsonObject, env: NodeJS.ProcessEnv): JsonObject {
  const fill = (value: unknown): unknown => (Array.isArray(value) ? value.map(fill) : filledIn(String(value), env));
  const filled = ["url", "args", "cwd"].filter((field) => config[field]).map((field) => [field, fill(config[field])]);
  return { ...config, ...Object.fromEntries(filled) };
}
