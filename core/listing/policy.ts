import { sortedSet } from "../text/json.ts";

interface ToolLists {
  allowedTools?: readonly string[] | null;
  deniedTools?: readonly string[];
  askTools?: readonly string[];
}

/** Which tools a turn may be offered, by exact name. Equal policies are equal values. */
export interface Policy {
  /** `null`: every tool. */
  allowed: string[] | null;
  denied: string[];
  /** The tools that need an approval which nobody can give on this turn. */
  unanswerable: string[];
}

const EVERY_TOOL: Policy = { allowed: null, denied: [], unanswerable: [] };

export function policyOf({ allowedTools, deniedTools = [], askTools = [] }: ToolLists, unattended: boolean): Policy {
  if (!allowedTools && deniedTools.length + askTools.length === 0) return EVERY_TOOL;
  const denied = new Set(deniedTools);
  return {
    allowed: allowedTools ? sortedSet(allowedTools) : null,
    denied: [...denied].sort(),
    unanswerable: unattended ? sortedSet(askTools.filter((name) => !denied.has(name))) : [],
  };
}

export function isOffered(tool: string, { allowed, denied, unanswerable }: Policy): boolean {
  return (allowed?.includes(tool) ?? true) && !denied.includes(tool) && !unanswerable.includes(tool);
}
