import { failureOf, ListingError } from "../../core/api/failure.ts";
import { LIMITS } from "../../core/api/limits.ts";
import type { Listing, Warning } from "../../core/api/replies.ts";
import type { Observation, RawListing } from "../../core/api/requests.ts";
import { scopePairs } from "../../core/api/scope.ts";
import { traceparentOf } from "../../core/api/traceparent.ts";
import { cleanListing } from "../../core/listing/clean-listing.ts";
import { contentOf } from "../../core/listing/content.ts";
import type { Hints } from "../../core/listing/freshness.ts";
import { policyOf } from "../../core/listing/policy.ts";
import { echoesAny } from "../../core/listing/secrets.ts";
import type { Connection } from "../../core/mcp/connect.ts";
import type { JsonObject } from "../../core/text/json.ts";
import { rounded } from "../../core/text/long-numbers.ts";
import { settleWithin } from "../../core/time/settle-within.ts";
import { Flow } from "../files/valve.ts";
import { END_WAIT_MS } from "./deadline.ts";
import { driftOf } from "./drift.ts";
import { type Opening, rootOf } from "./opening.ts";
import { PolicyCheck, pinsOf } from "./policy-check.ts";
import type { ReachOptions, Shown } from "./reach/reach.ts";
import { enterGate, type LeaveGate } from "./reach/start-gate.ts";
import { secretsFor, type Target } from "./reach/targets.ts";
import { observationOf } from "./report.ts";
import { firstState, type Mode, nextState, type Seed, type ServerEvent, type ServerState } from "./server-state.ts";
import type { StoreCalls } from "./store-calls.ts";

/** A server may announce more tools just after it has started, so the agent's listing has to stand still this long. */
const STEADY_MS = 1_000;

interface TurnParts extends Opening, Pick<ReachOptions, "clientCapabilities" | "roots"> {
  commandCapabilities?: JsonObject;
  flows?: Map<string, Flow>;
  whenAsked?(server: string): Promise<boolean>;
  mode: Mode;
  startsEarly?: string[];
  keepsFields?: string[];
  keepsDigits?: boolean;
  calls: StoreCalls;
  /** The end of the turn. */
  signal: AbortSignal;
  onChange(): void;
  onWithheld(server: string, warnings: Warning[]): void;
  /** Told of an error that is a fault of ours, or of the caller's. */
  onFault(error: unknown): void;
}

/** One server of a turn. It holds the server's state, and does what `nextState` says. */
export class TurnServer {
  readonly name: string;
  readonly check: PolicyCheck;
  readonly flow: Flow;
  /** The outcome of its check has been reported, ahead of the turn's end. */
  reported: Observation | undefined;
  /** The `initialize` parameters of the agent, once it has asked for this server. */
  client: JsonObject | undefined;
  /** The listing as the store has it, before the lock is applied. */
  stored: Listing | undefined;
  /** The connection over which the runner has listed it, for the agent to take over. */
  connection: Connection | undefined;
  /** Resolves when it is known whether there will be that connection. */
  connecting: Promise<unknown> | undefined;
  #state: ServerState;
  readonly #work = new Set<Promise<unknown>>();
  #leaveGate: LeaveGate | undefined;
  #steady: { upload(): void; timer: NodeJS.Timeout } | undefined;

  constructor(
    readonly target: Target,
    private readonly turn: TurnParts,
  ) {
    const { server, launch } = target;
    const { mode, options, lock, keepsFields } = turn;
    const hasConnectUrl = !launch && server.connectUrl !== undefined;
    const traits = {
      mode,
      isCommand: Boolean(launch),
      hasConnectUrl,
      connectsOnlyToCall: options.preconnect === false,
      isHandedOver: !hasConnectUrl && (mode === "in_process" || turn.startsEarly?.includes(server.name) === true),
      needsListing: (lock !== undefined && keepsFields !== undefined) || (mode === "beside" && target.hasCommandValues),
      offersNothing: server.allowedTools?.length === 0,
      canRenew: target.credentials !== undefined,
    };
    const reason = scopePairs(options.scope).length > 0 ? "store_unavailable" : "no_scope";
    this.name = server.name;
    this.flow = turn.flows?.get(server.name) ?? new Flow();
    const pins = lock && pinsOf(lock.get(server.name), keepsFields);
    this.check = new PolicyCheck(
      policyOf(server, options.unattended ?? false),
      pins,
      () => secretsFor(target),
      (warnings) => turn.onWithheld(this.name, warnings),
    );
    this.#state = firstState(traits, reason, server.disabled === true);
  }

