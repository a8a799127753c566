import { z } from "zod";
import { DROP_REASONS, ERROR_CODES, KEY_PARTS, REASONS, TAKE_OVERS, WARNING_CODES } from "./codes.ts";

export const EpochMs = z.int().describe("Epoch milliseconds, by the store's clock.");
const AnyObject = z.record(z.string(), z.unknown());
const Reason = z
  .enum(REASONS)
  .meta({ id: "Reason", description: "Why the server had to be listed. More may be added." });
const DropReason = z
  .enum(DROP_REASONS)
  .meta({ id: "DropReason", description: "Why a listing was dropped. More may be added." });
const ErrorCode = z
  .enum(ERROR_CODES)
  .meta({ id: "ErrorCode", description: "Why a listing failed. More may be added." });

export const Failure = z
  .object({
    code: ErrorCode,
    message: z.string().describe("For people. It never quotes the server."),
    httpStatus: z.int().optional(),
    retryAfterMs: z.int().optional().describe("Until then, plans get this failure without the server being asked."),
  })
  .meta({ id: "Failure", description: "Why a server could not be listed." });
export type Failure = z.infer<typeof Failure>;

export const Tool = z
  .looseObject({ name: z.string(), inputSchema: AnyObject })
  .meta({ id: "Tool", description: "An MCP tool, as the server sent it." });
export type Tool = z.infer<typeof Tool>;

export const Warning = z.object({ code: z.enum(WARNING_CODES), tool: z.string().optional() }).meta({
  id: "Warning",
  description: "Something that is not in the listing, and why.",
});
export type Warning = z.infer<typeof Warning>;

export const Listing = z
  .object({
    tools: z.array(Tool),
    resources: z.array(AnyObject),
    resourceTemplates: z
      .array(AnyObject)
      .nullable()
      .optional()
      .describe("`null` where the server has no such method. Absent where they were not listed."),
    prompts: z.array(AnyObject),
    capabilities: AnyObject,
    instructions: z.string().optional(),
    serverInfo: AnyObject.optional(),
    protocolVersion: z.string().optional(),
    transport: z.literal("sse").optional().describe("Present where the server was reached over the old SSE transport."),
    warnings: z.array(Warning),
  })
  .meta({ id: "Listing", description: "One server's tools, resources and prompts, after the tool policy." });
export type Listing = z.infer<typeof Listing>;

export const Changes = z
  .object({ added: z.array(z.string()), removed: z.array(z.string()), changed: z.array(z.string()) })
  .meta({ id: "Changes", description: "Tool names, against the session's previous listing under the same scope." });
export type Changes = z.infer<typeof Changes>;

const name = z.string();
const changedParts = z
  .array(z.enum(KEY_PARTS))
  .optional()
  .describe("With `server_changed`: the parts of the server's key that differ.");
const era = z
  .enum(["modern", "legacy", "sse"])
  .optional()
  .describe(
    "How the server was last spoken to, so that a runner that lists it need not probe. `modern` is 2026-07-28.",
  );
const takeOver = z
  .enum(TAKE_OVERS)
  .meta({
    id: "TakeOver",
    description:
      "Present where the runner is to list the server. `now`: the service does not. `fallback`: the service could not, or not in time. `renew`: beside the turn, and upload the result. `check`: beside the turn, and report whether it is the same.",
  })
  .optional();
const served = {
  digest: z.string().describe("Opaque name of the content, and its key in `listings`."),
  listedAt: EpochMs,
  expiresAt: EpochMs,
  ttlMs: z.int().optional().describe("The server's hint, if it gave one."),
  cacheScope: z.enum(["public", "private"]),
  credentialEchoed: z.literal(true).optional().describe("It holds a credential. It is not stored, so do not keep it."),
};

export const PlannedServer = z
  .discriminatedUnion("status", [
    z
      .object({
        name,
        status: z.literal("reused"),
        source: z.enum(["session", "scope", "public"]),
        ...served,
        check: z
          .literal(true)
          .optional()
          .describe(
            "It was made with another credential or variable. List it beside the turn, and report the outcome.",
          ),
        takeOver,
        changes: Changes.optional(),
      })
      .describe("From the store, with no MCP request."),
    z
      .object({
        name,
        status: z.literal("listed"),
        reason: Reason,
        changedParts,
        ...served,
        changes: Changes.optional(),
      })
      .describe("Listed for this plan. Good for this turn whatever its TTL."),
    z
      .object({
        name,
        status: z.literal("stale"),
        reason: Reason,
        ...served,
        error: Failure.optional(),
        relist: z.literal(true).optional().describe("The runner is to list it beside the turn, and upload the result."),
        takeOver,
      })
      .describe("Expired, and served because the caller is `optimistic` or asked for a stale window."),
    z
      .object({ name, status: z.literal("relist"), reason: Reason, changedParts, era, takeOver })
      .describe("The runner must list it and upload the result."),
    z
      .object({ name, status: z.literal("unavailable"), reason: Reason, changedParts, era, error: Failure, takeOver })
      .describe("Could not be listed."),
    z.object({ name, status: z.literal("skipped") }).describe("It is `disabled`."),
  ])
  .meta({ id: "PlannedServer", description: "What to do about one server." });
