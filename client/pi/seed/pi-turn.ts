import { ERROR_CODES, SIGNS } from "../../../core/api/codes.ts";
import type { Plan } from "../../../core/api/replies.ts";
import { fingerprint } from "../../../core/listing/fingerprint.ts";
import { hintsOf } from "../../../core/listing/freshness.ts";
import { policyOf } from "../../../core/listing/policy.ts";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import type { ConfiguredServer } from "../../config/read-server.ts";
import { END_WAIT_MS } from "../../turn/deadline.ts";
import type { Opening } from "../../turn/opening.ts";
import { type Pins, pinsOf } from "../../turn/policy-check.ts";
import { secretsFor } from "../../turn/reach/targets.ts";
import { timingOf } from "../../turn/report.ts";
import { type Agent, Turn } from "../../turn/turn.ts";
import type { TurnServer } from "../../turn/turn-server.ts";
import { setByPi } from "../builtin/internals.ts";
import type { Merged } from "../find/other-files.ts";
import { type Note, type Rules, SEED_VERSION, SERVER_VARIABLE, type Seed, type SeededServer } from "../protocol.ts";
import type { Seeder } from "../seeder.ts";
import { type Outcome, outcomeOf, type ServerReport, SIGNED_IN } from "./report.ts";
import { entryOf } from "./turn-config.ts";

/** Beyond this, connecting again after the service's listing would put off the first tool result. */
const SLOW_MS = 2_500;
const LOCK_CODES = ["tool_unpinned", "tool_changed", "instructions_changed"];

/** The Pi that a turn is for, and the configuration as that Pi reads it. */
export interface Chosen extends Merged {
  seeder: Seeder;
  /** Present where this Pi is not seeded at all: what then becomes of every server. */
  bypass?: Outcome;
}

interface HowPiRuns extends Pick<Agent, "isWarming"> {
  mode: "ahead" | "beside";
  /** These variables are added to Pi's environment. */
  variables?: NodeJS.ProcessEnv;
  /** Present where Pi is another process, which loads our extension. */
  extension?: Seed["extension"];
  /** Present where cold commands are started while Pi boots. */
  sockets?: { socketOf(server: TurnServer, isLive: boolean): string | undefined };
}

/** A turn as Pi needs it: a seed for the extension, and a report for the caller. */
export class PiTurn {
  readonly turn: Turn;
  /** Pi's environment. */
  readonly env: NodeJS.ProcessEnv;
  /** Each server's entry in the turn's own configuration, in the file's order. */
  readonly #entries: JsonObject[];
  /** Made here, since the first seed is written before the turn has its servers. */
  readonly #pins: (Pins | undefined)[];
  readonly #refusedByPi = new Map<string, string>();
  readonly #signedIn = new Set<string>();
  readonly #holdUntil: number | undefined;
  #isLoaded = false;
  #lingeredMs = 0;

  constructor(
    opening: Opening,
    private readonly chosen: Chosen,
    private readonly how: HowPiRuns,
  ) {
    const [{ config, seeder }, { mode, variables, isWarming, sockets }] = [chosen, how];
    const mark = how.extension && { [SERVER_VARIABLE]: "1" };
    this.#entries = config.servers.map((server) => entryOf(server, seeder.adapter ? "adapter" : "builtin", mark));
    this.#pins = config.servers.map(({ name }) => opening.lock && pinsOf(opening.lock.get(name), seeder.keepsFields));
    this.env = { ...opening.context.env, ...variables };
    this.#holdUntil = mode === "beside" ? Date.now() + opening.deadline.leftMs(0.5) : undefined;

    const servers = config.servers.filter((server) => server.plan.disabled || !seeder.refuses?.(server));
    for (const server of servers) server.plan = { ...server.plan, lists: seeder.listsOf(server) };
    // The runner starts a server as Pi would.
    const context = { ...opening.context, added: { ...variables, ...setByPi(this.env) } };
    const { clientCapabilities, roots, keepsFields } = seeder;
    // To start early a command that the prompt does not wait for would only slow Pi's own start.
    const isEarly = (server: ConfiguredServer): boolean =>
      server.reach?.type === "stdio" && seeder.holdsPromptFor(server);
    const startsEarly =
      sockets && !(opening.lock && keepsFields) ? servers.filter(isEarly).map(({ name }) => name) : undefined;
    // The adapter keeps only some fields of a listing. A cold one comes sooner from the service, while Pi boots.
    const supplies = mode === "beside" && !seeder.adapter ? "stale" : undefined;
    this.turn = new Turn(
      { ...opening, context, config: { ...config, servers } },
      { mode, clientCapabilities, roots, keepsFields, isWarming, supplies, startsEarly },
    );
  }

  /** Resolves when the turn waits for no server any more. */
  async plan(): Promise<{ report: ServerReport[]; plan: Plan }> {
    const { turn, chosen } = this;
    if (chosen.bypass) {
      const nothing = fingerprint({ scope: turn.opening.options.scope, servers: [] });
      return { report: this.report, plan: { fingerprint: nothing, servers: [], dropped: [], listings: {} } };
    }
    const load = async (): Promise<void> => {
      await chosen.seeder.load?.();
      this.#isLoaded = true;
      turn.events.emit("change");
    };
    const [plan] = await Promise.all([turn.plan(), load()]);
    return { report: this.report, plan };
  }