  get state(): ServerState {
    return this.#state;
  }

  get listing(): Listing | undefined {
    return this.#state.status === "seeded" ? this.#state.listing : undefined;
  }

  /** An agent in JavaScript has no use for the digits of a long number, and would take our form of it for text. */
  asAgentReads<T extends object>(value: T): T {
    return this.turn.keepsDigits ? value : rounded(value);
  }

  get reachOptions(): ReachOptions {
    const { clientCapabilities, commandCapabilities, roots, context, cacheDir, options, signal } = this.turn;
    const traceparent = traceparentOf(options.traceparent);
    const env = { ...context.env, ...context.added };
    // Pi keeps a command's stderr off the screen.
    const showsStderr = this.turn.mode === "in_process";
    return {
      clientCapabilities: (this.target.launch && commandCapabilities) ?? clientCapabilities,
      client: this.client,
      roots,
      knownEra: this.#state.era,
      env,
      showsStderr,
      flow: this.flow,
      cacheDir,
      traceparent,
      signal,
      timeoutMs: LIMITS.deadlineMs,
    };
  }

  /** The only way in which its state changes. Returns whether the agent's listing is to be uploaded. */
  take(event: ServerEvent): boolean {
    const { state, action } = nextState(this.#state, this.#underLock(event), this.turn.deadline.spentMs);
    this.#state = state;
    if (action === "list") {
      const listing = this.track(this.#list());
      if (this.#listsForAgent) this.connecting = listing;
    }
    if (action === "enter_gate") this.track(this.#enterGate());
    // After a time-out the agent's start goes on, and may still be downloading.
    if (event.type === "failed" && event.code !== "timeout")
      this.#leave({ code: event.code, message: "The command failed when it was last started." });
    this.turn.onChange();
    return action === "upload";
  }

  /**
   * Takes the lists that the agent's connection has shown, to store them or to check the seed by. Returns the parts
   * that were wrong. `seed` is for an agent that keeps only some fields: the seed as that agent keeps it.
   */
  observe({ listing, hints, isPartial }: Shown, listMs: number, seed: RawListing | undefined = this.listing): string[] {
    this.#leave("started");
    this.check.offered(listing.tools);
    try {
      const drift = seed ? driftOf(seed, this.asAgentReads(listing), this.check, !this.target.launch) : [];
      const isWrong = drift.length > 0;
      if (this.#state.lister !== "agent" || this.#state.isInDoubt || isPartial)
        this.take({ type: "checked", sign: isWrong ? "changed" : undefined });
      else if (this.take({ type: "supplied", digest: this.#clean(listing).digest, listMs, isWrong }))
        this.#uploadOnceSteady(listing, hints);
      return drift;
    } catch (error) {
      this.take({ type: "failed", code: failureOf(error).code });
      return [];
    }
  }

  /** The turn's end waits a moment for such work. */
  track(work: Promise<unknown>): Promise<unknown> {
    const tracked = work.catch(this.turn.onFault).finally(() => this.#work.delete(tracked));
    this.#work.add(tracked);
    return tracked;
  }

  /** Resolves when no work is under way. */
  async idle(): Promise<void> {
    while (this.#work.size > 0) await Promise.all(this.#work);
  }

  /** Lets listings and uploads finish. To wait for a server that is known to hang would cost every turn. */
  async windDown(waitMs: number): Promise<void> {
    const endsAt = Date.now() + waitMs;
    this.#steady?.upload();
    if (!this.#state.hung || this.#state.supplied) await settleWithin(this.idle(), waitMs);
    this.#steady?.upload();
    if (this.#state.supplied) await settleWithin(this.idle(), Math.max(endsAt - Date.now(), END_WAIT_MS.report / 2));
  }

  /** For when the turn's signal has been aborted. */
  async end(): Promise<void> {
    await this.idle();
    this.#leave("called_off");
    await this.connection?.close();
  }

  /** Every listing comes in through here, so nothing after it sees what the lock withholds. */
  #underLock(event: ServerEvent): ServerEvent {
    if (!("listing" in event) || !event.listing || this.#state.status === "seeded") return event;
    this.stored = event.listing;
    this.check.offered(event.listing.tools);
    return { ...event, listing: this.check.underLock(this.asAgentReads(event.listing)) };
  }

  /** Whether the runner's listing is made over a connection that the agent will take over. */
  get #listsForAgent(): boolean {
    return this.#state.traits.isHandedOver && (this.#state.status !== "seeded" || this.turn.mode === "beside");
  }

  async #list(): Promise<void> {
    const { mode, deadline, signal } = this.turn;
    // Where the turn goes on beside it, a listing may outlast the deadline, so that a first download can finish.
    const holdsUpAgent = mode === "ahead" && this.#state.status === "pending";
    const { list, listAndStay } = await import("./reach/reach.ts");
    if (this.target.launch && (await this.turn.whenAsked?.(this.name)) === false) return;
    const options = { ...this.reachOptions, ...(holdsUpAgent && { timeoutMs: deadline.leftMs(2) }) };
    const stays = this.#listsForAgent;
    const listedAt = Date.now();
    try {
      const shown: Shown & { connection?: Connection } = await (stays ? listAndStay : list)(this.target, options);
      this.connection ??= shown.connection;
      if (this.#state.isInDoubt) return await this.#compare(shown);
      const [{ listing, digest }, listMs] = [this.#clean(shown.listing), Date.now() - listedAt];
      const { ttlMs, cacheScope } = shown.hints;
      const hints = { ttlMs, cacheScope, credentialEchoed: this.#echoes(shown.listing) || undefined };
      const own = { name: this.name, ...this.#state.why, digest, listedAt, expiresAt: listedAt, ...hints };
      const listed = { type: "listed", planned: { ...own, status: "listed" }, listing, listMs } as const;
      // An agent on our own connection starts at once. Any other gets the listing as the service has stored it, which
      // keeps the order of its tools from turn to turn.
      if (stays) this.take(listed);
      const timeoutMs = this.#state.status === "pending" ? deadline.leftMs(1) : undefined;
      const stored = shown.isPartial ? undefined : await this.#upload(shown.listing, shown.hints, timeoutMs);
      if (!stays) this.take({ ...listed, ...stored });
    } catch (error) {
      if (!signal.aborted) this.take({ type: "not_listed", failure: failureOf(error) });
    }
  }

  /** The caller of a turn that was prepared ahead may never finish it, so such a turn reports its check at once. */
  async #compare(shown: Shown): Promise<void> {
    const { mode, calls, signal } = this.turn;
    this.observe(shown, 0);
    if (mode !== "ahead") return;
    const observation = observationOf(this.name, this.#state, false);
    await calls.report([observation], { signal });
    this.reported = observation;
  }

  /** The gate is held until the agent's connection shows how the start went, or for as long as a start may take. */
  async #enterGate(): Promise<void> {
    const { cacheDir, signal } = this.turn;
    try {
      this.#leaveGate = await enterGate(this.target, cacheDir, { signal, endsAt: Date.now() + LIMITS.deadlineMs });
      setTimeout(() => this.#leave("called_off"), LIMITS.deadlineMs).unref();
      if (this.#state.supplied) this.#leave("started");
      this.take({ type: "admitted" });
    } catch (error) {
      if (error instanceof ListingError) this.take({ type: "not_listed", failure: error.failure });
    }
  }

  #leave(outcome: Parameters<LeaveGate>[0]): void {
    this.#leaveGate?.(outcome);
    this.#leaveGate = undefined;
  }

  #uploadOnceSteady(sent: RawListing, hints: Hints): void {
    clearTimeout(this.#steady?.timer);
    const upload = (): void => {
      clearTimeout(this.#steady?.timer);
      this.#steady = undefined;
      this.take({ type: "uploaded" });
      this.track(this.#upload(sent, hints));
    };
    this.#steady = { upload, timer: setTimeout(upload, STEADY_MS).unref() };
  }

  /** Unfiltered, so that the service can name what it withholds. Of one that holds a credential it learns only that. */
  async #upload(sent: RawListing, given: Hints, timeoutMs?: number): Promise<Seed | undefined> {
    const { calls, signal, roots, context } = this.turn;
    // With `volatileCwd` the folder does not count, also where it is the command's one root.
    const isRootVolatile =
      this.target.launch?.cwdHash === "" && String(roots?.map(({ uri }) => uri)) === rootOf(context.cwd).uri;
    const hints = isRootVolatile ? { ...given, usedRoots: undefined } : given;
    if (!this.#echoes(sent)) return calls.upload(this.name, sent, hints, { signal, timeoutMs });
    await calls.upload(this.name, { tools: [] }, { ...hints, credentialEchoed: true }, { signal, timeoutMs });
    return undefined;
  }

  #echoes(sent: RawListing): boolean {
    return echoesAny(JSON.stringify(sent), secretsFor(this.target));
  }

  #clean(sent: RawListing): { listing: Listing; digest: string } {
    const listing = cleanListing(sent, this.check.policy, !this.target.launch);
    return { listing, digest: contentOf(listing).digest };
  }
}
