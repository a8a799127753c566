export const STATUSES = ["reused", "listed", "stale", "relist", "unavailable", "skipped"] as const;

/** Why a session loses a listing. A plan tries them in this order, bar the last, which follows from a listing. */
export const DROP_MEANINGS = {
  no_scope: "The plan had no scope, so nothing could be reused or kept.",
  scope_changed: "The speaker or their permissions changed.",
  server_removed: "The server is no longer in the plan.",
  server_changed: "The server's URL, type, headers, tool policy or client capabilities changed.",
  not_configured: "The server is disabled for this turn.",
  url_changed: "The server is now listed at another connectUrl.",
  invalidated: "An invalidation covered the listing, or its session was deleted.",
  refresh_requested: "The caller asked for a fresh listing.",
  server_ttl: "The server's own ttlMs ran out.",
  expired: "The listing reached the service's maximum age.",
  evicted: "The store was full and made room.",
  refused: "The server answered this scope with a 401 or 403.",
} as const;
export type DropReason = keyof typeof DROP_MEANINGS;
export const DROP_REASONS = Object.keys(DROP_MEANINGS) as DropReason[];

/** Why a server has to be listed. */
export type Reason = DropReason | "first_seen" | "store_unavailable";
export const REASONS: Reason[] = [...DROP_REASONS, "first_seen", "store_unavailable"];

export const LIST_NAMES = ["tools", "resources", "prompts"] as const;
export type ListName = (typeof LIST_NAMES)[number];

/** The parts of a server's key, of which `server_changed` names those that differ. */
export const KEY_PARTS = ["url", "type", "policy", "capabilities", "headers", "roots"] as const;
export type KeyPart = (typeof KEY_PARTS)[number];

/** How a runner found, during a turn, that a listing is wrong. */
export const SIGNS = ["changed", "notified", "unknown_tool", "refused"] as const;
export type Sign = (typeof SIGNS)[number];

export const ERROR_MEANINGS = {
  auth_required: "The server answered 401.",
  forbidden: "The server answered 403.",
  rate_limited: "The server answered 429.",
  http_error: "The server answered with another error status.",
  unreachable: "The server could not be reached, or hung up.",
  timeout: "The server was not listed in time.",
  protocol_error: "The server's answer was not valid MCP, or was an error.",
  incomplete: "A part of the listing could not be had.",
  too_large: "The listing is past a limit.",
  egress_denied: "The service may not dial this address.",
  overloaded: "Too many listings were under way.",
} as const;
export type ErrorCode = keyof typeof ERROR_MEANINGS;
export const ERROR_CODES = Object.keys(ERROR_MEANINGS) as ErrorCode[];

/** Found while asking a server, so a runner's upload may carry them too. */
export const PREFLIGHT_WARNINGS = ["resources_unsupported", "prompts_unsupported", "prompts_failed"] as const;
export const WARNING_CODES = [
  ...PREFLIGHT_WARNINGS,
  "invalid_tool",
  "duplicate_tool",
  "invalid_resource",
  "invalid_prompt",
  "tool_denied",
  "ask_unattended",
  "allowed_tool_missing",
] as const;
