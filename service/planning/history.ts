import { shortHash } from "../core/hash.ts";
import { type Change, type Edits, shownChange, withChange } from "../core/history.ts";
import type { KeyedServer } from "../core/keyed-request.ts";
import { msOf } from "../core/marks.ts";
import type { ServerHistory } from "../core/schemas/server-history.ts";
import { contentKey, type HeldListing, isOf, type ListingInfo, suits } from "../core/session.ts";
import { admits, shareGroupsOf } from "../core/sharing.ts";
import { type Sighting, StoreUnavailableError } from "../store/store.ts";
import type { PlanContext, Tenant } from "./context.ts";
import { storeContent } from "./session/content.ts";
import { Progress } from "./single-flight/flights.ts";
import { list } from "./single-flight/list.ts";

/** Each conflict is another's change, and only so many come at once. */
const MOST_TRIES = 5;

/** Puts a new listing into its server's history, beside the plan. `previous` is the session's own last one. */
export function noteListing(
  context: PlanContext,
  keyed: KeyedServer,
  listed: ListingInfo,
  previous: HeldListing | undefined,
): void {
  beside(context, () => record(context, keyed, listed, previous));
}

/** A token's upload must not put words into the history. So where it shows a change, the service lists the server itself. */
export function confirmUpload(
  context: PlanContext,
  keyed: KeyedServer,
  uploaded: ListingInfo,
  previous: HeldListing | undefined,
): void {
  if (uploaded.uploaded || !previous || !isOf(previous, keyed) || previous.begunAt >= uploaded.begunAt) return;
  beside(context, async () => {
    if (!(await editsBetween(context, sightingOf(context, previous), sightingOf(context, uploaded)))) return;
    const made = await list(context, keyed, {
      begunAt: uploaded.begunAt,
      progress: new Progress(),
      isBackground: true,
    });
    if (made.status !== "listed" || made.listed.credentialEchoed) return;
    await storeContent(context, made.listed, made.bytes);
    await record(context, keyed, made.listed, previous);
  });
}

/** Not through `tryStore`: a failure here is none of the plan's. */
function beside({ tenant, caller, storeFailed }: PlanContext, work: () => Promise<void>): void {
  if (!storeFailed) void tenant.work.track(work().catch(unlessUnavailable), caller);
}

async function record(
  context: PlanContext,
  keyed: KeyedServer,
  listed: ListingInfo,
  previous: HeldListing | undefined,
): Promise<void> {
  const [{ store, emit }, { caller }, server] = [context.tenant, context, keyed.server.name];
  const [id, sighting] = [shortHash(server), sightingOf(context, listed)];
  const noted = await store.noteListing(id, lineageOf(context, keyed, listed), sighting, !caller.confined);
  const own = previous && isOf(previous, keyed) && suits(listed, keyed) ? sightingOf(context, previous) : undefined;
  // A confined listing may be a token's upload, so it serves only as a copy of one that is vouched for.
  const earlier = noted && (noted.earlier ?? (previous?.confined ? undefined : own));
  if (!earlier || earlier.begunAt >= sighting.begunAt) return;
  const found = await editsBetween(context, own && digestOf(own) === digestOf(earlier) ? own : earlier, sighting);
  if (!found) return;

  for (let tries = 0; tries < MOST_TRIES; tries++) {
    const { changes } = await store.readHistory(id);
    const next = withChange(parsed(changes), found, { since: earlier.begunAt, until: listed.begunAt, now: noted.now });
    if (!next) return;
    if (!(await store.swapChanges(id, changes, JSON.stringify(next)))) continue;
    return emit({ type: "change", caller, server, change: shownChange(next[0] as Change) });
  }
}

/** The listings that follow one another: those of one server key and scope, or of any scope where all share them. */
function lineageOf({ request }: PlanContext, keyed: KeyedServer, listed: ListingInfo): string {
  const shared = shareGroupsOf(request, keyed).find((group) => group.source === "public" && admits(group, listed));
  return shared?.key ?? shortHash(listed.keyWithRoots ?? keyed.key, keyed.endpointHash, request.scopeHash);
}

/** It gives nothing where there are none, or a listing has left the store. */
async function editsBetween({ tenant }: PlanContext, earlier: Sighting, later: Sighting): Promise<Edits | undefined> {
  if (digestOf(earlier) === digestOf(later)) return undefined;
  const [before, after] = await tenant.store.getContent([earlier.content, later.content]);
  const found = before && after && (await tenant.preflighter.editsBetween(before, after));
  return found?.edits.length ? found : undefined;
}

function sightingOf({ request }: PlanContext, listed: ListingInfo): Sighting {
  return { begunAt: listed.begunAt, content: contentKey(listed, request.sessionHash) };
}

export async function historyOf({ store, preflighter }: Tenant, name: string): Promise<ServerHistory | undefined> {
  const { latest, changes } = await store.readHistory(shortHash(name));
  if (!latest) return undefined;
  const [bytes] = await store.getContent([latest.content]);
  return {
    name,
    listedAt: msOf(latest.begunAt),
    tools: bytes ? await preflighter.toolsBySize(bytes) : [],
    evicted: bytes ? undefined : true,
    changes: parsed(changes).map(shownChange),
  };
}

function unlessUnavailable(error: unknown): void {
  if (!(error instanceof StoreUnavailableError)) throw error;
}

function digestOf({ content }: Sighting): string | undefined {
  return content.split(".")[0];
}

function parsed(changes: string): Change[] {
  return JSON.parse(changes || "[]");
}