  get seed(): Seed {
    const [{ config, seeder }, { deadline, context, lock }] = [this.chosen, this.turn.opening];
    return {
      version: SEED_VERSION,
      isPlanned: this.#isLoaded && this.turn.isPlanned,
      holdUntil: this.#holdUntil,
      deadlineMs: deadline.totalMs,
      cwd: context.cwd,
      extension: this.how.extension ?? { entry: "", preload: "" },
      rest: config.rest,
      adapter: seeder.adapter,
      servers: config.servers.map((server, i) => this.#describe(server, i).seeded),
      isLocked: lock && true,
      common: this.#rulesOf(config.defaults),
    };
  }

  get report(): ServerReport[] {
    const { config, leftOut = [] } = this.chosen;
    const own = config.servers.flatMap((server, i): ServerReport | [] => {
      const { outcome } = this.#describe(server, i);
      return outcome ? { name: server.name, ...outcome, ...timingOf(this.turn.server(server.name)?.state) } : [];
    });
    const others = leftOut.map(({ name, path }): ServerReport => {
      const message = `It is only in ${path}, and a turn has the servers of its own file.`;
      return { name, status: "switched_off", reason: "other_file", message, warm: false, ms: 0 };
    });
    return [...own, ...others];
  }

  /** A note comes from the agent's side, so nothing in it is trusted. */
  take(note: Note): void {
    const server = "server" in note && !this.#signedIn.has(note.server) ? this.turn.server(note.server) : undefined;
    if (note.type === "watching") this.turn.seesCalls = true;
    else if (note.type === "lingered") this.#lingeredMs += Number(note.ms) || 0;
    else if (note.type === "invalid") this.#refusedByPi.set(note.server, String(note.message).slice(0, 500));
    else if (note.type === "signed_in") this.#signedIn.add(note.server);
    else if (note.type === "withheld")
      this.turn.tellWithheld(
        String(note.server),
        note.warnings.filter(({ code }) => LOCK_CODES.includes(code)),
      );
    else if (note.type === "called") server?.take(note);
    else if (note.type === "failed" && ERROR_CODES.includes(note.code)) server?.take(note);
    else if (note.type === "checked" && (!note.sign || SIGNS.includes(note.sign))) server?.take(note);
    else if (note.type === "listed" && server) {
      const ms = Math.min(Math.max(Math.round(note.ms) || 0, 0), 3_600_000);
      const hints = hintsOf({ items: [], pages: [{ ...note.hints }] }, []);
      if (note.hints?.usedRoots) hints.usedRoots = true;
      if (!isObject(note.listing)) this.chosen.seeder.collect?.([server], ms);
      else if (Array.isArray(note.listing.tools)) server.observe({ listing: note.listing, hints }, ms);
    }
  }

  finish(disconnect?: () => Promise<unknown>): Promise<string[]> {
    this.chosen.seeder.collect?.(
      this.turn.servers.filter(({ name }) => !this.#signedIn.has(name)),
      0,
    );
    return this.turn.finish(Math.max(0, END_WAIT_MS.listings - this.#lingeredMs), disconnect);
  }

  #describe(server: ConfiguredServer, i: number): { seeded: SeededServer; outcome: Outcome | undefined } {
    const [{ seeder, bypass }, { name, plan }] = [this.chosen, server];
    const planned = this.turn.server(name);
    const refusal = this.#refusedByPi.get(name) ?? seeder.refuses?.(server, planned?.listing);
    const meant =
      (!plan.disabled && bypass) ||
      outcomeOf(this.#signedIn.has(name) ? { ...server, agentOnly: SIGNED_IN } : server, refusal, planned?.state);
    const listing = meant?.status === "seeded" ? planned?.listing : undefined;
    const [state, pins] = [planned?.state, this.#pins[i]];
    const isServed = planned && state?.traits.isHandedOver && state.lister === "runner";
    const socket = isServed ? this.how.sockets?.socketOf(planned, state.status === "seeded" && !listing) : undefined;
    const { connects, ...described } =
      meant?.status === "switched_off"
        ? { config: {} }
        : seeder.describe(server, { entry: this.#entries[i] ?? {}, listing, socket, pins }, this.env);
    const outcome: Outcome | undefined = connects ? { status: "left_to_pi", ...connects } : meant;
    const seeded: SeededServer = {
      name,
      status: outcome?.status ?? "pending",
      ...described,
      isFresh: state?.status === "seeded" && state.planned.status === "listed",
      ...this.#rulesOf(server),
      pins,
      savedIn: this.chosen.savedIn?.get(name),
      secrets: planned && pins?.hasGaps ? placesOf(secretsFor(planned.target), this.env) : [],
      preconnect: planned !== undefined && this.#preconnects(planned),
      hung: state?.hung === true,
      slow: (state?.expectedMs ?? 0) > SLOW_MS,
      supplies: state?.lister === "agent",
    };
    return { seeded, outcome };
  }

  #rulesOf({ plan }: Pick<ConfiguredServer, "plan">): Rules {
    const { unattended = false } = this.turn.opening.options;
    return { askTools: unattended ? [] : (plan.askTools ?? []), policy: policyOf(plan, unattended) };
  }

  #preconnects({ name, state }: TurnServer): boolean {
    const { opening, agent, called } = this.turn;
    const { preconnect } = opening.options;
    // Ahead of its start, Pi may be bound for a sandbox that the caller has not opened for this.
    if (preconnect !== undefined || agent.mode === "ahead") return preconnect === true;
    return state.lister === "agent" || (called?.includes(name) ?? true);
  }
}

function placesOf(secrets: string[], env: NodeJS.ProcessEnv): SeededServer["secrets"] {
  return secrets.map((secret) => {
    const [variable, value] = Object.entries(env).find(([, text]) => text?.includes(secret)) ?? [];
    const start = value?.indexOf(secret) ?? 0;
    return variable === undefined ? secret : [variable, start, start + secret.length];
  });
}
