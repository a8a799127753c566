import type { Ask, Wanted } from "./ask.ts";
import type { DropReason, Reason } from "./codes.ts";
import { expiryOf } from "./freshness.ts";
import { isMarked, type Marks, msOf, type Stamp } from "./marks.ts";
import { type Drop, type Held, isLive, type Session } from "./session.ts";

/** What the store said, at one moment. */
export interface Facts {
  session: Session | undefined;
  marks: Marks;
  now: Stamp;
  maxAgeMs: number;
  hasContent(held: Held): boolean;
}

export type Decision = { wanted: Wanted } & (
  | { action: "skip" }
  | { action: "reuse"; held: Held }
  /** Expired, but inside a stale window: it stays until it is replaced. */
  | { action: "revalidate"; held: Held; reason: DropReason; serve: "at_once" | "on_outage" }
  | { action: "list"; reason: Reason; previous?: Held }
);

export interface Verdict {
  decisions: Decision[];
  drops: Drop[];
}

/** The table of reasons, top to bottom. `undefined` means that the listing can be reused. */
function dropReason(held: Held, wanted: Wanted | undefined, ask: Ask, facts: Facts): DropReason | undefined {
  if (ask.scope === null) return "no_scope";
  if (ask.scope !== facts.session?.scope) return "scope_changed";
  if (!wanted) return "server_removed";
  if (wanted.key !== held.key) return "server_changed";
  if (wanted.server.disabled) return "not_configured";
  if (wanted.endpoint !== held.endpoint) return "url_changed";
  if (isMarked(held.checkedAt, wanted.marks, facts.marks)) return "invalidated";
  const timeIsUp = overdueMs(held, wanted, facts) >= 0;
  // A mark that was lost may have covered it. Marks are also pruned with age, which is no reason to blame one.
  if (!timeIsUp && predatesMarks(held, facts)) return "invalidated";
  if (wanted.server.refresh) return "refresh_requested";
  if (timeIsUp) return held.ttlMs !== undefined && held.ttlMs < facts.maxAgeMs ? "server_ttl" : "expired";
  if (!facts.hasContent(held)) return "evicted";
  return undefined;
}

export function decide(ask: Ask, facts: Facts): Verdict {
  const stored = new Map(facts.session?.listings.map((held) => [held.name, held]));
  const drops: Drop[] = [];

  const decisions = ask.wanted.map((wanted): Decision => {
    const { name, disabled } = wanted.server;
    const held = stored.get(name);
    stored.delete(name);
    const previous = ask.scope === facts.session?.scope ? held : undefined;
    if (!held || !isLive(held)) return withNothingHeld(wanted, ask, true, previous);

    const reason = dropReason(held, wanted, ask, facts);
    if (!reason) return { wanted, action: "reuse", held };
    const serve = staleService(held, wanted, reason, facts);
    if (serve) return { wanted, action: "revalidate", held, reason, serve };
    drops.push({ name, reason });
    return disabled ? { wanted, action: "skip" } : { wanted, action: "list", reason, previous };
  });

  for (const held of stored.values()) {
    const reason = isLive(held) && dropReason(held, undefined, ask, facts);
    if (reason) drops.push({ name: held.name, reason });
  }
  return { decisions, drops };
}

export function withNothingHeld(wanted: Wanted, ask: Ask, storeIsUp: boolean, previous?: Held): Decision {
  if (wanted.server.disabled) return { wanted, action: "skip" };
  return { wanted, action: "list", reason: reasonWithNothingHeld(wanted, ask, storeIsUp), previous };
}

export function reasonWithNothingHeld(wanted: Wanted, ask: Ask, storeIsUp: boolean): Reason {
  if (ask.scope === null) return "no_scope";
  if (!storeIsUp) return "store_unavailable";
  return wanted.server.refresh ? "refresh_requested" : "first_seen";
}

function staleService(
  held: Held,
  wanted: Wanted,
  reason: DropReason,
  facts: Facts,
): "at_once" | "on_outage" | undefined {
  if (reason !== "server_ttl" && reason !== "expired") return undefined;
  // Both windows rest on the service's own listing; a runner can only be told to relist.
  if (wanted.server.listBy === "runner" || predatesMarks(held, facts) || !facts.hasContent(held)) return undefined;
  const overdue = overdueMs(held, wanted, facts);
  if (overdue < wanted.server.staleWhileRevalidateMs) return "at_once";
  return overdue < wanted.server.staleIfErrorMs ? "on_outage" : undefined;
}

function overdueMs(held: Held, wanted: Wanted, facts: Facts): number {
  return msOf(facts.now) - expiryOf(held, wanted.server.minTtlMs, facts.maxAgeMs);
}

function predatesMarks(held: Held, facts: Facts): boolean {
  return held.checkedAt < facts.marks.bornAt;
}