export type PlannedServer = z.infer<typeof PlannedServer>;

export const Plan = z
  .object({
    fingerprint: z.string().describe("Names the toolset: the scope, and the servers' names, URLs and allowlists."),
    servers: z.array(PlannedServer).describe("One for each requested, in the request's order."),
    dropped: z.array(z.object({ name, reason: DropReason })).describe("Listings that the session lost on this plan."),
    listings: z.record(z.string(), Listing).describe("Every digest named in `servers`, less those in `known`."),
    ticket: z.string().optional().describe("For the upload, where the runner may have a server to list."),
  })
  .meta({ id: "Plan", description: "What to seed the turn from." });
export type Plan = z.infer<typeof Plan>;

export const PendingServer = z
  .object({
    name,
    reason: Reason,
    changedParts,
    era,
    queued: z
      .boolean()
      .describe("Its listing has not begun, since the service is full. The runner may do better itself."),
    takeOver,
    expectedMs: z.int().optional().describe("How long its last listing took, once that is known."),
  })
  .meta({ id: "PendingServer", description: "A server that the service is still listing." });
export type PendingServer = z.infer<typeof PendingServer>;

export const PlanUpdate = z
  .object({
    fingerprint: z.string().optional().describe("On the first line."),
    ticket: z.string().optional().describe("On the first line, where the runner may have a server to list."),
    hung: z.array(name).optional().describe("On the first line: servers that timed out on the session's last attempt."),
    called: z
      .array(name)
      .optional()
      .describe("On the first line, once a turn was reported: the servers that the session has called."),
    servers: z.array(PlannedServer).describe("Those that have ended since the last line. Each is sent once."),
    pending: z.array(PendingServer).describe("Those still to come. The last line has none."),
    dropped: Plan.shape.dropped,
    listings: z
      .record(z.string(), Listing)
      .describe("The digests named in `servers`, less those in `known` or sent before."),
  })
  .meta({ id: "PlanUpdate", description: "One line of a streamed plan. A line comes at least every 250 ms." });
export type PlanUpdate = z.infer<typeof PlanUpdate>;

export const SessionState = z
  .object({
    sessionId: z.string(),
    servers: z
      .array(
        z.object({
          name,
          state: z.enum(["fresh", "expired", "invalidated"]).describe("The next plan drops one that is not fresh."),
          reason: Reason,
          takenAt: EpochMs.optional().describe("When this session took it. Another may have listed it earlier."),
          warm: z
            .literal(true)
            .optional()
            .describe("No turn waited for it: it was shared, or listed beside or ahead of one."),
          ...served,
        }),
      )
      .describe("The listings that the session holds, each with the reason it was taken for."),
    drops: z
      .array(
        z.object({
          name,
          reason: DropReason,
          changedParts,
          at: EpochMs,
          times: z
            .int()
            .optional()
            .describe("A server's `server_ttl` or `credential_echoed` drops are one entry, at the time of the last."),
        }),
      )
      .describe("The latest, newest first."),
    failures: z
      .array(z.object({ name, code: ErrorCode, at: EpochMs, lastAt: EpochMs.optional() }))
      .describe("Servers whose last listing failed: since when, and when last."),
    pending: z
      .array(z.object({ name, reason: Reason, listBy: z.enum(["service", "runner"]), at: EpochMs }))
      .optional()
      .describe("Servers that a plan left to be listed, and of which nothing has been heard since."),
    noScope: z.literal(true).optional().describe("Its last plan had no scope."),
    outageAt: EpochMs.optional().describe("When it was last planned while Redis was down, within a day."),
  })
  .meta({ id: "SessionState", description: "What a session holds, and what it lost." });
export type SessionState = z.infer<typeof SessionState>;

export const Token = z
  .object({ token: z.string(), expiresAt: z.int().describe("Epoch milliseconds.") })
  .meta({ id: "Token", description: "A runner's rights on one session and scope." });
export type Token = z.infer<typeof Token>;

export const Health = z
  .object({ status: z.enum(["ok", "draining"]), store: z.enum(["up", "down"]) })
  .meta({ id: "Health", description: "With the store down the service still lists, so it stays ready." });
export type Health = z.infer<typeof Health>;

export const Problem = z
  .object({
    type: z.string(),
    title: z.string(),
    status: z.int(),
    code: z.string().describe("Stable, such as `invalid_request` or `stale_ticket`."),
    detail: z.string(),
    path: z.string().optional().describe("The field at fault, such as `servers[0].url`."),
  })
  .meta({ id: "Problem", description: "An error, as RFC 9457 describes." });
export type Problem = z.infer<typeof Problem>;
