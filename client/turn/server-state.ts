import type { ErrorCode, KeyPart, Reason, Sign, TakeOver } from "../../core/api/codes.ts";
import type { Failure, Listing, PendingServer, PlannedServer } from "../../core/api/replies.ts";
import type { Observation } from "../../core/api/requests.ts";

// What a turn does about one server, as a pure function. `turn-server.ts` feeds it events and carries out its actions.

const PAST_DEADLINE: Failure = { code: "timeout", message: "The server was not listed by the deadline." };
const HELD_UP: Failure = {
  code: "overloaded",
  message: "The tool store was too busy to have it listed by the deadline.",
};
const HUNG: Failure = { code: "timeout", message: "It hung on the last attempt, and is tried again beside the turn." };

/** How the agent runs: seeded `ahead` of its start, `beside` the plan as Pi does, or `in_process` on our connections. */
export type Mode = "ahead" | "beside" | "in_process";

/** What does not change during the turn. */
export interface Traits {
  mode: Mode;
  isCommand: boolean;
  /** The server is listed elsewhere than where the agent connects, so the agent's connection supplies no listing. */
  hasConnectUrl: boolean;
  /** The agent was told to connect only for a call. */
  connectsOnlyToCall: boolean;
  /** The agent takes over the connection with which the runner lists it. */
  isHandedOver: boolean;
  /**
   * The agent's connection cannot stand in for the runner's listing: a lock has to be applied before it connects, or it
   * has a credential that we could not find in the listing.
   */
  needsListing?: boolean;
  /** The runner can get a new credential for it. */
  canRenew: boolean;
  /** The policy allows it no tool, so an empty list is no surprise. */
  offersNothing?: boolean;
}

/** A listing, and the plan's entry for it. */
export interface Seed {
  planned: Extract<PlannedServer, { digest: string }>;
  listing: Listing;
}

type Status =
  /** The turn waits for it. */
  | { status: "pending" }
  | ({ status: "seeded" } & Seed)
  /** The agent connects by itself, and that connection supplies the listing. */
  | { status: "left_to_agent" }
  | { status: "unavailable"; error: Failure }
  | { status: "switched_off" };

export type ServerState = Status & {
  traits: Traits;
  /** Who is to make its next listing. */
  lister: "service" | "runner" | "agent";
  /** Why it has to be listed. Until the service says, that is for want of the service. */
  why: { reason: Reason; changedParts?: KeyPart[] };
  /** The server timed out on the session's last attempt, so this turn does not wait for it. */
  hung: boolean;
  /** How long the service took over it before. */
  expectedMs?: number;
  /** How the service last spoke to it. */
  era?: PendingServer["era"];
  /** The service has cost the runner time, so a missed deadline is not blamed on the server. */
  isHeldUp?: boolean;
  /** From the turn's start until the listing was there, or was given up on. */
  ms: number;
  /** The listing is in doubt, and is compared with the server's beside the turn. */
  isInDoubt?: boolean;
  /** The last listing that the agent's connection has supplied. */
  supplied?: { digest: string; isUploaded: boolean };
  /** For the turn's report to the service. */
  seen: Omit<Observation, "name">;
};

export type ServerEvent =
  // From the service.
  | { type: "answered"; answer: PlannedServer; listing?: Listing; hung?: boolean }
  | { type: "still_listing"; pending: PendingServer; hung?: boolean }
  | { type: "service_lost"; isLate: boolean }
  // From the runner.
  | { type: "deadline" }
  | { type: "admitted" }
  | ({ type: "listed"; listMs: number } & Seed)
  | { type: "not_listed"; failure: Failure }
  | { type: "uploaded" }
  // From the agent's connection.
  | { type: "supplied"; digest: string; listMs: number; isWrong: boolean }
  | { type: "checked"; sign?: Sign }
  | { type: "failed"; code: ErrorCode }
  | { type: "other_capabilities" }
  | { type: "called" };

/** To `list` on the runner, to `enter_gate` for the agent, or to `upload` what the agent has supplied. */
export type Step = { state: ServerState; action?: "list" | "enter_gate" | "upload" };

export function firstState(traits: Traits, reason: Reason, isDisabled: boolean): ServerState {
  const status = isDisabled ? "switched_off" : "pending";
  return { status, traits, lister: "service", why: { reason }, hung: false, ms: 0, seen: {} };
}

