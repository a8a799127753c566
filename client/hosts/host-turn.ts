import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { AgentTurn, type ToolsReport } from "../agent/agent-turn.ts";
import { serve } from "../agent/serve-tools.ts";
import { type Dialect, PLAIN } from "../config/dialect.ts";
import { strictestOf } from "../config/plan-fields.ts";
import { hasPolicy } from "../config/read-config.ts";
import type { ToolStoreError } from "../errors.ts";
import { writePrivate } from "../files/private-files.ts";
import { type Opening, rootOf, type Surroundings, surroundingsOf } from "../turn/opening.ts";
import type { Agent } from "../turn/turn.ts";
import { type Entry, type Found, type Host, INTERACTIVE, type Launched, UnreadableError } from "./host.ts";
import { Relay } from "./relay.ts";

const FILLED_IN: Dialect = {
  dollar: "none",
  args: { variables: false, home: false },
  unset: "error",
  inheritsEnv: "if_asked",
};

/** A server that the host loads by itself, and why. */
export interface Left {
  name: string;
  reason: string;
}

/** The turn's servers, as a host would have them. */
export interface Hosted {
  surroundings: Surroundings;
  agent: Pick<Agent, "clientCapabilities" | "commandCapabilities" | "roots">;
  found: Found | undefined;
  left: Left[];
  /** Why the policy or the lock could not be held, if there is one and it could not. */
  refusal: string | undefined;
  /** A policy or a lock covers every server, so the host is to load no others. */
  loadsOnlyOurs: boolean;
}

/** A turn that a command has been set up for. */
export interface Served extends Launched {
  readonly report: ToolsReport[];
  readonly storeErrors: ToolStoreError[];
  /** Removed by `finish`. */
  folder: string;
  finish(): Promise<void>;
}

/** Without a `config` the servers are the host's own. We replace one only where we are sure that it would load it just so. */
export async function readHost(
  host: Host,
  args: string[],
  options: Partial<Surroundings["options"]>,
  whyAllLeft?: string,
): Promise<Hosted> {
  const { TOOL_STORE_API_KEY: _, ...env } = process.env;
  const found = await host.read(args, env, process.cwd()).catch((error: unknown) => {
    if (error instanceof UnreadableError) return error;
    throw error;
  });
  if (found instanceof Error) {
    if (options.config || options.lock || found.mayHavePolicy)
      throw new Error(`${found.message}, so the turn's servers and policy cannot be set up.`);
    const surroundings = await surroundingsOf({ config: {} });
    return {
      surroundings,
      agent: { clientCapabilities: {} },
      found: undefined,
      left: [{ name: "Every server", reason: `a fault: ${found.message}` }],
      refusal: undefined,
      loadsOnlyOurs: false,
    };
  }
  const entries = [...found.servers].map(([name, { entry, toolStore }]) => [
    name,
    { ...entry, toolStore: strictestOf(toolStore) },
  ]);
  const common = { ...options, env: found.env, cwd: found.cwd };
  const config = { toolStore: strictestOf(found.defaults), mcpServers: Object.fromEntries(entries) };
  const own = await surroundingsOf({ ...common, config }, { ...FILLED_IN, ...host.inherits });
  const given = options.config
    ? await surroundingsOf({ ...common, config: options.config }, { ...PLAIN, ...host.inherits })
    : undefined;
  const loadsOnlyOurs = own.lock !== undefined || [own, given].some((each) => each && hasPolicy(each.config.defaults));
  const why = whyAllLeft ?? found.whyAllLeft;
  if (given && why && why !== INTERACTIVE)
    throw new Error(
      `The servers of --config cannot be given to ${host.name}, because of ${why}. Put them in its own files.`,
    );

  const left: Left[] = [];
  let refusal = loadsOnlyOurs && found.others ? `${host.name} has ${found.others}` : undefined;
  const replaced = own.config.servers.filter((server) => {
    const { name, invalid, agentOnly, plan, reach } = server;
    const { isOff, whyLeft, toolStore = [] } = found.servers.get(name) ?? {};
    if (isOff || given?.config.servers.some((each) => each.name === name)) return false;
    const noRelay = reach?.type === "stdio" && process.platform === "win32" ? "Windows" : undefined;
    const reason = why ?? whyLeft ?? noRelay ?? agentOnly ?? (invalid && `a fault: ${invalid.message}`);
    if (reason === undefined) return true;
    left.push({ name, reason });
    const isGuarded = loadsOnlyOurs || hasPolicy(server) || (plan.disabled && toolStore.some(Boolean));
    if (isGuarded) refusal ??= `${name} is left to ${host.name}, because of ${reason}`;
    return false;
  });
  if (found.others) left.push({ name: "Other servers", reason: found.others });
  if (loadsOnlyOurs && why && !given) refusal ??= `${host.name} loads its servers by itself, because of ${why}`;
  // What the host has switched off stays off, whichever file has it.
  const fromFile = given?.config.servers.filter(({ name }) => !found.servers.get(name)?.isOff) ?? [];
  // Each file's top-level policy holds for the servers of the other too.
  for (const [servers, other] of [
    [replaced, given],
    [fromFile, own],
  ] as const) {
    const { allowedTools, deniedTools, askTools } = other?.config.defaults.plan ?? {};
    for (const { plan } of servers) Object.assign(plan, strictestOf([plan, { allowedTools, deniedTools, askTools }]));
  }
  const { capabilities: clientCapabilities, commandCapabilities } = host;
  return {
    surroundings: { ...own, config: { ...own.config, servers: [...replaced, ...fromFile] } },
    agent: { clientCapabilities, commandCapabilities, roots: found.roots },
    found,
    left,
    refusal,
    loadsOnlyOurs,
  };
}

