import { PREFLIGHT_WARNINGS } from "../api/codes.ts";
import { ListingError } from "../api/failure.ts";
import { LIMITS } from "../api/limits.ts";
import type { Listing, Tool, Warning } from "../api/replies.ts";
import type { RawListing } from "../api/requests.ts";
import { MODERN_VERSION } from "../api/version.ts";
import { byCodeUnit, isObject, type JsonObject, nestsDeeperThan } from "../text/json.ts";
import { hasValidHeaderParams } from "./header-params.ts";
import { PROMPT, RESOURCE, TOOL, withoutNulls } from "./optional-nulls.ts";
import type { Policy } from "./policy.ts";

/** What a server or a runner sent, less the bad and the withheld tools. All else stays as it came. */
export function cleanListing(sent: RawListing, policy: Policy, isHttp = true): Listing {
  checkShape(sent);
  // Only there does `x-mcp-header` mean anything.
  const sendsHeaders = isHttp && sent.protocolVersion === MODERN_VERSION;
  const warnings: Warning[] = PREFLIGHT_WARNINGS.filter((code) =>
    sent.warnings?.some((given) => given.code === code),
  ).map((code) => ({ code }));
  const objects = (items: unknown[] | null | undefined, code: "invalid_resource" | "invalid_prompt"): JsonObject[] => {
    const kept = (items ?? []).filter(isObject);
    if (kept.length < (items?.length ?? 0)) warnings.push({ code });
    return kept;
  };

  return {
    tools: offeredTools(sent.tools, policy, sendsHeaders, warnings),
    resources: withoutNulls(objects(sent.resources, "invalid_resource"), RESOURCE),
    resourceTemplates:
      sent.resourceTemplates && withoutNulls(objects(sent.resourceTemplates, "invalid_resource"), RESOURCE),
    prompts: withoutNulls(objects(sent.prompts, "invalid_prompt"), PROMPT),
    capabilities: sent.capabilities ?? {},
    instructions: sent.instructions ?? undefined,
    serverInfo: sent.serverInfo ?? undefined,
    protocolVersion: sent.protocolVersion ?? undefined,
    transport: sent.transport ?? undefined,
    // Sorted, or a server that shuffles its tools would change the digest through its warnings.
    warnings: warnings.sort((a, b) => byCodeUnit(`${a.code} ${a.tool ?? ""}`, `${b.code} ${b.tool ?? ""}`)),
  };
}

function checkShape(sent: RawListing): void {
  for (const list of ["tools", "resources", "resourceTemplates", "prompts"] as const) {
    if ((sent[list]?.length ?? 0) > LIMITS.listItems) {
      throw new ListingError("too_large", `The listing has more than ${LIMITS.listItems} ${list}.`);
    }
  }
  if (nestsDeeperThan(sent, LIMITS.depth)) {
    throw new ListingError("too_large", `The listing nests deeper than ${LIMITS.depth} levels.`);
  }
}

function offeredTools(sent: unknown[], policy: Policy, sendsHeaders: boolean, warnings: Warning[]): Tool[] {
  const allowed = policy.allowed && new Set(policy.allowed);
  const denied = new Set(policy.denied);
  const unanswerable = new Set(policy.unanswerable);
  const named = new Set<string>();
  const valid = new Set<string>();
  const offered: Tool[] = [];

  for (const item of sent) {
    if (!isObject(item) || typeof item.name !== "string" || item.name === "") {
      warnings.push({ code: "invalid_tool" });
      continue;
    }
    const tool = item.name;
    named.add(tool);
    // Not even the name of a tool outside the allowlist is passed on.
    if (allowed && !allowed.has(tool)) continue;
    if (!hasUsableSchema(item, sendsHeaders)) {
      warnings.push({ code: "invalid_tool", tool });
      continue;
    }
    if (valid.has(tool)) warnings.push({ code: "duplicate_tool", tool });
    else if (denied.has(tool)) warnings.push({ code: "tool_denied", tool });
    else if (unanswerable.has(tool)) warnings.push({ code: "ask_unattended", tool });
    else offered.push(withoutNulls(item as Tool, TOOL));
    valid.add(tool);
  }
  for (const tool of allowed ?? []) {
    if (!named.has(tool)) warnings.push({ code: "allowed_tool_missing", tool });
  }
  return offered;
}

function hasUsableSchema({ inputSchema }: JsonObject, sendsHeaders: boolean): boolean {
  if (!isObject(inputSchema)) return false;
  const describesAnObject = typeof inputSchema.type !== "string" || inputSchema.type === "object";
  return describesAnObject && (!sendsHeaders || hasValidHeaderParams(inputSchema));
}
