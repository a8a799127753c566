import type { Reason } from "../../core/api/codes.ts";
import type { Changes } from "../../core/api/replies.ts";
import { fingerprint } from "../../core/listing/fingerprint.ts";
import { hintsOf } from "../../core/listing/freshness.ts";
import type { KeyedServer } from "../rules/keyed-request.ts";
import { isVoid, msOf } from "../rules/marks.ts";
import { reasonWithNothingCached } from "../rules/reuse.ts";
import { type CachedListing, isLive, isOf, type ListingInfo, type Session, storedHints } from "../rules/session.ts";
import { sharedUploadKey, speaksFor } from "../rules/sharing.ts";
import type { Ticket } from "../rules/ticket.ts";
import type { SessionRead } from "../store/store.ts";
import type { PlanContext } from "./context.ts";
import { changesSince, keep, loadContent } from "./keep.ts";
import type { CleanUpload } from "./listing/clean-upload.ts";
import type { Cleaned } from "./listing/preflighter.ts";
import { type Answer, type Reply, ReplyBuilder, served } from "./reply.ts";
import { sharedForMs } from "./single-flight/outcome-writes.ts";
import type { SharedListing } from "./single-flight/records.ts";

type Uploads = CleanUpload["listings"];

interface Accepted extends Cleaned {
  keyed: KeyedServer;
  listed: ListingInfo;
  reason: Reason;
  wasReady: boolean;
}

/** Takes in what a runner listed. The listings are kept only if the ticket's plan still stands, and are as old as it. */
export async function upload(context: PlanContext, ticket: Ticket, uploads: Uploads): Promise<Reply | "stale_ticket"> {
  const { request } = context;
  const sent = request.servers.flatMap((keyed) => {
    const given = uploads.find(({ name }) => name === keyed.server.name);
    return given ? { keyed, given } : [];
  });
  const keeps = ticket.signed && request.scopeHash !== null;
  const read = keeps
    ? await context.tryStore((store) => store.readSession(request.sessionHash, request.marks, true))
    : undefined;
  if (read && !isCurrent(ticket, read, request.scopeHash, sent)) return "stale_ticket";

  const reasons = new Map(ticket.reasons);
  const tookMs = read ? Math.max(0, msOf(read.now) - msOf(ticket.issuedAt)) : 0;
  const checked = sent.map(({ keyed, given }): Accepted | Answer => {
    const { name } = given;
    const reason = (read && reasons.get(name)) ?? reasonWithNothingCached(keyed, request, read !== undefined);
    if ("failure" in given) return { planned: { name, status: "unavailable", reason, error: given.failure } };
    const { digest, bytes, warnings } = given;
    const hints = {
      ...hintsOf({ items: [], pages: [given] }, []),
      usedRoots: given.usedRoots || undefined,
      credentialEchoed: given.credentialEchoed || undefined,
    };
    // Under a key, what the runner lists in the service's place is stored as the service's would be: once for all.
    const confined = request.hasToken || keyed.server.listBy === "runner";
    const listed = {
      digest,
      begunAt: ticket.issuedAt,
      tookMs,
      confined,
      uploaded: needsRunner(keyed, read?.session) || undefined,
    };
    const wasReady = ticket.unawaited.includes(name);
    return { digest, bytes, warnings, keyed, reason, wasReady, listed: { ...listed, ...storedHints(hints, keyed) } };
  });

  const results = await Promise.all(
    checked.map((item) => ("listed" in item ? takeIn(context, item, read?.session) : item)),
  );
  const answers = results.filter((result) => result !== "fenced");
  if (answers.length < results.length) return "stale_ticket";
  const builder = new ReplyBuilder(context);
  const part = builder.add(answers);
  builder.end("upload");
  return { fingerprint: fingerprint(request.body), ...part };
}

/** Whether the service cannot list the server, as opposed to having left it to the runner this time. */
function needsRunner({ server: { name, listBy } }: KeyedServer, session: Session | undefined): boolean {
  const hasFailed = session?.failures.some((each) => each.name === name && each.code !== "overloaded");
  const didBefore = session?.listings.some((cached) => cached.name === name && isLive(cached) && cached.uploaded);
  return listBy === "runner" || hasFailed === true || didBefore === true;
}

function isCurrent(
  ticket: Ticket,
  { session, marks }: SessionRead,
  scopeHash: string | null,
  sent: { keyed: KeyedServer }[],
): boolean {
  if (session?.scopeHash !== scopeHash || !ticket.isFor(session.generation)) return false;
  return !sent.some(({ keyed }) => isVoid(ticket.issuedAt, keyed.marks, marks));
}

/** Keeps and shares one listing. With no session there is nothing to keep it in, and it is only answered. */
async function takeIn(context: PlanContext, item: Accepted, session: Session | undefined): Promise<Answer | "fenced"> {
  const { keyed, listed, reason, wasReady, warnings } = item;
  const { name, minTtlMs } = keyed.server;
  const answerWith = (info: ListingInfo, bytes: Buffer, changes?: Changes): Answer => {
    const times = served(info, minTtlMs, context.tenant.maxAgeMs);
    return { planned: { name, status: "listed", reason, ...times, changes }, bytes, warnings };
  };
  if (!session) return answerWith(listed, item.bytes);

  const previous = session.listings.find((other) => other.name === name && other.begunAt !== listed.begunAt);
  const stale =
    previous && (reason === "server_ttl" || reason === "expired") ? { cached: previous, reason } : undefined;
  const fence = { generation: session.generation, checkedAt: listed.begunAt };
  const found = { status: "uploaded", listed, bytes: item.bytes } as const;
  const kept = await keep(context, fence, keyed, found, { reason, wasReady, previous, stale });
  const { committed } = kept;
  if (committed.status === "fenced") return "fenced";
  context.reportDrops(committed.drops, "in_background");
  if (listed.credentialEchoed) return answerWith(listed, kept.bytes);
  await share(context, item);

  // The session holds another listing if that one was begun later, and the answer is then that one.
  const isLater = (other: CachedListing): boolean => other !== kept.cached && isLive(other) && isOf(other, keyed);
  const later = committed.status === "written" ? committed.session.listings.find(isLater) : undefined;
  const bytes = later && (await loadContent(context, later));
  if (!later || !bytes) return answerWith(listed, kept.bytes, kept.changes);
  const earlier = previous?.begunAt === later.begunAt ? undefined : previous;
  return answerWith(later, bytes, await changesSince(context, earlier, later.digest, bytes));
}

/** Only a caller with a key, or with a token that shares, may speak for its scope's other sessions. */
async function share(context: PlanContext, { keyed, listed }: Accepted): Promise<void> {
  const { request, tenant } = context;
  const key = sharedUploadKey(request, keyed);
  if (key === undefined || !speaksFor(request, "scope")) return;
  const body: SharedListing = { listed, marks: request.scopeMarks, uploader: request.sessionHash };
  const ttlMs = sharedForMs(true, tenant.maxAgeMs);
  await context.tryStore((store) => store.writeRecords([{ key, rank: listed.begunAt, body, ttlMs }]));
}
