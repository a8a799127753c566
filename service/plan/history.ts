import { promisify } from "node:util";
import { inflateRaw } from "node:zlib";
import type { ServerHistory } from "../../core/api/server-history.ts";
import { shortHash } from "../../core/text/hash.ts";
import type { Edits } from "../insight/edits.ts";
import { type Change, isRestless, shownChange, withChange } from "../insight/history.ts";
import type { KeyedServer } from "../rules/keyed-request.ts";
import { msOf } from "../rules/marks.ts";
import { type CachedListing, contentKey, isOf, type ListingInfo, suits } from "../rules/session.ts";
import { admits, shareGroupsOf } from "../rules/sharing.ts";
import { digestOf, type Sighting, StoreUnavailableError } from "../store/store.ts";
import type { PlanContext, Tenant } from "./context.ts";
import { claimSlot, list } from "./listing/list.ts";

/** Each conflict is another replica's change, and only so many come at once. */
const MOST_TRIES = 5;
/** A larger baseline would take the room of too many others. Its listing is compared for as long as it is stored. */
const MOST_BASELINE_BYTES = 1024 * 1024;

interface Listed {
  listed: ListingInfo;
  bytes: Buffer;
}

/** Puts a new listing into its server's history, beside the plan. `previous` is the session's own last one. */
export function noteListing(
  context: PlanContext,
  keyed: KeyedServer,
  found: Listed,
  previous: CachedListing | undefined,
): void {
  beside(context, () => record(context, keyed, found, previous));
}

/** A token's upload must not put words into the history. So where it shows a change, the service lists the server itself. */
export function confirmUpload(
  context: PlanContext,
  keyed: KeyedServer,
  { listed: uploaded, bytes }: Listed,
  previous: CachedListing | undefined,
): void {
  if (uploaded.uploaded || !previous || !isOf(previous, keyed) || previous.begunAt >= uploaded.begunAt) return;
  beside(context, async () => {
    if (previous.digest === uploaded.digest) return;
    if (!(await editsSince(context.tenant, sightingOf(context, keyed, previous), bytes))) return;
    const slot = claimSlot(context, keyed, { isAwaited: () => false, isWanted: () => true });
    if (!(await slot.started)) return;
    const made = await list(context, keyed, { begunAt: uploaded.begunAt, slot }).finally(slot.leave);
    if (made.status !== "listed" || made.listed.credentialEchoed) return;
    await record(context, keyed, made, previous);
  });
}

/** Not through `tryStore`: a failure here is none of the plan's. */
function beside({ tenant, caller, storeFailed }: PlanContext, work: () => Promise<void>): void {
  if (!storeFailed) void tenant.work.track(work().catch(unlessUnavailable), caller);
}

async function record(
  context: PlanContext,
  keyed: KeyedServer,
  { listed, bytes }: Listed,
  previous: CachedListing | undefined,
): Promise<void> {
  const [{ tenant, caller }, server] = [context, keyed.server.name];
  const [{ store, emit }, id, sighting] = [tenant, shortHash(server), sightingOf(context, keyed, listed)];
  const noted = await store.noteListing(id, lineageOf(context, keyed, listed), sighting, !caller.hasToken);
  if (!noted) return;
  // A confined listing may be a token's upload, for which nobody vouches.
  const isComparable = previous && !previous.confined && isOf(previous, keyed) && suits(listed, keyed);
  const earlier = noted.earlier ?? (isComparable ? sightingOf(context, keyed, previous) : undefined);
  const hasMoved = earlier && earlier.begunAt < sighting.begunAt && digestOf(earlier) !== listed.digest;
  // First, since the new baseline may take the old one's room.
  const found = hasMoved ? await editsSince(tenant, earlier, bytes) : undefined;
  const baseline = noted.hasBaseline ? undefined : await tenant.preflighter.baselineOf(bytes);
  if (baseline && baseline.length <= MOST_BASELINE_BYTES)
    await store.keepBaseline(listed.digest, Buffer.from(baseline), !caller.hasToken);
  if (!earlier || !found) return;

  const change = { ...found, at: noted.now, address: sighting.address };
  for (let tries = 0; tries < MOST_TRIES; tries++) {
    const { changes } = await store.readHistory(id);
    const next = withChange(parsed(changes), change, { since: earlier.begunAt, until: listed.begunAt });
    if (!next) return;
    if (!(await store.swapChanges(id, changes, JSON.stringify(next)))) continue;
    const { edits } = next[0] as Change;
    const news = edits.filter((edit) => !isRestless(edit));
    if (news.length < edits.length) emit({ type: "restless", caller, server });
    if (news.length > 0) emit({ type: "change", caller, server, change: shownChange({ ...change, edits: news }) });
    return;
  }
}

/** The listings that follow one another: those of one server key and scope, or of any scope where all share them. */
function lineageOf({ request }: PlanContext, keyed: KeyedServer, listed: ListingInfo): string {
  const shared = shareGroupsOf(request, keyed).find((group) => group.source === "public" && admits(group, listed));
  return shared?.key ?? shortHash(listed.keyWithRoots ?? keyed.key, keyed.endpointHash, request.scopeHash);
}

/** Returns undefined where there are none, or the earlier listing is gone. */
async function editsSince(tenant: Tenant, earlier: Sighting, bytes: Buffer): Promise<Edits | undefined> {
  const before = await contentOf(tenant, earlier);
  const found = before && (await tenant.preflighter.editsBetween(before, bytes));
  return found?.edits.length ? found : undefined;
}

async function contentOf({ store }: Tenant, sighting: Sighting): Promise<Buffer | undefined> {
  const baseline = await store.readBaseline(digestOf(sighting));
  return baseline ? promisify(inflateRaw)(baseline) : (await store.getContent([sighting.content]))[0];
}

function sightingOf({ request }: PlanContext, { endpointHash, policy }: KeyedServer, listed: ListingInfo): Sighting {
  const narrowed = policy.allowed !== null || policy.denied.length + policy.unanswerable.length > 0 || undefined;
  return { begunAt: listed.begunAt, content: contentKey(listed, request.sessionHash), address: endpointHash, narrowed };
}

export async function historyOf(tenant: Tenant, name: string): Promise<ServerHistory | undefined> {
  const { latest, changes } = await tenant.store.readHistory(shortHash(name));
  if (!latest) return undefined;
  const bytes = await contentOf(tenant, latest);
  return {
    name,
    listedAt: msOf(latest.begunAt),
    tools: bytes ? await tenant.preflighter.toolsBySize(bytes) : [],
    narrowed: latest.narrowed,
    evicted: bytes ? undefined : true,
    changes: parsed(changes).map((change) => shownChange(change, latest.address)),
  };
}

function unlessUnavailable(error: unknown): void {
  if (!(error instanceof StoreUnavailableError)) throw error;
}

function parsed(changes: string): Change[] {
  return JSON.parse(changes || "[]");
}
