import type { ErrorCode, Reason } from "./codes.ts";

/** What is in no plan, but is found in the stats or in a session. */
type Finding = "ttl_zero" | "never_changes" | "restless" | "slow" | "unfinished" | "not_uploaded" | "often_wrong";
export type Cause = Reason | ErrorCode | Finding;

const OPTIMISTIC = "give the runner `--optimistic`";
const WARM = "run `warm` with the turn's flags when a chat opens or resumes";
const MIN_TTL = "set `minTtlMs` under the server's `toolStore` in mcp.json";
const OVER_A_DAY = `For turns over a day apart, ${WARM}.`;
const LIST_BY_RUNNER = 'set `listBy: "runner"` under its `toolStore` in mcp.json';

/**
 * Why a turn waits, and what to do about it. The API's advice, the dashboard, `inspect` and docs/causes.md all come
 * from here; run `npm run docs` after a change.
 */
export const CAUSES: Record<Cause, { meaning: string; remedy: string }> = {
  first_seen: {
    meaning: "The session held nothing for the server: it was new, had idled out, or the last listing had failed.",
    remedy: `For a known speaker's new session, ${OPTIMISTIC}, and mint any session token with \`--share scope\`. For a new speaker, ${WARM}. Take out of the scope any value that changes by itself.`,
  },
  no_scope: {
    meaning: "The plan had no scope, so nothing could be reused or kept.",
    remedy: "Give the runner a scope, such as `--scope speaker=u1`.",
  },
  scope_changed: {
    meaning: "The speaker or their permissions changed.",
    remedy: `Where up to 8 speakers take turns, ${OPTIMISTIC}. Take out of the scope any value that changes by itself.`,
  },
  server_removed: {
    meaning: "The server was no longer in the plan.",
    remedy: "Send the same servers on every turn. A caller of the REST API can say `partial`.",
  },
  server_changed: {
    meaning:
      "The server's URL, command, program, folder, type, headers, tool policy, client capabilities or roots changed.",
    remedy:
      "Keep that part the same on every turn. If the tools do not depend on it, say so under the server's `toolStore` in mcp.json: `volatileCwd: true` for the folder, `volatileHeaders` for headers, or `volatileEnv` for variables. Such a list replaces the default one, so name the credentials in it too.",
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
    remedy: `Have the server raise its \`ttlMs\`, or ${OPTIMISTIC}, or ${MIN_TTL}. ${OVER_A_DAY}`,
  },
  expired: {
    meaning: "The listing reached the service's maximum age.",
    remedy: `Raise \`TOOL_STORE_MAX_AGE_MS\` on the service, or ${OPTIMISTIC}. ${OVER_A_DAY}`,
  },
  evicted: {
    meaning: "The store was full and made room.",
    remedy:
      "Raise `TOOL_STORE_MAX_SESSIONS` or `TOOL_STORE_MAX_BYTES` on the service, whichever `store_fill_ratio` shows as full.",
  },
  refused: {
    meaning: "The server answered this scope with a 401 or 403.",
    remedy: "Use tokens that outlast a turn, and take the server away from callers who have lost their rights.",
  },
  store_unavailable: {
    meaning: "The service or its Redis could not be reached, so nothing could be reused.",
    remedy:
      'Start the service if it is not running. Otherwise find the cause in its log, under "store is down". Reuse resumes by itself.',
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
    remedy: `Have its limit raised, or ${MIN_TTL}, so that it is listed less often.`,
  },
  http_error: {
    meaning: "The server answered with an error status other than 401, 403 or 429.",
    remedy:
      "Check its URL, and tell its owner. `staleIfErrorMs`, under its `toolStore` in mcp.json, keeps its tools through a 5xx.",
  },
  unreachable: {
    meaning: "The server could not be reached, or hung up.",
    remedy: `Check its address, or its command. If only the runner can reach it, ${LIST_BY_RUNNER}.`,
  },
  timeout: {
    meaning: "The server was not listed by the plan's deadline, or within 30 s.",
    remedy: "Raise the runner's `--deadline-ms`, or have the server's owner speed it up.",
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
    remedy: `Add its host to \`TOOL_STORE_ALLOW_HOSTS\` on the service, or ${LIST_BY_RUNNER}.`,
  },
  overloaded: {
    meaning: "The replica had no room for the listing.",
    remedy:
      "Add replicas. If `cold_plans_waiting` stays at 0, raising `TOOL_STORE_MAX_LISTINGS` helps too. A caller can try after `retryAfterMs`, or list it itself.",
  },

  ttl_zero: {
    meaning: "The server says `ttlMs: 0`, as the official SDKs do unless configured, so it is listed on every turn.",
    remedy: `Have the server set a \`ttlMs\`, or ${OPTIMISTIC}, or ${MIN_TTL}. ${OVER_A_DAY}`,
  },
  never_changes: {
    meaning: "Turns waited for an expired listing, and it was the same each time.",
    remedy: `Either ${OPTIMISTIC}, or ${MIN_TTL}. Past the service's maximum age, also raise \`TOOL_STORE_MAX_AGE_MS\` there. ${OVER_A_DAY}`,
  },
  restless: {
    meaning:
      "Some words of its tools or instructions differ on every listing, as a time does, so no prompt cache holds.",
    remedy: "Have its owner take those words out. `inspect --server` shows where they are.",
  },
  slow: {
    meaning:
      "The server usually takes 2 s to list. Or it takes 400 ms, and three times as long as the others or twice as long as it did.",
    remedy: `Have its owner speed it up, or ${OPTIMISTIC}, so that it is listed beside the turn. For a new speaker, ${WARM}.`,
  },
  unfinished: {
    meaning: "The service's listing has not ended. If the turn is over, it timed out or found the replica full.",
    remedy: "Raise the runner's `--deadline-ms`. The listing is kept if it ends within 30 s.",
  },
  not_uploaded: {
    meaning: "The runner was told to list the server, and uploaded nothing.",
    remedy: "Upload its listing with the plan's ticket. With our runner, let the turn finish before its process ends.",
  },
  often_wrong: {
    meaning: "Runners found the listing wrong during their turns.",
    remedy:
      "Put all that decides its tools into the scope, and lower any `minTtlMs` under its `toolStore` in mcp.json.",
  },
};

/** `ttlMs: 0` is no ordinary expiry: it comes on every turn, unless `minTtlMs` keeps the listing. */
export function causeOf(reason: Reason, listing?: { ttlMs?: number; listedAt?: number; expiresAt?: number }): Cause {
  const { ttlMs, listedAt = 0, expiresAt = 0 } = listing ?? {};
  return reason === "server_ttl" && ttlMs === 0 && expiresAt <= listedAt ? "ttl_zero" : reason;
}
