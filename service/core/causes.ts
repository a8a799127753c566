import type { ErrorCode, KeyPart, Reason, Use } from "./codes.ts";

/** What is in no plan, but is found in the stats or in a session. */
export type Finding = "ttl_zero" | "never_changes" | "slow" | "unfinished" | "not_uploaded" | "often_wrong";
export type Cause = Reason | ErrorCode | Finding;

/** What is known of a caller and its server, by which a remedy is chosen. */
export type Habit = Use | KeyPart | "expired";

interface Explanation {
  meaning: string;
  remedy: string;
  /** Remedies that take its place where the caller has all their habits. */
  fitted?: [habits: Habit[], remedy: string][];
}

const WARM = "Run `warm` when a chat opens or resumes";
const FOR_MAX_AGE = "Use `optimistic`, or raise `TOOL_STORE_MAX_AGE_MS`.";
const SHARE = 'its tokens with `share: "scope"`';
/** An optimistic listing is waited for only once it is a day old. */
const AFTER_A_DAY: [Habit[], string] = [["optimistic"], `Its listing was over a day old. ${WARM}.`];

/**
 * Why a turn waits, and what to do about it. The API's advice, the dashboard, `inspect` and docs/causes.md all come
 * from here; run `npm run docs` after a change.
 */
export const CAUSES: Record<Cause, Explanation> = {
  first_seen: {
    meaning: "The session held nothing for the server: it was new, had idled out, or the last listing had failed.",
    remedy: "Use `optimistic`, so that a known speaker's new session starts warm.",
    fitted: [
      [["token"], `Use \`optimistic\` and mint ${SHARE}, so that a known speaker's new session starts warm.`],
      [["optimistic", "token"], `Mint ${SHARE}, so that a known speaker's new session starts warm.`],
      [
        ["optimistic"],
        `${WARM}, since a new speaker has no listing to start from. If the speakers are not new, take out of the scope any value that changes by itself.`,
      ],
    ],
  },
  no_scope: {
    meaning: "The plan had no scope, so nothing could be reused or kept.",
    remedy: "Give the runner a scope, such as `--scope speaker=u1`.",
  },
  scope_changed: {
    meaning: "The speaker or their permissions changed.",
    remedy:
      "Where speakers take turns, use `optimistic`. Otherwise look in the scope for a value that changes by itself.",
    fitted: [
      [
        ["optimistic"],
        "A session keeps the listings of 8 scopes. Take out of the scope any value that changes by itself.",
      ],
    ],
  },
  server_removed: {
    meaning: "The server was no longer in the plan.",
    remedy: "Send the same servers on every turn. A caller of the REST API can say `partial`.",
  },
  server_changed: {
    meaning:
      "The server's URL, command, program, folder, type, headers, tool policy, client capabilities or roots changed.",
    remedy: "Keep that part the same on every turn.",
    fitted: [
      [
        ["headers"],
        "If the tools do not depend on that header, name it in `volatileHeaders`. That list replaces the default one, so also name `authorization` and any other header that changes.",
      ],
      [["folder"], "If the tools do not depend on the folder, set `volatileCwd: true` under its `toolStore`."],
      [
        ["command"],
        "Keep its command, arguments and scripts the same. Name every variable that changes, credentials too, in `volatileEnv`.",
      ],
    ],
  },
  not_configured: {
    meaning: "The server was disabled for the turn.",
    remedy: "Leave it enabled between turns.",
  },
  url_changed: {
    meaning: "The server was to be listed at another `connectUrl`.",
    remedy: "Give the proxy a fixed address.",
  },
  invalidated: {
    meaning: "An invalidation covered the listing, a runner found it wrong, or its session was deleted.",
    remedy: "Invalidate more narrowly. If the log shows no invalidation and no report, Redis is losing keys.",
  },
  refresh_requested: {
    meaning: "The caller asked for a fresh listing.",
    remedy: "Do not set `refresh` on every turn.",
  },
  credential_echoed: {
    meaning: "The listing holds one of the server's credentials, or a value that looks like one, so it is never kept.",
    remedy: "Have the server leave that value out of its tools, resources, prompts and instructions.",
  },
  server_ttl: {
    meaning: "The server's own `ttlMs` ran out.",
    remedy: "Raise `ttlMs` on the server, or use `optimistic` or `minTtlMs`.",
    fitted: [AFTER_A_DAY],
  },
  expired: {
    meaning: "The listing reached the service's maximum age.",
    remedy: FOR_MAX_AGE,
    fitted: [AFTER_A_DAY],
  },
  evicted: {
    meaning: "The store was full and made room.",
    remedy: "Raise `TOOL_STORE_MAX_SESSIONS` or `TOOL_STORE_MAX_BYTES`, whichever `store_fill_ratio` shows as full.",
  },
  refused: {
    meaning: "The server answered this scope with a 401 or 403.",
    remedy: "Use tokens that outlast a turn, and take the server away from callers who have lost their rights.",
  },
  store_unavailable: {
    meaning: "Redis could not be reached, so nothing could be reused.",
    remedy: 'Find the cause in the log, under "store is down". Reuse resumes by itself.',
  },

  auth_required: {
    meaning: "The server answered 401.",
    remedy: "Send it a valid credential.",
  },
  forbidden: {
    meaning: "The server answered 403.",
    remedy: "Grant the caller access, or take the server out of its turns.",
  },
  rate_limited: {
    meaning: "The server answered 429.",
    remedy: "List it less often, with `minTtlMs`, or have its limit raised.",
  },
  http_error: {
    meaning: "The server answered with an error status other than 401, 403 or 429.",
    remedy: "Check its URL, and tell its owner. `staleIfErrorMs` keeps its tools through a 5xx.",
  },
  unreachable: {
    meaning: "The server could not be reached, or hung up.",
    remedy: 'Check its address, or its command. If only the runner can reach it, set `listBy: "runner"`.',
  },
  timeout: {
    meaning: "The server was not listed by the plan's deadline, or within 30 s.",
    remedy: "Raise `deadlineMs`, or have its owner speed it up.",
  },
  protocol_error: {
    meaning: "The server's answer was not valid MCP, was a JSON-RPC error, or repeated a cursor.",
    remedy: "Check that the URL is its MCP endpoint. `mcp-tool-store plan` prints the fault.",
  },
  incomplete: {
    meaning: "A part of the listing could not be had. Partial listings are never returned.",
    remedy: "Tell its owner. A caller of the REST API can leave that part out with `lists`.",
  },
  too_large: {
    meaning: "The listing is past a limit.",
    remedy: "Have the server list less. A caller of the REST API can leave resources and prompts out with `lists`.",
  },
  egress_denied: {
    meaning: "The service may not dial the address, or it redirects to another origin.",
    remedy: 'Add its host to `TOOL_STORE_ALLOW_HOSTS`, or set `listBy: "runner"`.',
  },
  overloaded: {
    meaning: "The replica had no room for the listing.",
    remedy:
      "Add replicas. If `cold_plans_waiting` stays at 0, raising `TOOL_STORE_MAX_LISTINGS` helps too. A caller can try after `retryAfterMs`, or list it itself.",
  },

  ttl_zero: {
    meaning: "The server says `ttlMs: 0`, as the official SDKs do unless configured, so it is listed on every turn.",
    remedy: "Set `ttlMs` on the server, or use `optimistic` or `minTtlMs`.",
    fitted: [AFTER_A_DAY],
  },
  never_changes: {
    meaning: "Turns waited for an expired listing, and it was the same each time.",
    remedy: "Use `optimistic` or `minTtlMs`.",
    fitted: [[["expired"], FOR_MAX_AGE], AFTER_A_DAY, [["optimistic", "expired"], AFTER_A_DAY[1]]],
  },
  slow: {
    meaning: "The server usually takes 2 s to list, or 400 ms and three times as long as the others.",
    remedy: "Use `optimistic`, so that it is listed beside the turn, or have its owner speed it up.",
    fitted: [[["optimistic"], `${WARM}, or have its owner speed it up.`]],
  },
  unfinished: {
    meaning: "The service's listing has not ended. If the turn is over, it timed out or found the replica full.",
    remedy: "Raise `deadlineMs`. The listing is kept if it ends within 30 s.",
  },
  not_uploaded: {
    meaning: "The runner was told to list the server, and uploaded nothing.",
    remedy: "Upload its listing with the plan's ticket. With our runner, let the turn finish before its process ends.",
  },
  often_wrong: {
    meaning: "Runners found the listing wrong during their turns.",
    remedy: "Put all that decides its tools into the scope, and lower its `minTtlMs`.",
  },
};

/** The remedies that fit these habits best, or else the general one. */
export function remedyFor(cause: Cause, habits: readonly Habit[] = []): string {
  // A later replica may tell of a cause that is not known here.
  const { remedy = "", fitted = [] } = CAUSES[cause] ?? {};
  const fitting = fitted.filter(([needed]) => needed.every((habit) => habits.includes(habit)));
  const closest = Math.max(...fitting.map(([needed]) => needed.length));
  return fitting.flatMap(([needed, text]) => (needed.length === closest ? text : [])).join(" ") || remedy;
}

/** `ttlMs: 0` is no ordinary expiry: it comes on every turn. */
export function causeOf(reason: Reason, ttlMs: number | undefined): Cause {
  return reason === "server_ttl" && ttlMs === 0 ? "ttl_zero" : reason;
}
