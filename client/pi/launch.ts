import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTick } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type { Plan } from "../../core/api/replies.ts";
import type { ToolStoreError } from "../errors.ts";
import { attempt, writePrivate } from "../files/private-files.ts";
import { checkOptions } from "../turn/options.ts";
import { EXCLUSIVE_MODE, writeAdapterFiles } from "./adapter/internals.ts";
import { SEED_VARIABLE } from "./protocol.ts";
import { TURN_VARIABLE, type TurnFiles } from "./seed/agent-dir.ts";
import { choosePi } from "./seed/choose-seeder.ts";
import { EarlySockets } from "./seed/early-sockets.ts";
import { PREPARE_OPTIONS, type PrepareOptions } from "./seed/options.ts";
import { PiTurn } from "./seed/pi-turn.ts";
import type { ServerReport } from "./seed/report.ts";

const NOTES_POLL_MS = 100;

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
   * Call when Pi has exited. It removes the turn's files, and tells the service what the turn saw. It takes 2 s at
   * most, and gives the names of the servers whose listing turned out wrong.
   */
  finish(): Promise<string[]>;
}

export type WarmedTurn = Pick<PreparedTurn, "report" | "plan" | "storeErrors">;

export interface StartedTurn extends Omit<PreparedTurn, "plan"> {
  /** Add these to Pi's arguments, ahead of any `-e` that loads the adapter. */
  args: string[];
  /** As it stands: a server that the turn still waits for is not in it yet. */
  readonly report: ServerReport[];
  /** Resolves when the turn waits for no server any more. Pi need not wait for it. */
  ready: Promise<{ report: ServerReport[]; plan: Plan }>;
}

/**
 * Asks for a turn's plan, and returns without waiting for it: start Pi at once, and our extension picks the plan up
 * while Pi boots. Throws for a bad option, and `ConfigError` for an `mcp.json` that cannot be parsed. A store that
 * is down or slow never fails it.
 *
 * @example
 * const turn = await startTurn({ store, sessionId, scope, config, agentDir });
 * await once(spawn("pi", [...turn.args, "-p", prompt], { env: turn.env, stdio: "inherit" }), "exit");
 * await turn.finish();
 */
export async function startTurn(options: PrepareOptions): Promise<StartedTurn> {
  const { pi, launched, writeSeed } = await setUp(options, "beside");
  let due: NodeJS.Immediate | undefined;
  // Should a write fail, Pi connects by itself at the deadline, under the policy of the first seed.
  const flush = (): void => {
    if (due) attempt(writeSeed);
    clearImmediate(due);
    due = undefined;
  };
  const onChange = (): unknown => (due ??= setImmediate(flush));
  pi.turn.events.on("change", onChange);
  writeSeed();
  // Should the adapter load before our extension, it then runs as in Pi alone, under the policy.
  writeAdapterFiles(pi.seed);

  // A tick later, so that the caller starts Pi before any of this work.
  const ready = nextTick().then(() => pi.plan().finally(flush));
  ready.catch(() => {});
  return {
    ...launched,
    ready,
    get report() {
      return pi.report;
    },
    async finish() {
      await nextTick();
      pi.turn.events.off("change", onChange);
      flush();
      return launched.finish();
    },
  };
}

/**
 * Plans a turn, lists what the runner must, and seeds Pi ahead of its start. That suits a Pi in a sandbox that sees only
 * the agent directory; otherwise `startTurn` is faster. Throws as `startTurn` does.
 *
 * @example
 * const turn = await prepareTurn({ store, sessionId, scope, config, agentDir });
 * await once(spawn("pi", ["-p", prompt, ...turn.args], { env: turn.env, stdio: "inherit" }), "exit");
 * await turn.finish();
 */
export function prepareTurn(options: PrepareOptions): Promise<PreparedTurn> {
  return prepare(options, false);
}