export async function serveHost(
  { agent, found, loadsOnlyOurs }: Hosted,
  opening: Opening,
): Promise<Served | undefined> {
  const { config, deadline } = opening;
  // A server that is switched off here is served all the same where the host has its own, which it would load otherwise.
  const served = config.servers.filter(
    ({ name, plan, agentOnly }) => (!plan.disabled && !agentOnly) || found?.servers.has(name),
  );
  if (!found || (served.length === 0 && !loadsOnlyOurs)) return undefined;
  const traits = { ...agent, knowsRoots: (agent.roots?.length ?? 0) < 2, keepsDigits: true, waitsForAll: true };
  const isCommand = ({ name, reach }: (typeof served)[number]): boolean =>
    process.platform !== "win32" &&
    (found.servers.has(name) ? found.servers.get(name)?.entry.url === undefined : reach?.type === "stdio");
  const turn = new AgentTurn(opening, { ...traits, startsCommands: true });
  const folder = mkdtempSync(join(tmpdir(), "tool-store-"));
  const relay = new Relay(
    turn,
    served.filter(isCommand).map(({ name }) => name),
    folder,
  );
  const http = await serve(
    turn,
    served.filter((each) => !isCommand(each)).map(({ name }) => name),
  );
  const entries = new Map<string, Entry>([...relay.entries, ...Object.entries(http.mcpServers)]);
  const { args, env } = found.argsAndEnvFor(entries, { folder, waitMs: deadline.totalMs, loadsOnlyOurs });
  return servedOf(http, { args, env }, folder, () => relay.close());
}

/** For any command: the entries are in a file, which `TOOL_STORE_MCP_CONFIG` names. */
export async function serveAny(
  opening: Opening,
  clientCapabilities: Agent["clientCapabilities"] | undefined,
): Promise<Served> {
  const names = opening.config.servers
    .filter(({ plan, agentOnly }) => !plan.disabled && !agentOnly)
    .map(({ name }) => name);
  const turn = new AgentTurn(opening, { clientCapabilities, roots: [rootOf(opening.context.cwd)], keepsDigits: true });
  const [http, folder] = [await serve(turn, names), mkdtempSync(join(tmpdir(), "tool-store-"))];
  const file = join(folder, "mcp.json");
  writePrivate(file, JSON.stringify({ mcpServers: http.mcpServers }));
  return servedOf(http, { args: [], env: { TOOL_STORE_MCP_CONFIG: file } }, folder);
}

function servedOf(
  http: Awaited<ReturnType<typeof serve>>,
  { args, env }: Launched,
  folder: string,
  onEnd?: () => void,
): Served {
  // An agent would send the turn's secret to a proxy, which cannot reach our port.
  const hasProxy = Object.keys(process.env).some((name) => /^(https?|all)_proxy$/i.test(name) && process.env[name]);
  const direct = [process.env.no_proxy ?? process.env.NO_PROXY ?? [], "127.0.0.1"].flat().join();
  return {
    args,
    env: { ...env, ...(hasProxy && { NO_PROXY: direct, no_proxy: direct }) },
    folder,
    get report() {
      return http.report;
    },
    get storeErrors() {
      return http.storeErrors;
    },
    async finish() {
      await http.close();
      onEnd?.();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
