export const STATUSES = ["reused", "listed", "stale", "relist", "unavailable", "skipped"] as const;
export type Status = (typeof STATUSES)[number];

/** Why a session loses a listing. Keep them in the order of `dropReason`. `refused` is last, since it comes from a 401 or 403. */
export const DROP_REASONS = [
  "no_scope",
  "scope_changed",
  "server_removed",
  "not_configured",
  "server_changed",
  "url_changed",
  "invalidated",
  "refresh_requested",
  "credential_echoed",
  "server_ttl",
  "expired",
  "evicted",
  "refused",
] as const;
export type DropReason = (typeof DROP_REASONS)[number];

/** Why a server has to be listed. */
export type Reason = DropReason | "first_seen" | "store_unavailable";
export const REASONS: Reason[] = [...DROP_REASONS, "first_seen", "store_unavailable"];

export const LIST_NAMES = ["tools", "resources", "prompts"] as const;
export type ListName = (typeof LIST_NAMES)[number];

/** The parts of a server's key, of which `server_changed` names those that differ. */
export const KEY_PARTS = ["url", "type", "policy", "capabilities", "headers", "roots", "command", "folder"] as const;
export type KeyPart = (typeof KEY_PARTS)[number];

/** How a runner found, during a turn, that a listing is wrong. */
export const SIGNS = ["changed", "notified", "unknown_tool", "refused", "unchecked"] as const;
export type Sign = (typeof SIGNS)[number];

export const ERROR_CODES = [
  "auth_required",
  "forbidden",
  "rate_limited",
  "http_error",
  "unreachable",
  "timeout",
  "protocol_error",
  "incomplete",
  "too_large",
  "egress_denied",
  "overloaded",
] as const;
export type ErrorCode = (typeof ERROR_CODES)[number];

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
  // A lock is applied on the runner, so the service never gives these.
  "tool_unpinned",
  "tool_changed",
  "instructions_changed",
] as const;

/** When a runner is to list a server in the service's place. */
export const TAKE_OVERS = ["now", "fallback", "renew", "check"] as const;
export type TakeOver = (typeof TAKE_OVERS)[number];
