import { createHmac, timingSafeEqual } from "node:crypto";
import { z } from "zod";
import { REASONS } from "../../core/api/codes.ts";

const Reasons = z.array(z.tuple([z.string(), z.enum(REASONS)]));
const Claims = z.object({ issuedAt: z.int().positive(), reasons: Reasons, unawaited: z.array(z.string()).default([]) });

/** When a plan read the session, why each server is to be listed, and which of those no turn waits for. */
type TicketClaims = z.infer<typeof Claims>;

export interface Ticket extends TicketClaims {
  /** Unsigned where the plan had no scope or no store: an upload with it is answered and not kept. */
  signed: boolean;
  isFor(generation: string): boolean;
}

/** Signed with the session's generation, so that it dies with it, and a runner cannot move its date. */
export function issueTicket(claims: TicketClaims, generation: string | undefined): string {
  const payload = Buffer.from(JSON.stringify(claims)).toString("base64url");
  return `${payload}.${generation === undefined ? "" : sign(payload, generation)}`;
}

export function readTicket(text: string): Ticket | undefined {
  const [, payload, signature = ""] = /^([\w-]+)\.([\w-]{43})?$/.exec(text) ?? [];
  if (payload === undefined) return undefined;
  try {
    return {
      ...Claims.parse(JSON.parse(Buffer.from(payload, "base64url").toString())),
      signed: signature !== "",
      isFor: (generation) =>
        signature !== "" && timingSafeEqual(Buffer.from(signature), Buffer.from(sign(payload, generation))),
    };
  } catch {
    return undefined;
  }
}

function sign(payload: string, generation: string): string {
  return createHmac("sha256", generation).update(payload).digest("base64url");
}