/** `nowMs` counts from the turn's start. */
export function nextState(before: ServerState, event: ServerEvent, nowMs: number): Step {
  if (before.status === "switched_off") return { state: before };
  const { state, action } = stepOf("hung" in event && event.hung ? { ...before, hung: true } : before, event);
  const isFirstSupply = state.status !== "seeded" && state.supplied && !before.supplied;
  return { state: state.status !== before.status || isFirstSupply ? { ...state, ms: nowMs } : state, action };
}

function stepOf(state: ServerState, event: ServerEvent): Step {
  switch (event.type) {
    case "answered":
      return onAnswer(state, event.answer, event.listing);
    case "still_listing":
      return onStillListing(state, event.pending);
    case "service_lost":
      if (state.status !== "pending") return { state };
      return event.isLate ? takeOver(heldUp(state), "fallback") : takeOver(state, "now");
    case "deadline":
      return state.status === "pending" ? giveUp(state, PAST_DEADLINE) : { state };
    case "admitted":
      return { state: settle(state, { status: "left_to_agent" }) };
    case "listed":
      return { state: seed(see(state, { listMs: event.listMs, error: undefined }), event.planned, event.listing) };
    case "not_listed":
      return giveUp(withFailure(state, event.failure.code), event.failure);
    case "uploaded":
      return { state: { ...state, supplied: state.supplied && { ...state.supplied, isUploaded: true } } };
    case "supplied":
      return onSupplied(state, event);
    case "checked":
      return { state: withSign(state.isInDoubt && !event.sign ? see(state, { checked: true }) : state, event.sign) };
    case "other_capabilities":
      if (state.lister !== "agent" || state.supplied) return { state };
      return { state: { ...state, lister: "runner" }, action: "list" };
    case "failed":
      return { state: withFailure(state, event.code) };
    case "called":
      return { state: see(state, { called: true }) };
  }
}

function onAnswer(before: ServerState, answer: PlannedServer, listing: Listing | undefined): Step {
  const changedParts = "changedParts" in answer ? answer.changedParts : undefined;
  const era = ("era" in answer && answer.era) || before.era;
  const state = "reason" in answer ? { ...before, era, why: { reason: answer.reason, changedParts } } : before;
  const told = "takeOver" in answer ? answer.takeOver : undefined;
  if (answer.status === "unavailable") {
    const { code } = answer.error;
    const occasion = told ?? secondChance(code, state.traits);
    if (occasion) return takeOver(code === "overloaded" ? heldUp(state) : state, occasion);
    return state.lister === "service" ? giveUp(state, answer.error) : { state };
  }
  // With no word from the service, it has named a listing and not sent it.
  if (!("digest" in answer) || !listing) return takeOver(state, told === "now" ? told : "fallback");

  const hasTimedOut = answer.status === "stale" && answer.error?.code === "timeout";
  const seeded = seed(hasTimedOut ? see(state, { error: "timeout" }) : state, answer, listing);
  if (told === "renew") return takeOver(seeded, told);
  // A gateway may list no tool while it starts, and a server with no tools is never called.
  const isEmpty = listing.tools.length + listing.warnings.length === 0 && !state.traits.offersNothing;
  const isInDoubt = seeded !== state && answer.status === "reused" && (told === "check" || isEmpty);
  return isInDoubt ? takeOver({ ...seeded, isInDoubt }, "check") : { state: seeded };
}

/** The failures that this runner can get past, which the service cannot know. */
function secondChance(code: ErrorCode, { canRenew, mode }: Traits): TakeOver | undefined {
  if (code === "auth_required" && canRenew) return "now";
  // Over a connection of our own, the tools are of use even where the resources cannot be listed.
  return code === "incomplete" && mode === "in_process" ? "fallback" : undefined;
}

function onStillListing(before: ServerState, pending: PendingServer): Step {
  const { reason, changedParts, expectedMs, era } = pending;
  // Pi may set itself up meanwhile, and would then start a command of its own beside ours.
  const traits = { ...before.traits, isHandedOver: before.traits.isHandedOver && before.traits.mode === "in_process" };
  const state = { ...before, traits, why: { reason, changedParts }, expectedMs, era };
  if (state.status !== "pending") return { state };
  if (state.hung) return giveUp(state, HUNG);
  return pending.takeOver ? takeOver(heldUp(state), pending.takeOver) : { state };
}

