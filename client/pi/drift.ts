import { canonicalJson, isObject, type JsonObject } from "../../service/core/json.ts";
import { TOOL, withoutNulls } from "../../service/core/optional-nulls.ts";
import { policyOf } from "../../service/core/policy.ts";
import { redactor } from "../../service/core/secrets.ts";
import { secretsOfTarget } from "../runner/targets.ts";
import type { Seed } from "./seeder.ts";

/** One server in pi-mcp-adapter's `mcp-cache.json`. */
export interface CacheEntry {
  configHash: string;
  cachedAt: number;
  tools: JsonObject[];
  resources: JsonObject[];
  prompts: JsonObject[];
  instructions: string | undefined;
}

/**
 * Whether what Pi wrote back on connecting really differs from the seed. Pi keeps all that the server sent, so what
 * the store takes out (withheld and bad tools, repeats, secrets) is taken out here too, and order does not count.
 */
export function hasDrifted(
  { server, target, listing }: Seed,
  seeded: CacheEntry,
  written: unknown,
  unattended: boolean,
): boolean {
  const isRefreshed =
    isObject(written) && written.configHash === seeded.configHash && written.cachedAt !== seeded.cachedAt;
  if (!isRefreshed || !target || !listing || !Array.isArray(written.tools)) return false;
  const found = redactor(secretsOfTarget(target))(written);
  const { allowed, denied, unanswerable } = policyOf(server.plan, unattended);
  const invalid = listing.warnings.filter(({ code }) => code === "invalid_tool").map(({ tool }) => tool);
  const passed = new Set<unknown>([...denied, ...unanswerable, ...invalid]);
  const tools = objectsIn(found.tools).filter(({ name }) => {
    const isOffered = !passed.has(name) && (allowed?.includes(String(name)) ?? true);
    passed.add(name);
    return isOffered;
  });
  const knowsPrompts = found.prompts !== undefined && !listing.warnings.some(({ code }) => code === "prompts_failed");
  return (
    differ(withoutNulls(tools, TOOL), seeded.tools) ||
    differ(objectsIn(found.resources), seeded.resources) ||
    (knowsPrompts && differ(objectsIn(found.prompts), seeded.prompts)) ||
    (found.instructions ?? "") !== (seeded.instructions ?? "")
  );
}

function objectsIn(list: unknown): JsonObject[] {
  return Array.isArray(list) ? list.filter(isObject) : [];
}

function differ(a: JsonObject[], b: JsonObject[]): boolean {
  return a.map(canonicalJson).sort().join() !== b.map(canonicalJson).sort().join();
}
