import { failureOf } from "../core/failure.ts";
import { hintsOf } from "../core/freshness.ts";
import type { KeyedServer } from "../core/keyed-request.ts";
import { isVoid, msOf } from "../core/marks.ts";
import { reasonWithNothingHeld } from "../core/reuse.ts";
import type { ParsedUploadRequest } from "../core/schemas/requests.ts";
import { afterListing, type HeldListing, heldOf, isLive, isOf, type Session } from "../core/session.ts";
import type { Ticket } from "../core/ticket.ts";
import type { SessionRead } from "../store/store.ts";
import type { PlanContext } from "./context.ts";
import { type Cleaned, clean } from "./listing/lister.ts";
import { type Answer, type Reply, reply, served, unavailable } from "./reply.ts";
import { changesSince, loadContent, storeContent } from "./session/content.ts";

type Uploads = ParsedUploadRequest["listings"];

interface Accepted extends Cleaned {
  keyed: KeyedServer;
  held: HeldListing;
}

/** Takes in what a runner listed. They are kept only if the ticket's plan still stands, and are as old as that plan. */
export async function upload(context: PlanContext, ticket: Ticket, uploads: Uploads): Promise<Reply | "stale_ticket"> {
  const { request, tenant } = context;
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
  const checked: (Accepted | Answer)[] = [];
  for (const { keyed, given } of sent) {
    const reason = (read && reasons.get(given.name)) ?? reasonWithNothingHeld(keyed, request, read !== undefined);
    try {
      const cleaned = await clean(given.listing, keyed);
      const hints = hintsOf({ items: [], pages: [given] }, []);
      const listed = { digest: cleaned.digest, begunAt: ticket.issuedAt, tookMs, confined: true, ...hints };
      checked.push({ ...cleaned, keyed, held: heldOf(listed, keyed, ticket.issuedAt, reason) });
    } catch (error) {
      checked.push(unavailable(keyed, reason, failureOf(error)));
    }
  }

  const before = read?.session;
  let after: Session | undefined;
  if (before) {
    const accepted = checked.filter((item) => "held" in item);
    await Promise.all(
      accepted.map(async (item) => {
        item.bytes = await storeContent(context, item.held, item.bytes);
      }),
    );
    const add = (session: Session): Session =>
      accepted.reduce((sofar, { held }) => afterListing(sofar, held, request), session);
    const written = await context.tryStore(() => tenant.writer.change(request.sessionHash, before.generation, add));
    if (written?.status === "fenced") return "stale_ticket";
    after = written?.after;
  }
  const answers = checked.map((item) => ("held" in item ? answerFor(context, item, before, after) : item));
  return reply(context, "upload", await Promise.all(answers));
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

/** Answers with the listing that the session now holds, which is another one if that was begun later. */
async function answerFor(
  context: PlanContext,
  item: Accepted,
  before: Session | undefined,
  after: Session | undefined,
): Promise<Answer> {
  const { name, minTtlMs } = item.keyed.server;
  let { held, bytes } = item;
  const later = after?.listings.find((other) => other !== held && isLive(other) && isOf(other, item.keyed));
  if (later) {
    const found = await loadContent(context, later);
    if (found) [held, bytes] = [later, found];
  }
  const previous = before?.listings.find((other) => other.name === name && other.begunAt !== held.begunAt);
  const changes = await changesSince(context, previous, held.digest, bytes);
  const planned = {
    name,
    status: "listed",
    reason: item.held.reason,
    ...served(held, minTtlMs, context.tenant.maxAgeMs),
    changes,
  } as const;
  return { planned, bytes, warnings: item.warnings };
}
