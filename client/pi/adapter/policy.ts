import { policyOf } from "../../../core/listing/policy.ts";
import type { JsonObject } from "../../../core/text/json.ts";
import { fits, isPlainName, stringsIn } from "../../config/globs.ts";
import type { ConfiguredServer } from "../../config/read-server.ts";

/**
 * The tool policy as pi-mcp-adapter's own filters, on top of the user's. They also cover the tools that the adapter
 * makes of resources, which pass no list of tools.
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

/** The adapter also matches prefixed and underscored names: allowing `crm_delete` would let in crm's `delete`. */
function lookalikes(tool: string, prefixes: string[]): string[] {
  const bare = prefixes.filter((prefix) => tool.startsWith(prefix)).map((prefix) => tool.slice(prefix.length));
  return [tool, ...bare].flatMap((each) => [each, each.replaceAll("_", "-"), each.replaceAll("_", ".")]);
}
