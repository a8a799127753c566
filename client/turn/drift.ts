import { LIST_NAMES, type ListName } from "../../core/api/codes.ts";
import type { RawListing } from "../../core/api/requests.ts";
import { MODERN_VERSION } from "../../core/api/version.ts";
import { cleanListing } from "../../core/listing/clean-listing.ts";
import { comparable } from "../../core/listing/compare-tools.ts";
import { canonicalJson, type JsonObject } from "../../core/text/json.ts";
import type { PolicyCheck } from "./policy-check.ts";

/** MCP has no code of its own for it. These are the words of the official SDKs and of FastMCP. */
const UNKNOWN_TOOL = /\bunknown tool\b|\btool\b[^\n]{0,200}?\bnot found\b/i;

type Part = ListName | "resourceTemplates" | "instructions";

/**
 * The parts of the seed that a connection has proved wrong. Both sides are cleaned as the store cleans them, and order
 * does not count. A list that was not asked for, or that failed on either side, proves nothing.
 */
export function driftOf(seed: RawListing, shown: RawListing, check: PolicyCheck, isHttp: boolean): Part[] {
  const { protocolVersion } = seed;
  const before = check.underLock(cleanListing(seed, check.policy, isHttp));
  const after = check.underLock(cleanListing({ ...shown, protocolVersion }, check.policy, isHttp));
  const failures = [...before.warnings, ...after.warnings].map(({ code }): string => code);
  const isOtherEra =
    (protocolVersion === MODERN_VERSION) !== ((shown.protocolVersion ?? protocolVersion) === MODERN_VERSION);
  // A server of both eras may leave an output's schema out in the old one.
  const textOf = (item: JsonObject): string =>
    canonicalJson(comparable(isOtherEra ? { ...item, outputSchema: undefined } : item));
  const lists = ([...LIST_NAMES, "resourceTemplates"] as const).filter((list) => {
    const [ours, theirs] = [before[list], after[list]];
    if (!ours || !theirs || !shown[list] || failures.includes(`${list}_failed`)) return false;
    return ours.map(textOf).sort().join() !== theirs.map(textOf).sort().join();
  });
  return (before.instructions ?? "") === (after.instructions ?? "") ? lists : [...lists, "instructions"];
}

/** Whether a failed call's text says that the server does not know the tool. */
export function isUnknownTool(text: string): boolean {
  return UNKNOWN_TOOL.test(text.slice(0, 500));
}
