import { existsSync, readdirSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import type { Plan } from "../../service/core/schemas/replies.ts";
import type { Scope } from "../../service/core/schemas/requests.ts";
import type { ConfigSource } from "../config/parse-document.ts";
import { readConfig } from "../config/read-config.ts";
import { ToolStoreError } from "../errors.ts";
import { planConfig } from "../runner/plan-config.ts";
import { defaultCacheDir, uniqueName } from "../runner/private-files.ts";
import { Deadline } from "../runner/turn-request.ts";
import type { ToolStoreClient } from "../tool-store-client.ts";
import { adapterSeeder } from "./adapter-seeder.ts";
import { builtinSeeder } from "./builtin-seeder.ts";
import { adapterAmong, findAdapter, type PiPlaces, pathFrom } from "./find-adapter.ts";
import { reportOf, type ServerReport } from "./report.ts";
import { DIALECTS, type Seed } from "./seeder.ts";
import { STORE_KEY_VARIABLE, TurnConfig } from "./turn-config.ts";

const TURN_FILE = "tool-store-turn.";
const INVALIDATE_MS = 2_000;

export interface PrepareOptions {
  store: ToolStoreClient;
  sessionId: string;
  /** Whose permissions apply. Without one, every turn is cold. */
  scope?: Scope | null;
  /** An `mcp.json`'s content: bytes, text or the parsed object. It is never written to. */
  config: ConfigSource;
  /** Pi's agent directory, used by one turn at a time. Default: `PI_CODING_AGENT_DIR`, or `~/.pi/agent`. */
  agentDir?: string;
  /** The environment that Pi is to have. Default: this process's. */
  env?: NodeJS.ProcessEnv;
  /** Where Pi will run. Default: here. */
  cwd?: string;
  /** The folder of the `pi-mcp-adapter` that Pi loads, where it cannot be found. */
  adapter?: string;
  /** Seed Pi's built-in MCP, which is also what happens where no adapter is found. */
  builtin?: boolean;
  /** Pi's `--approve` or `--no-approve`, which decides whether a project's adapter counts. Default: as Pi has saved. */
  trustProject?: boolean;
  /** For built-in MCP: connect in the background once the first prompt is sent. */
  preconnect?: boolean;
  /** Nobody can answer an approval, so `askTools` are withheld. */
  unattended?: boolean;
  /** How Pi will run, which decides what the adapter declares to servers. Default: `print`. */
  piMode?: "print" | "rpc" | "tui";
  /** The call returns by then. Default: 10 s. */
  deadlineMs?: number;
  /** For listings kept between turns. Default: `TOOL_STORE_CACHE_DIR`, or `~/.cache/mcp-tool-store`. */
  cacheDir?: string;
  signal?: AbortSignal;
  /** Told the names of the servers that are still waited for. */
  onProgress?(waitingFor: string[]): void;
}

export interface PreparedTurn {
  /** Add these to Pi's arguments. */
  args: string[];
  /** Pi's whole environment. */
  env: NodeJS.ProcessEnv;
  /** One for each server, in the file's order. */
  report: ServerReport[];
  plan: Plan;
  /** Calls to the store that failed. The turn went on without them. */
  storeErrors: ToolStoreError[];
  /**
   * Call when Pi has exited. It removes the turn's file, and invalidates, for this session, each server that the
   * adapter found to differ from its seed. It gives their names.
   */
  finish(): Promise<string[]>;
}

/**
 * Plans a turn, lists what the runner must, and seeds Pi, so that the first prompt needs no MCP request. It throws
 * `ConfigError` for a bad `mcp.json`; a store that is down or slow never fails it.
 *
 * @example
 * const turn = await prepareTurn({ store, sessionId, scope, config, agentDir });
 * await once(spawn("pi", ["-p", prompt, ...turn.args], { env: turn.env, stdio: "inherit" }), "exit");
 * await turn.finish();
 */
export async function prepareTurn(options: PrepareOptions): Promise<PreparedTurn> {
  const { store, sessionId, scope, signal, onProgress, env: outer = process.env, unattended = false } = options;
  const deadline = new Deadline(options.deadlineMs);
  const cwd = resolve(options.cwd ?? ".");
  const home = outer.HOME ?? homedir();
  const agentDir = pathFrom(".", options.agentDir ?? (outer.PI_CODING_AGENT_DIR || "~/.pi/agent"), home);
  const cacheFile = join(agentDir, "mcp-cache.json");
  const turnFile = join(agentDir, `${TURN_FILE}${uniqueName()}.json`);
  // First, so that whatever goes wrong below, the last speaker's tools are gone.
  removeEarlierSeeds(agentDir, cacheFile);

  const adapterDir = chooseAdapter(options, { agentDir, cwd, home, trustProject: options.trustProject });
  const reader = adapterDir ? "adapter" : "builtin";
  const dialect = DIALECTS[reader];
  const { servers, rest } = await readConfig(options.config, { env: outer, cwd, dialect });
  const seeder = adapterDir
    ? adapterSeeder({
        adapterDir,
        configFile: turnFile,
        cacheFile,
        rest,
        unattended,
        piMode: options.piMode ?? "print",
      })
    : builtinSeeder({ seedFile: turnFile, rest, unattended, preconnect: options.preconnect ?? false });
  const copy = new TurnConfig(reader);
  const entries = copy.entriesOf(servers);
  const env: NodeJS.ProcessEnv = {
    ...outer,
    ...copy.variables,
    ...seeder.env,
    PI_CODING_AGENT_DIR: agentDir,
    // Otherwise the adapter would merge a project's files over the turn's, and its policy with them.
    PI_MCP_CONFIG_MODE: "exclusive",
  };
  delete env[STORE_KEY_VARIABLE];

  const storeErrors: ToolStoreError[] = [];
  const { plan, targets } = await planConfig(
    servers.filter((server) => server.plan.disabled || !seeder.refuses(server)),
    { env: { ...env, ...copy.blanks }, cwd, dialect },
    {
      ...{ store, sessionId, scope, unattended, deadline, signal, onProgress },
      clientCapabilities: seeder.capabilities,
      cacheDir: options.cacheDir ?? defaultCacheDir(outer),
      onStoreError: (error) => storeErrors.push(error),
    },
  );
  const seeds = servers.map((server, i): Seed => {
    const planned = plan.servers.find(({ name }) => name === server.name);
    const listing = planned && "digest" in planned ? plan.listings[planned.digest] : undefined;
    const target = targets.find((each) => each.server.name === server.name);
    return {
      server,
      target,
      listing,
      entry: entries[i] ?? {},
      report: reportOf(server, seeder.refuses(server), planned, listing),
    };
  });
  await seeder.write(seeds, env);

  const finish = async (): Promise<string[]> => {
    rmSync(turnFile, { force: true });
    const drifted = seeder.drifted();
    const invalidations = drifted.map((server) =>
      store.invalidate({ session: sessionId, server }, { timeoutMs: INVALIDATE_MS }),
    );
    for (const outcome of await Promise.allSettled(invalidations)) {
      if (outcome.status === "rejected" && outcome.reason instanceof ToolStoreError) storeErrors.push(outcome.reason);
    }
    return drifted;
  };
  return { args: seeder.args, env, report: seeds.map(({ report }) => report), plan, storeErrors, finish };
}

function removeEarlierSeeds(agentDir: string, cacheFile: string): void {
  rmSync(cacheFile, { force: true, recursive: true });
  for (const name of existsSync(agentDir) ? readdirSync(agentDir) : []) {
    if (name.startsWith(TURN_FILE)) rmSync(join(agentDir, name), { force: true });
  }
}

function chooseAdapter({ adapter, builtin }: PrepareOptions, places: PiPlaces): string | undefined {
  if (adapter === undefined) return builtin ? undefined : findAdapter(places);
  if (builtin) throw new TypeError("Choose the adapter or built-in MCP, not both.");
  const found = adapterAmong([resolve(adapter)]);
  if (!found) throw new TypeError(`${adapter} is not the folder of a pi-mcp-adapter package.`);
  return found;
}
