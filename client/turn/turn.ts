import { EventEmitter, once, setMaxListeners } from "node:events";
import type { Plan, PlanUpdate, Warning } from "../../core/api/replies.ts";
import type { Observation, PlanRequest } from "../../core/api/requests.ts";
import { scopePairs } from "../../core/api/scope.ts";
import { contentOf } from "../../core/listing/content.ts";
import { fingerprint } from "../../core/listing/fingerprint.ts";
import type { JsonObject } from "../../core/text/json.ts";
import { onSilence } from "../../core/time/silence.ts";
import { type ToolStoreError, ToolStoreTimeoutError } from "../errors.ts";
import type { Flow } from "../files/valve.ts";
import { END_WAIT_MS } from "./deadline.ts";
import { KeptListings } from "./kept-listings.ts";
import type { Opening } from "./opening.ts";
import { targetsOf } from "./reach/targets.ts";
import { isNews, observationOf, plannedOf } from "./report.ts";
import type { Mode } from "./server-state.ts";
import { StoreCalls } from "./store-calls.ts";
import { TurnServer } from "./turn-server.ts";

/** How long the service may be silent. An agent that runs already is ready to connect after the shorter time. */
const SILENCE_MS = { ahead: 2_500, beside: 1_000, in_process: 1_000 };

/** The agent that a turn is for. */
export interface Agent {
  mode: Mode;
  /** What it declares to its servers. */
  clientCapabilities: JsonObject;
  /** What it declares to a command, where that is something else. */
  commandCapabilities?: JsonObject;
  roots?: PlanRequest["roots"];
  /** The agent has other servers too, which other processes plan. */
  isPartial?: boolean;
  /** The agent is not started: the listings are for its next turn. */
  isWarming?: boolean;
  /** The fields of a tool that it keeps, where that is not all. */
  keepsFields?: string[];
  /** The agent reads text, and may keep all the digits of a number that JavaScript would round. */
  keepsDigits?: boolean;
  /** By server, where the way to the agent is there before the turn is. */
  flows?: Map<string, Flow>;
  /** Resolves when the agent has asked for a command, which is then started as it says. With false, it never will. */
  whenAsked?(server: string): Promise<boolean>;
  /** The listings that the agent's own connections can supply, whole. */
  supplies?: "stale" | "private";
  /** The cold commands that the runner starts while the agent boots, and then hands over to it. */
  startsEarly?: string[];
}

/**
 * One turn, for any agent. It asks the service once, has listed what the service does not list, and at the end reports
 * what was seen. Whatever the service does, every server is settled by the deadline.
 */
export class Turn {
  /** Empty until `plan` has run the configuration's `!command` values. */
  servers: TurnServer[] = [];
  /** Emits `change` whenever there is news of a server, or of the store. */
  readonly events = new EventEmitter().setMaxListeners(0);
  /** Calls to the store that failed. The turn goes on without them. */
  readonly storeErrors: ToolStoreError[] = [];
  /** Whether the service has said what it holds, or has been given up on. */
  isPlanned = false;
  /** Whether the turn is told of every call. */
  seesCalls = false;
  /** The servers that the session has called before. Absent on its first turn. */
  called: string[] | undefined;

  readonly #calls: StoreCalls;
  readonly #dropped: Plan["dropped"] = [];
  readonly #withheld = new Set<string>();
  readonly #stop = new AbortController();
  readonly #stopPlan = new AbortController();
  #hasAnswer = false;
  #isWhole = false;

