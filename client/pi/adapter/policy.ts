import type { JsonObject } from "../../../service/core/json.ts";
import { policyOf } from "../../../service/core/policy.ts";
import type { Listing } from "../../../service/core/schemas/replies.ts";
import { fits, isPlainName, stringsIn } from "../../config/globs.ts";
import type { ConfiguredServer } from "../../config/read-server.ts";
import type { Pins } from "../../turn/policy-check.ts";

/**
 * The tool policy as pi-mcp-adapter's own filters, on top of the user's. A filtered seed is not enough, since the
 * adapter lists again when it connects.
 */
export function adapterFilters(
  { name, plan, rest }: ConfiguredServer,
  settings: JsonObject,
  unattended: boolean,
): JsonObject {
  const { allowed, denied, unanswerable } = policyOf(plan, unattended);
  const filters: JsonObject = {};
  const exclude = [...stringsIn(rest.excludeTools), ...denied, ...unanswerable];
  const prefixes = [name, name.replace(/-?mcp$/i, "") || "mcp", `mcp__${name}`].map((prefix) => `${prefix}_`);

  if (allowed) {
    const theirs = stringsIn(rest.includeTools);
    const isTheirs = (tool: string): boolean =>
      theirs.length === 0 ||
      theirs.some((pattern) => ["", ...prefixes].some((prefix) => fits(prefix + tool, pattern, "*?")));
    const include = allowed.filter((tool) => isPlainName(tool) && isTheirs(tool));
    filters.includeTools = include;
    // An empty `includeTools` would mean every tool.
    if (include.length === 0) exclude.push("*");
    exclude.push(...include.flatMap((tool) => lookalikes(tool, prefixes)).filter((tool) => !allowed.includes(tool)));
  }
  if (exclude.length > 0) filters.excludeTools = [...new Set(exclude)];

  const approve = rest.approveTools ?? settings.approveTools;
  if (!unattended && plan.askTools?.length && approve !== true)
    filters.approveTools = [...stringsIn(approve), ...plan.askTools];
  return filters;
}

/** The server with a lock as its policy: the pinned tools, less those that have changed, or that it lists twice. */
export function withLock(server: ConfiguredServer, pins: Pins, listing: Listing | undefined): ConfiguredServer {
  const { allowedTools, deniedTools = [] } = server.plan;
  const codes = ["tool_changed", "tool_unpinned", "duplicate_tool"];
  const withheld = listing?.warnings.flatMap(({ code, tool }) => (codes.includes(code) ? (tool ?? []) : [])) ?? [];
  // A name with a credential in it has a gap in the lock.
  const pinned = new Set([...Object.keys(pins.tools), ...(listing?.tools.map(({ name }) => name) ?? [])]);
  const allowed = [...pinned].filter((tool) => allowedTools?.includes(tool) ?? true);
  return { ...server, plan: { ...server.plan, allowedTools: allowed, deniedTools: [...deniedTools, ...withheld] } };
}

/** The adapter also matches prefixed and underscored names: allowing `crm_delete` would let in crm's `delete`. */
function lookalikes(tool: string, prefixes: string[]): string[] {
  const bare = prefixes.filter((prefix) => tool.startsWith(prefix)).map((prefix) => tool.slice(prefix.length));
  return [tool, ...bare].flatMap((each) => [each, each.replaceAll("_", "-"), each.replaceAll("_", ".")]);
}
