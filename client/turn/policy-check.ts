import type { Listing, Warning } from "../../core/api/replies.ts";
import { comparable } from "../../core/listing/compare-tools.ts";
import { hashOf } from "../../core/listing/content.ts";
import { isOffered, type Policy } from "../../core/listing/policy.ts";
import { REDACTED, redactor } from "../../core/listing/secrets.ts";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { rounded } from "../../core/text/long-numbers.ts";
import type { LockedServer } from "../config/lock-file.ts";

/** One server's part of a lock, as hashes. */
export interface Pins {
  /** Each tool's hash, and a second where an older client is given less of it. */
  tools: Record<string, string[]>;
  instructions: string;
  /** For an agent that keeps only some of a tool's fields: those. */
  fields?: string[];
  /** The server echoes a credential, and so the lock has a gap in its place. */
  hasGaps: boolean;
}

/** A server that the lock lacks has no tool pinned. */
export function pinsOf(locked: LockedServer | undefined, fields?: string[]): Pins {
  const formsOf = (tool: JsonObject): JsonObject[] =>
    hasModernOutput(tool) ? [tool, { ...tool, outputSchema: undefined }] : [tool];
  const tools = new Map<string, string[]>();
  for (const tool of locked?.tools ?? [])
    tools.set(tool.name, [...(tools.get(tool.name) ?? []), ...formsOf(tool).map((form) => pinOf(form, fields))]);
  const hasGaps = JSON.stringify(locked ?? {}).includes(REDACTED);
  return { tools: Object.fromEntries(tools), instructions: hashOf(locked?.instructions ?? ""), fields, hasGaps };
}

/** One server's tool policy and lock, applied to what passes over a connection. Every way into a turn has one. */
export class PolicyCheck {
  /** The tools that differed from the lock when they were last listed. */
  readonly #changed = new Set<unknown>();

  /** Where the lock has gaps, the server's `secrets` may stand in them. */
  constructor(
    readonly policy: Policy,
    private readonly pins: Pins | undefined,
    private readonly secrets: () => string[],
    private readonly onWithheld?: (warnings: Warning[]) => void,
  ) {}

  get isLocked(): boolean {
    return this.pins !== undefined;
  }

  mayCall(name: unknown): name is string {
    if (typeof name !== "string" || !isOffered(name, this.policy)) return false;
    return !this.pins || (this.#pinsOf(name).length > 0 && !this.#changed.has(name));
  }

  /** Returns the tools that may be offered. A tool that has changed cannot be called from then on. */
  offered<Item>(tools: Item[]): Item[] {
    let named = tools.filter((tool): tool is Item & JsonObject => isObject(tool));
    if (this.pins) {
      for (const { name } of named) this.#changed.add(name);
      // Of two tools with one name, the pinned one stays.
      const warnings: Warning[] = [];
      named = named.filter((tool) => {
        const [code, name] = [this.#whyNotPinned(tool), String(tool.name)];
        if (code && isOffered(name, this.policy)) warnings.push({ code, tool: name });
        return !code;
      });
      for (const { name } of named) this.#changed.delete(name);
      if (warnings.length > 0) this.onWithheld?.(warnings);
    }
    return named.filter(({ name }) => this.mayCall(name));
  }

  mayTell(instructions: unknown): boolean {
    const { pins } = this;
    if (!pins || !instructions || this.#formsOf(instructions).some((form) => hashOf(form) === pins.instructions))
      return true;
    this.onWithheld?.([{ code: "instructions_changed" }]);
    return false;
  }

  /** A cleaned listing less what the lock withholds, with a warning for each. It is the same object if that is nothing. */
  underLock(listing: Listing): Listing {
    if (!this.pins) return listing;
    const warnings: Warning[] = [];
    const tools = listing.tools.filter((tool) => {
      const code = this.#whyNotPinned(tool);
      if (code) warnings.push({ code, tool: tool.name });
      return !code;
    });
    const instructions = this.mayTell(listing.instructions) ? listing.instructions : undefined;
    if (instructions !== listing.instructions) warnings.push({ code: "instructions_changed" });
    return warnings.length === 0
      ? listing
      : { ...listing, tools, instructions, warnings: [...listing.warnings, ...warnings] };
  }

  /** A server's result for a request of this method, less what is withheld. */
  screen(method: string | undefined, result: JsonObject): JsonObject {
    if (method === "tools/list" && result.tools) return { ...result, tools: this.offered([result.tools].flat()) };
    if ((method !== "initialize" && method !== "server/discover") || this.mayTell(result.instructions)) return result;
    const { instructions: _, ...rest } = result;
    return rest;
  }

  #whyNotPinned(tool: JsonObject): "tool_unpinned" | "tool_changed" | undefined {
    const pinned = this.#pinsOf(String(tool.name));
    if (pinned.length === 0) return "tool_unpinned";
    const isSame = this.#formsOf(rounded(tool)).some((form) => pinned.includes(pinOf(form, this.pins?.fields)));
    return isSame ? undefined : "tool_changed";
  }

  #pinsOf(name: string): string[] {
    const { tools = {} } = this.pins ?? {};
    return this.#formsOf(name).flatMap((form) => (Object.hasOwn(tools, form) ? (tools[form] as string[]) : []));
  }

  /** As it came, and as `pin` would write it. */
  #formsOf<T>(value: T): T[] {
    return this.pins?.hasGaps ? [value, redactor(this.secrets())(value)] : [value];
  }
}

/** Whether a tool's output is no object, which only a 2026 client takes. */
export function hasModernOutput({ outputSchema }: JsonObject): boolean {
  return isObject(outputSchema) && outputSchema.type !== "object";
}

function pinOf(tool: JsonObject, fields: string[] | undefined): string {
  const kept = Object.entries(comparable(tool)).filter(([field]) => fields?.includes(field) ?? true);
  return hashOf(Object.fromEntries(kept));
}