  constructor(
    readonly opening: Opening,
    readonly agent: Agent,
  ) {
    const { signal, onProgress } = opening.options;
    this.#calls = new StoreCalls(opening.options, this.#onStoreError);
    setMaxListeners(0, this.#stop.signal);
    if (signal?.aborted) this.abort(signal.reason);
    signal?.addEventListener("abort", this.#onAbort);
    if (onProgress) this.events.on("change", () => onProgress(this.#waitingFor));
  }

  server(name: string): TurnServer | undefined {
    return this.servers.find((server) => server.name === name);
  }

  /** Resolves when the turn waits for no server any more. */
  async plan(): Promise<Plan> {
    const { opening, agent } = this;
    const { options, cacheDir } = opening;
    const { store, sessionId, scope, unattended = false } = options;
    const { signal } = this.#stop;
    const targets = await targetsOf(opening, signal);
    signal.throwIfAborted();
    const servers = targets.map(({ server, launch }) => ({
      ...server,
      cwdHash: launch?.cwdHash,
      unkeyed: launch?.unkeyed,
    }));
    const onChange = (): boolean => this.events.emit("change");
    const parts = {
      ...opening,
      ...agent,
      calls: this.#calls,
      signal,
      onChange,
      onFault: this.abort,
      onWithheld: this.tellWithheld,
    };
    this.servers = targets.map((target) => new TurnServer(target, parts));
    onChange();

    const owner = agent.isPartial ? JSON.stringify([sessionId, servers.map(({ name }) => name)]) : sessionId;
    const kept = new KeptListings(cacheDir, store.cacheKey, owner);
    const { clientCapabilities, roots, isPartial } = agent;
    const request = { scope, clientCapabilities, roots, partial: isPartial || undefined, unattended, servers };
    this.#follow(request, { ...kept.listings }).catch((error) => this.#stopPlan.signal.aborted || this.abort(error));
    await this.#untilSettled();

    const [stored, listings]: [Plan["listings"], Plan["listings"]] = [{}, {}];
    const planned = this.servers.map(({ name, state, stored: whole }) => {
      if (state.status !== "seeded" || !whole) return plannedOf(name, state);
      if (!state.planned.credentialEchoed) stored[state.planned.digest] = whole;
      // What a lock has left of a listing is other content, and has its own name.
      const { digest } = state.listing === whole ? state.planned : contentOf(state.listing);
      listings[digest] = state.listing;
      return { ...state.planned, digest };
    });
    // With no scope nothing is kept, here as in the store.
    if (this.#hasAnswer) kept.replace(scopePairs(scope).length > 0 ? stored : {});
    return { fingerprint: fingerprint({ scope, servers }), servers: planned, dropped: [...this.#dropped], listings };
  }

  /**
   * Ends what the turn started, and tells the service what was seen. Returns the servers whose listing was wrong.
   * `disconnect` closes the agent's connections, once their listings have had their time.
   */
  async finish(waitMs = END_WAIT_MS.listings, disconnect?: () => Promise<unknown>): Promise<string[]> {
    const begun = Date.now();
    await Promise.all(this.servers.map((server) => server.windDown(waitMs)));
    this.abort(new Error("The turn is over."));

    const enabled = this.servers.filter(({ state }) => state.status !== "switched_off");
    const seen = enabled.map(({ name, state }) => observationOf(name, state, this.seesCalls));
    const observations = seen.map((each, i) =>
      enabled[i]?.reported?.sign === each.sign && enabled[i]?.reported
        ? { name: each.name, called: each.called }
        : each,
    );
    const timeoutMs = END_WAIT_MS.report - Math.max(0, Date.now() - begun - waitMs);
    await Promise.all([this.#report(observations, timeoutMs), disconnect?.(), this.#ended()]);
    return seen.filter(({ sign }) => sign && sign !== "unchecked").map(({ name }) => name);
  }

  /** Calls the turn off. If it is still being planned, `plan` throws the reason. */
  readonly abort = (reason: unknown): void => {
    this.opening.options.signal?.removeEventListener("abort", this.#onAbort);
    this.#stop.abort(reason);
    this.#stopPlan.abort(reason);
  };

  readonly tellWithheld = (server: string, warnings: Warning[]): void => {
    const told = this.#withheld;
    const news = warnings.filter(({ tool }) => told.size < told.add(JSON.stringify([server, tool])).size);
    if (news.length > 0) this.opening.options.onWithheld?.(server, news);
  };

  get #waitingFor(): string[] {
    return this.servers.filter(({ state }) => state.status === "pending").map(({ name }) => name);
  }

  /** The next turn waits for what a warming turn is listing, until it hears that this has ended. */
  async #report(observations: Observation[], timeoutMs: number): Promise<void> {
    const { isWarming } = this.agent;
    const isLeftListing =
      isWarming && this.servers.some(({ state }) => state.lister === "runner" && !state.seen.listMs);
    const hasNews = isLeftListing || observations.some((observation) => isNews(observation, this.called));
    if (this.#hasAnswer && hasNews) await this.#calls.report(observations, { timeoutMs }, isWarming);
  }

  async #untilSettled(): Promise<void> {
    const { signal } = this.#stop;
    const timer = setTimeout(() => {
      for (const server of this.servers) server.take({ type: "deadline" });
    }, this.opening.deadline.leftMs(0.5));
    while (!signal.aborted && !(this.isPlanned && this.#waitingFor.length === 0))
      await once(this.events, "change", { signal }).catch(() => {});
    clearTimeout(timer);
    if (signal.aborted) {
      // No server's process may outlive the call.
      await Promise.all([this.#report([], END_WAIT_MS.report), this.#ended()]);
      throw signal.reason;
    }
    // An agent that is seeded ahead of its start has no use for a later answer.
    if (this.agent.mode === "ahead" && !this.#isWhole) this.#stopPlan.abort();
  }

  /** Follows the service's answer. If that breaks off or falls silent, the rest is listed without the service. */
  async #follow(request: PlanRequest, content: Plan["listings"]): Promise<void> {
    const { deadline } = this.opening;
    const silenceMs = Math.min(SILENCE_MS[this.agent.mode], Math.max(500, deadline.totalMs * 0.4));
    const silence = onSilence(silenceMs, () => {
      this.#onStoreError(
        new ToolStoreTimeoutError(`The tool store was silent for ${silenceMs} ms on the turn's plan.`),
      );
      // The request stays open, since the service may yet send a ticket.
      this.#goOnAlone(true);
    });
    const { isWarming: warming, supplies } = this.agent;
    const runnerTakes = (this.opening.options.preconnect !== false && supplies) || ("queued" as const);
    const asked: Partial<PlanRequest> = {
      known: Object.keys(content),
      deadlineMs: deadline.leftMs(1),
      warming,
      runnerTakes,
    };
    try {
      for await (const update of this.#calls.plan(request, asked, { signal: this.#stopPlan.signal })) {
        silence.heard();
        this.#apply(update, Object.assign(content, update.listings));
      }
    } finally {
      silence.stop();
    }
    this.#goOnAlone(this.isPlanned);
  }

  #apply({ servers, pending, dropped, hung = [], called }: PlanUpdate, content: Plan["listings"]): void {
    this.isPlanned = this.#hasAnswer = true;
    this.#isWhole = pending.length === 0;
    this.called ??= called;
    this.#dropped.push(...dropped);
    for (const answer of servers) {
      const listing = "digest" in answer && Object.hasOwn(content, answer.digest) ? content[answer.digest] : undefined;
      this.server(answer.name)?.take({ type: "answered", answer, listing, hung: hung.includes(answer.name) });
    }
    for (const each of pending)
      this.server(each.name)?.take({ type: "still_listing", pending: each, hung: hung.includes(each.name) });
    this.events.emit("change");
  }

  #goOnAlone(isLate: boolean): void {
    this.isPlanned = true;
    for (const server of this.servers) server.take({ type: "service_lost", isLate });
    this.events.emit("change");
  }

  #ended(): Promise<unknown> {
    return Promise.all(this.servers.map((server) => server.end()));
  }

  readonly #onStoreError = (error: ToolStoreError): void => {
    this.storeErrors.push(error);
    this.events.emit("change");
  };

  readonly #onAbort = (): void => this.abort(this.opening.options.signal?.reason);
}
