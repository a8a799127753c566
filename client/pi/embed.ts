import { once } from "node:events";
import { devNull } from "node:os";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { settleWithin } from "../../core/time/settle-within.ts";
import { isAtLeast } from "../command-line.ts";
import type { ConfiguredServer } from "../config/read-server.ts";
import { openTurn } from "../turn/opening.ts";
import { COMMON_OPTIONS, type CommonOptions, type CredentialOptions, checkOptions } from "../turn/options.ts";
import { type Credentials, credentialsOf, fixCommands } from "../turn/reach/credentials.ts";
import { BUILTIN_DIALECT, LEAST_PI, memoryBackend, runtimeOf, withFetch } from "./builtin/internals.ts";
import { builtinSeeder } from "./builtin/seeder.ts";
import { type Running, runBuiltinMcp } from "./extension/builtin.ts";
import type { CreateTransport, ExtensionApi, Pi } from "./extension/pi-types.ts";
import type { StartedTurn } from "./launch.ts";
import { filledIn, type Seed, type TurnLink } from "./protocol.ts";
import { PiTurn } from "./seed/pi-turn.ts";

/** What a command needs to start at all. They are this process's, unless the turn's `env` has them. */
const BASIC_VARIABLES = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "SYSTEMROOT"];

export interface EmbedOptions extends CommonOptions, CredentialOptions {
  /** Pi's module: `import * as pi from "@earendil-works/pi-coding-agent"`. */
  pi: object;
  /** The turn's variables, for its configuration and its commands. Default: none. */
  env?: NodeJS.ProcessEnv;
  /** For listings kept between turns, and for the start gate. Default: neither. */
  cacheDir?: string;
}

export interface EmbeddedTurn extends Pick<StartedTurn, "ready" | "report" | "storeErrors"> {
  /** For Pi's `extensionFactories`, in place of `createMcpExtension()`. */
  extension(api: object): Promise<void>;
  /** Call when the session is over. It ends its connections, and gives the servers whose listing turned out wrong. */
  finish(): Promise<string[]>;
}

/**
 * A turn for a Pi session in this process. It keeps all in memory, so many users' sessions can run side by side.
 *
 * @example
 * const turn = await embedTurn({ store, sessionId, scope, config, env: { CRM_TOKEN }, pi });
 * const resourceLoader = new pi.DefaultResourceLoader({ cwd, agentDir, extensionFactories: [turn.extension] });
 */
export async function embedTurn(options: EmbedOptions): Promise<EmbeddedTurn> {
  checkOptions(options, { ...COMMON_OPTIONS, headers: "function", pi: "object" });
  const pi = options.pi as Pi;
  if (!isAtLeast(pi?.VERSION, LEAST_PI)) throw new Error(`embedTurn needs the module of Pi ${LEAST_PI} or later.`);
  const basics = Object.entries(process.env).filter(([name]) => BASIC_VARIABLES.includes(name));
  const opening = await openTurn(
    { ...options, env: { ...Object.fromEntries(basics), ...options.env } },
    BUILTIN_DIALECT,
  );
  const { config, context } = opening;
  // Here, since Pi would run them in the environment of the whole process.
  const credentials = new Map<string, Credentials | undefined>();
  const obtain = async (server: ConfiguredServer): Promise<void> => {
    credentials.set(server.name, await credentialsOf(server, opening, options.signal));
    fixCommands(server);
  };
  await Promise.all(config.servers.map(obtain));
  const seeder = builtinSeeder(context.cwd, options.unattended ?? false);
  const turn = new PiTurn({ ...opening, cacheDir: options.cacheDir }, { config, seeder }, { mode: "beside" });
  const link = memoryLink(turn);
  const ready = turn.plan();
  ready.catch(() => {});

  const sessions: Running[] = [];
  return {
    ready,
    storeErrors: turn.turn.storeErrors,
    get report() {
      return turn.report;
    },
    async extension(api) {
      const runtime = await runtimeOf<CreateTransport>(pi.getPackageDir());
      const create: CreateTransport = (entry, cwd, signIn) => {
        const [filled, ours] = [withValues(entry.config, turn.env, context.env), credentials.get(entry.name)];
        const plain = runtime.createDefaultTransport({ ...entry, config: filled }, cwd, ours ? undefined : signIn);
        return ours ? withFetch(plain, authorizedFetch(ours)) : plain;
      };
      // Pi's own log and sign-ins are files that all the sessions of a process would share.
      const unshared = { logPath: devNull, credentials: new runtime.McpOAuthCredentialStore(memoryBackend()) };
      sessions.push(await runBuiltinMcp(api as ExtensionApi, pi, link, create, unshared));
    },
    async finish() {
      await Promise.all(sessions.map(({ linger }) => linger()));
      return turn.finish(() => Promise.all(sessions.map(({ disconnect }) => disconnect())));
    },
  };
}

function authorizedFetch(credentials: Credentials): typeof fetch {
  return (url, init) =>
    credentials.authorize((latest) => {
      const headers = new Headers(init?.headers);
      for (const [name, value] of Object.entries(latest)) headers.set(name, value);
      return fetch(url, { ...init, headers });
    });
}

function memoryLink(turn: PiTurn): TurnLink {
  const { events, opening } = turn.turn;
  let seed: Seed | undefined;
  events.on("change", () => {
    seed = undefined;
  });
  return {
    env: turn.env,
    get seed() {
      seed ??= turn.seed;
      return seed;
    },
    async until(isMet, signal) {
      while (!isMet(this.seed) && !signal?.aborted && opening.deadline.leftMs(0.5) > 1) {
        const changed = once(events, "change", { signal }).catch(() => {});
        await settleWithin(changed, opening.deadline.leftMs(0.5));
      }
    },
    note: (note) => turn.take(note),
    refuse(message) {
      throw new Error(message);
    },
  };
}

/** Pi would fill these in from `process.env`, and hand all of that to a command. So they are filled in here, and escaped. */
function withValues(config: JsonObject, env: NodeJS.ProcessEnv, own: NodeJS.ProcessEnv): JsonObject {
  const escaped = (values: [string, unknown][]): JsonObject =>
    Object.fromEntries(
      values.map(([name, value = ""]) => [
        name,
        String(value)
          .replaceAll("$", () => "$$")
          .replace(/^!/, "$!"),
      ]),
    );
  const filled = (values: unknown): [string, string][] =>
    Object.entries(isObject(values) ? values : {}).map(([name, value]) => [name, filledIn(String(value), env)]);
  if ("url" in config) return { ...config, headers: escaped(filled(config.headers)) };
  const blanked = Object.keys(process.env).map((name): [string, string] => [name, ""]);
  return { ...config, env: escaped([...blanked, ...Object.entries(own), ...filled(config.env)]) };
}