function onSupplied(
  before: ServerState,
  { digest, listMs, isWrong }: Extract<ServerEvent, { type: "supplied" }>,
): Step {
  if (before.lister !== "agent") return { state: before };
  const { supplied, seen } = before;
  // What a call has switched on must not reach the next turn, so a list that differs after one only prompts a new listing.
  if (seen.called && (isWrong || supplied)) return { state: isWrong ? withSign(before, "changed") : before };
  const state = see(before, { listMs: seen.listMs ?? listMs, error: undefined });
  if (!supplied?.isUploaded) return { state: { ...state, supplied: { digest, isUploaded: false } }, action: "upload" };
  // One ticket dates all of a turn's uploads alike, so a second could not replace the first.
  const sign = supplied.digest === digest ? undefined : "changed";
  return { state: seen.sign === "refused" ? state : see(state, { sign, digest: supplied.digest }) };
}

/** Has a server listed without the service. */
function takeOver(state: ServerState, occasion: TakeOver): Step {
  if (state.lister !== "service") return { state };
  if (listerOf(state.traits, occasion) === "runner") {
    const taken: ServerState = { ...state, lister: "runner" };
    return { state: state.hung ? giveUp(taken, HUNG).state : taken, action: "list" };
  }
  const left: ServerState = { ...state, lister: "agent" };
  if (state.traits.isCommand && state.status === "pending" && !state.hung) return { state: left, action: "enter_gate" };
  return { state: settle(left, { status: "left_to_agent" }) };
}

/** Whether the runner lists a server that it has taken over, or the agent's own connection. The first row that holds decides. */
function listerOf(traits: Traits, occasion: TakeOver): "runner" | "agent" {
  const isSeeded = occasion === "renew" || occasion === "check";
  // The agent's connection comes too late, or shows something else than what is to be listed.
  if (traits.mode === "ahead" || traits.hasConnectUrl || traits.needsListing) return "runner";
  if (isSeeded && traits.mode === "beside" && traits.connectsOnlyToCall) return "runner";
  if (traits.isHandedOver) return isSeeded ? "agent" : "runner";
  // Pi needs a process of its own for its calls, and a command is started once.
  if (traits.isCommand) return "agent";
  // By the time that the service has failed, Pi is up and as quick as the runner. Otherwise the runner lists while Pi boots.
  return occasion === "fallback" || occasion === "check" ? "agent" : "runner";
}

function giveUp(before: ServerState, error: Failure): Step {
  const state = settle(before, {
    status: "unavailable",
    error: error === PAST_DEADLINE && before.isHeldUp ? HELD_UP : error,
  });
  if (error.code !== "timeout") return { state };
  const timedOut = withFailure(state, "timeout");
  // An agent that is running may yet reach what the service cannot.
  return state.traits.mode === "ahead" ? { state: timedOut } : takeOver(timedOut, "fallback");
}

function heldUp(state: ServerState): ServerState {
  return state.lister === "service" ? { ...state, isHeldUp: true } : state;
}

/** The first answer stands, unless it had no listing and a later one has. */
function settle(state: ServerState, status: Status): ServerState {
  const isNews = state.status === "pending" || (status.status === "seeded" && state.status !== "seeded");
  return isNews ? { ...state, ...status } : state;
}

function seed(state: ServerState, planned: Seed["planned"], listing: Listing): ServerState {
  if (state.status === "seeded") return state;
  const lister = state.lister === "agent" && !state.supplied ? "service" : state.lister;
  const seen = planned.status === "stale" ? state.seen : { ...state.seen, error: undefined };
  return settle({ ...state, lister, seen }, { status: "seeded", planned, listing });
}

/** A refusal stands, whatever is seen after it. With no `sign` the lists were the same, which explains no failed call. */
function withSign(state: ServerState, sign: Sign | undefined): ServerState {
  const hasListing = state.status === "seeded" || (sign === "refused" && state.seen.listMs !== undefined);
  const stands = state.seen.sign === "refused" || (state.seen.sign === "unknown_tool" && sign !== "refused");
  return hasListing && !stands ? see(state, { sign }) : state;
}

function withFailure(before: ServerState, code: ErrorCode): ServerState {
  const state = code === "auth_required" || code === "forbidden" ? withSign(before, "refused") : before;
  // A time-out makes the next turn go on without the server, which is no gain where there is a listing to start from.
  return code === "timeout" && (state.status === "seeded" || state.isHeldUp) ? state : see(state, { error: code });
}

function see(state: ServerState, news: ServerState["seen"]): ServerState {
  return { ...state, seen: { ...state.seen, ...news } };
}