/** With `willFinish`, the turn's folder counts as in use until `finish`, which a caller of `prepareTurn` may never call. */
export async function prepare(options: PrepareOptions, willFinish: boolean): Promise<PreparedTurn> {
  const { pi, files, launched, writeSeed } = await setUp(options, "ahead");
  try {
    const planned = await pi.plan();
    writeSeed();
    writeAdapterFiles(pi.seed);
    if (!willFinish) files.release();
    return { ...launched, ...planned };
  } catch (error) {
    files.remove();
    throw error;
  }
}

/**
 * Makes the listings that a turn with these options will need, and starts no Pi. Call it when a chat opens, while the
 * user types. A turn that begins meanwhile waits for these listings, and makes none twice. It leaves the agent directory
 * alone, and resolves when the service has all that the runner could list by the deadline.
 *
 * @example
 * void warmTurn({ store, sessionId, scope, config, optimistic: true }).catch(console.error);
 */
export async function warmTurn(options: PrepareOptions): Promise<WarmedTurn> {
  checkOptions(options, PREPARE_OPTIONS);
  const { opening, chosen, places } = await choosePi(options, false);
  const pi = new PiTurn(opening, chosen, {
    mode: "ahead",
    isWarming: true,
    variables: { PI_CODING_AGENT_DIR: places.agentDir },
  });
  const { report, plan } = await pi.plan();
  await pi.turn.finish(opening.deadline.leftMs());
  return { report, plan, storeErrors: pi.turn.storeErrors };
}

interface SetUp {
  pi: PiTurn;
  files: TurnFiles;
  launched: Omit<PreparedTurn, "report" | "plan">;
  writeSeed(): void;
}

/** Opens the turn, and works out Pi's arguments and environment. It asks nothing of the service yet. */
async function setUp(options: PrepareOptions, mode: "ahead" | "beside"): Promise<SetUp> {
  checkOptions(options, PREPARE_OPTIONS);
  const { opening, chosen, places, files } = await choosePi(options, mode === "beside");
  const { adapter } = chosen.seeder;
  const hasExtension = adapter !== undefined || !chosen.bypass;
  files.begin();
  try {
    const entry = mode === "ahead" && hasExtension ? copyOfExtension(files.folder) : extensionFile("entry.mjs");
    const variables = {
      ...(hasExtension && { [SEED_VARIABLE]: files.seed }),
      ...(adapter && !chosen.bypass && EXCLUSIVE_MODE),
      [TURN_VARIABLE]: files.id,
      PI_CODING_AGENT_DIR: places.agentDir,
    };
    const sockets = mode === "beside" && options.startEarly ? EarlySockets.ifPossible(files.sockets) : undefined;
    const extension = { entry, preload: extensionFile("preload.cjs") };
    const pi = new PiTurn(opening, chosen, { mode, variables, sockets, extension });
    const args = [...(adapter ? ["--mcp-config", files.config] : []), ...(hasExtension ? ["-e", entry] : [])];
    // A turn that was prepared ahead may never be finished, so it reads its notes early only for a caller who listens.
    const poll = setInterval(() => files.readNotes((note) => pi.take(note)), NOTES_POLL_MS).unref();
    if (mode === "ahead" && !options.onWithheld) clearInterval(poll);
    const finish = (): Promise<string[]> => {
      clearInterval(poll);
      files.readNotes((note) => pi.take(note));
      const finished = pi.finish(async () => sockets?.close());
      files.remove();
      return finished;
    };
    const writeSeed = (): unknown => hasExtension && writePrivate(files.seed, JSON.stringify(pi.seed));
    return { pi, files, writeSeed, launched: { args, env: pi.env, storeErrors: pi.turn.storeErrors, finish } };
  } catch (error) {
    files.remove();
    throw error;
  }
}

/** The path goes by way of the parent, so that it also holds from the bundled command. */
function extensionFile(name: string): string {
  return fileURLToPath(new URL(`../pi/extension/${name}`, import.meta.url));
}

/** For a Pi that may see nothing but the agent directory. */
function copyOfExtension(folder: string): string {
  for (const name of ["entry.mjs", "install.mjs", "preload.cjs"])
    writePrivate(join(folder, name), readFileSync(extensionFile(name), "utf8"));
  return join(folder, "entry.mjs");
}
