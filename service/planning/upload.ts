import type { Wanted } from "../core/ask.ts";
import { failureOf } from "../core/failure.ts";
import { hintsOf } from "../core/freshness.ts";
import { isVoid, msOf } from "../core/marks.ts";
import { reasonWithNothingHeld } from "../core/reuse.ts";
import type { ParsedUploadRequest } from "../core/schemas/requests.ts";
import { afterListing, contentName, type Held, heldOf, isLive, isOf, type Session } from "../core/session.ts";
import type { Ticket } from "../core/ticket.ts";
import type { SessionRead } from "../store/store.ts";
import { type Answer, served, unavailable } from "./answers.ts";
import { changesSince } from "./changes.ts";
import { type Cleaned, clean } from "./lister.ts";
import { type Reply, reply } from "./reply.ts";
import type { Visit } from "./visit.ts";

type Uploads = ParsedUploadRequest["listings"];

interface Accepted extends Cleaned {
  wanted: Wanted;
  held: Held;
}

/** Takes in what a runner listed. The ticket's plan is the fence: its generation, and its stamp for the age. */
export async function upload(visit: Visit, ticket: Ticket, uploads: Uploads): Promise<Reply | "stale_ticket"> {
  const { ask, tenant } = visit;
  const sent = ask.wanted.flatMap((wanted) => {
    const given = uploads.find(({ name }) => name === wanted.server.name);
    return given ? { wanted, given } : [];
  });
  const keeps = ticket.signed && ask.scope !== null;
  const read = keeps ? await visit.attempt((store) => store.readSession(ask.session, ask.marks, true)) : undefined;
  if (read && !isCurrent(ticket, read, ask.scope, sent)) return "stale_ticket";

  const reasons = new Map(ticket.reasons);
  const tookMs = read ? Math.max(0, msOf(read.now) - msOf(ticket.issuedAt)) : 0;
  const checked: (Accepted | Answer)[] = [];
  for (const { wanted, given } of sent) {
    const reason = (read && reasons.get(given.name)) ?? reasonWithNothingHeld(wanted, ask, read !== undefined);
    try {
      const cleaned = await clean(given.listing, wanted);
      const hints = hintsOf({ items: [], pages: [given] }, []);
      const listed = { digest: cleaned.digest, begunAt: ticket.issuedAt, tookMs, confined: true, ...hints };
      checked.push({ ...cleaned, wanted, held: heldOf(listed, wanted, ticket.issuedAt, reason) });
    } catch (error) {
      checked.push(unavailable(wanted, reason, failureOf(error)));
    }
  }

  const before = read?.session;
  let after: Session | undefined;
  if (before) {
    const accepted = checked.filter((item) => "held" in item);
    await Promise.all(accepted.map((item) => putContent(visit, item)));
    const add = (session: Session): Session =>
      accepted.reduce((sofar, { held }) => afterListing(sofar, held, ask), session);
    after = await visit.attempt(() => tenant.writer.change(ask.session, before.generation, add));
    if (!after && !visit.storeFailed) return "stale_ticket";
  }
  const answers = checked.map((item) => ("held" in item ? answerFor(visit, item, before, after) : item));
  return reply(visit, "upload", await Promise.all(answers));
}

function isCurrent(
  ticket: Ticket,
  { session, marks }: SessionRead,
  scope: string | null,
  sent: { wanted: Wanted }[],
): boolean {
  if (session?.scope !== scope || !ticket.isFor(session.generation)) return false;
  return !sent.some(({ wanted }) => isVoid(ticket.issuedAt, wanted.marks, marks));
}

async function putContent(visit: Visit, item: Accepted): Promise<void> {
  const name = contentName(item.held, visit.ask.session);
  item.bytes = (await visit.attempt((store) => store.putContent(name, item.bytes))) ?? item.bytes;
}

/** From what is stored, which is another listing if that one was begun later. */
async function answerFor(
  visit: Visit,
  item: Accepted,
  before: Session | undefined,
  after: Session | undefined,
): Promise<Answer> {
  const { name, minTtlMs } = item.wanted.server;
  let { held, bytes } = item;
  const later = after?.listings.find((other) => other !== held && isLive(other) && isOf(other, item.wanted));
  if (later) {
    const [found] = (await visit.attempt((store) => store.getContent([contentName(later, visit.ask.session)]))) ?? [];
    if (found) [held, bytes] = [later, found];
  }
  const previous = before?.listings.find((other) => other.name === name && other.begunAt !== held.begunAt);
  const changes = await changesSince(visit, previous, held.digest, bytes);
  const planned = {
    name,
    status: "listed",
    reason: item.held.reason,
    ...served(held, minTtlMs, visit.tenant.maxAgeMs),
    changes,
  } as const;
  return { planned, bytes, warnings: item.warnings };
}
