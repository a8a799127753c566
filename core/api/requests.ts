import { z } from "zod";
import { memoize } from "../text/memoize.ts";
import { ERROR_CODES, LIST_NAMES, SIGNS } from "./codes.ts";
import { HEADER_NAME, HEADER_VALUE } from "./headers.ts";
import { LIMITS } from "./limits.ts";
import { isPlaceholder } from "./scope.ts";

export const SessionId = z
  .string()
  .refine((id) => id !== "" && (id.length <= 256 || [...id].length <= 256), "must be 1 to 256 characters")
  .refine((id) => id !== "." && id !== "..", 'must not be "." or ".."')
  .meta({ description: "One conversation. The caller's own id: 1 to 256 characters, any text but `.` and `..`." });

export const ServerName = z.string().min(1).max(256);
const Url = z.string().max(8192).refine(memoize(URL.canParse), "must be an absolute URL");
const ToolNames = z.array(z.string().min(1).max(1024)).max(LIMITS.listItems);
const HeaderName = z.string().regex(HEADER_NAME, "is not a header name");
const StaleWindow = z.int().min(0).max(LIMITS.staleWindowMs).default(0);
const AnyObject = z.record(z.string(), z.unknown());

// JSON rounds larger numbers, which would make two users one.
const ScopeNumber = z
  .number()
  .refine((n) => Math.abs(n) <= Number.MAX_SAFE_INTEGER, "is too large: send it as a string");
const ScopeText = z
  .string()
  .min(1)
  .refine((text) => !isPlaceholder(text), "is a placeholder that was not filled in, which would make all users one");
const ScopeValue = z.union([ScopeText, ScopeNumber, z.null()], "must be a non-empty string, a number or null");

export const Scope = z
  .record(z.string().min(1), ScopeValue, {
    error: ({ code }) => (code === "invalid_type" ? 'must be an object, such as {"speaker": "u1"}' : undefined),
  })
  .refine((scope) => Object.keys(scope).length <= LIMITS.scopePairs, `has more than ${LIMITS.scopePairs} keys`)
  .meta({
    id: "Scope",
    description: "Whose permissions apply. Values compare as text; a `null` counts as absent.",
    examples: [{ speaker: "u1", space: "s1" }],
  });
export type Scope = z.infer<typeof Scope>;

const ServerFields = z.strictObject({
  name: ServerName.describe("Unique in the request."),
  url: Url.describe("The upstream's identity, and where it is listed unless `connectUrl` is given."),
  type: z
    .enum(["http", "sse", "stdio"])
    .optional()
    .describe("Default `http`, which falls back to SSE by itself; `stdio` for a `stdio:` URL."),
  allowedTools: ToolNames.nullable().default(null).describe("Exact names. `null` is every tool, `[]` is none."),
  deniedTools: ToolNames.default(() => []).describe("Withheld from the listing, with the warning `tool_denied`."),
  askTools: ToolNames.default(() => []).describe(
    "Need an approval, so they are withheld when the plan is `unattended`.",
  ),
  headers: z
    .record(HeaderName, z.string().regex(HEADER_VALUE, "must be Latin-1 text with no line break or control character"))
    .default(() => ({}))
    .describe("Sent to the server and never stored. Those that the transport sets itself are ignored."),
  volatileHeaders: z
    .array(HeaderName)
    .max(256)
    .optional()
    .describe(
      "Headers that may change without a relist. Replaces the default: trace headers, and those whose name and value are a credential's.",
    ),
  connectUrl: Url.optional().describe("List here instead, such as at a credential proxy."),
  cwdHash: z
    .string()
    .max(256)
    .optional()
    .describe(
      "For a command: a hash of the folder that is part of its `url`, or empty if none is. `changedParts` then says `folder` or `command` in place of `url`.",
    ),
  unkeyed: z
    .record(z.string().max(256), z.string().max(256))
    .refine((parts) => Object.keys(parts).length <= LIMITS.unkeyed, `has more than ${LIMITS.unkeyed} keys`)
    .optional()
    .describe(
      "For a command: what its `url` leaves out and may yet decide its tools, as a hash for each name. When one differs, the plan says `check`.",
    ),
  listBy: z
    .enum(["service", "runner"])
    .optional()
    .describe("Default `service`; `runner` is the only choice for stdio."),
  lists: z
    .array(z.enum(LIST_NAMES))
    .max(3)
    .refine((lists) => lists.includes("tools"), "must include tools")
    .optional()
    .describe(
      "The lists that the agent reads. Default: all three. The others are not asked for, and are empty. Templates go with `resources`.",
    ),
  disabled: z.boolean().default(false).describe("Leased, but not configured for this turn."),
  refresh: z.boolean().default(false).describe("List now, whatever is stored or backing off."),
  share: z
    .enum(["never", "auto", "scope"])
    .optional()
    .describe("How far listings pass between sessions. Default `auto`, or `scope` where `optimistic`."),
  optimistic: z
    .boolean()
    .default(false)
    .describe("Answer at once with the scope's last listing, up to 24 h old, and list again beside the turn."),
  minTtlMs: z.int().min(0).default(0).describe("Reuse for at least this long, whatever the server's `ttlMs`."),
  staleWhileRevalidateMs: StaleWindow.describe(
    "For this long after expiry, answer at once and list in the background.",
  ),
  staleIfErrorMs: StaleWindow.describe(
    "For this long after expiry, serve the old listing if the server is out of order.",
  ),
});

export const Server = ServerFields.meta({ id: "Server", description: "One MCP server of the turn." }).transform(
  (given, context) => {
    const type = given.type ?? (given.url.startsWith("stdio:") ? "stdio" : "http");
    const listBy = given.listBy ?? (type === "stdio" ? "runner" : "service");
    const refuse = (message: string, ...path: string[]): void => context.addIssue({ code: "custom", message, path });

    if (type === "stdio" && listBy === "service")
      refuse('must be "runner" for stdio: the service runs no command', "listBy");
    else if (listBy === "service" && !/^https?:\/\//i.test(given.connectUrl ?? given.url)) {
      refuse("must be an http or https URL", given.connectUrl === undefined ? "url" : "connectUrl");
    }
    const headers = Object.keys(given.headers);
    const twice = headers.length < 2 ? -1 : firstRepeat(headers.map((name) => name.toLowerCase()));
    if (twice >= 0) refuse("is given twice: header names compare without case", "headers", headers[twice] ?? "");
    return Object.assign(given, { type, listBy, share: given.share ?? (given.optimistic ? "scope" : "auto") });
  },
);
export type Server = z.input<typeof Server>;
export type ParsedServer = z.output<typeof Server>;

function firstRepeat(names: string[]): number {
  const seen = new Set<string>();
  return names.findIndex((name) => seen.size === seen.add(name).size);
}

function refuseRepeatedNames(items: { name: string }[], context: z.RefinementCtx): void {
  const twice = firstRepeat(items.map(({ name }) => name));
  if (twice >= 0) context.addIssue({ code: "custom", message: "is used twice", path: [twice, "name"] });
}

function refuseStrays(
  items: { name: string }[],
  field: string,
  servers: ParsedServer[],
  context: z.RefinementCtx,
): void {
  const stray = items.findIndex(({ name }) => !servers.some((server) => server.name === name && !server.disabled));
  if (stray >= 0)
    context.addIssue({ code: "custom", message: "names no enabled server in `servers`", path: [field, stray, "name"] });
}

const planFields = {
  scope: Scope.nullish().describe("Without a scope, nothing is reused or kept."),
  servers: z.array(Server).max(LIMITS.servers).superRefine(refuseRepeatedNames),
  clientCapabilities: AnyObject.default(() => ({})).describe(
    "Declared to the servers, whose listings can depend on it.",
  ),
  roots: z
    .array(z.strictObject({ uri: Url, name: z.string().max(1024).optional() }))
    .max(64)
    .optional()
    .describe(
      "What a server is told if it asks for the client's roots. Its listing is then reused only with the same ones.",
    ),
  partial: z
    .boolean()
    .default(false)
    .describe("`servers` are only some of the turn's. The session's others are left as they are."),
  warming: z
    .boolean()
    .optional()
    .describe("No turn waits for this plan. The session's next plan waits for its uploads, and asks for none twice."),
  runnerTakes: z
    .enum(["queued", "stale", "private"])
    .optional()
    .describe(
      "The listings that the runner makes in the service's place; each value includes those before it. `queued`: one that a streamed plan has found no room for. For a server that the session calls, also `stale`: the check of an optimistic listing, and `private`: a listing that would serve no more sessions if the service made it.",
    ),
  unattended: z.boolean().default(false).describe("Nobody can answer an approval on this turn."),
  known: z
    .array(z.string().max(256))
    .max(LIMITS.listItems)
    .default(() => [])
    .describe("Digests whose content the caller already holds."),
  deadlineMs: z
    .int()
    .min(1)
    .max(LIMITS.deadlineMs)
    .default(LIMITS.defaultDeadlineMs)
    .describe("The plan returns by then, with what it has."),
};

export const PlanRequest = z
  .strictObject(planFields)
  .meta({ id: "PlanRequest", description: "The servers of one turn." });
export type PlanRequest = z.input<typeof PlanRequest>;
export type ParsedPlanRequest = z.output<typeof PlanRequest>;

export const RawListing = z
  .strictObject({
    tools: z.array(z.unknown()),
    resources: z.array(z.unknown()).nullish(),
    resourceTemplates: z.array(z.unknown()).nullish().describe("`null` where the server has no such method."),
    prompts: z.array(z.unknown()).nullish(),
    capabilities: AnyObject.nullish(),
    instructions: z.string().nullish(),
    serverInfo: AnyObject.nullish(),
    protocolVersion: z.string().nullish(),
    transport: z.literal("sse").nullish(),
    warnings: z.array(z.looseObject({ code: z.string() })).nullish(),
  })
  .meta({
    id: "RawListing",
    description: "What a server answered, all pages joined. The service checks and filters it.",
  });
export type RawListing = z.infer<typeof RawListing>;

const Uploaded = z.strictObject({
  name: ServerName.describe("One of `servers`."),
  listing: RawListing,
  ttlMs: z.number().optional().describe("The server's hint, if it gave one."),
  usedRoots: z.boolean().optional().describe("The server asked for `roots`, so the listing holds only for those."),
  credentialEchoed: z
    .boolean()
    .optional()
    .describe("The real listing holds a credential, so send an empty one. Only that fact is kept."),
  cacheScope: z
    .enum(["public", "private"])
    .optional()
    .describe("The server's hint. It does not decide how far an upload is shared."),
});

export const UploadRequest = z
  .strictObject({
    ...planFields,
    ticket: z.string().min(1).describe("From the plan that asked for these listings."),
    listings: z.array(Uploaded).max(LIMITS.servers).superRefine(refuseRepeatedNames),
  })
  .superRefine(({ servers, listings }, context) => refuseStrays(listings, "listings", servers, context))
  .meta({ id: "UploadRequest", description: "The plan's request again, with its ticket and what the runner listed." });
export type UploadRequest = z.input<typeof UploadRequest>;
export type ParsedUploadRequest = z.output<typeof UploadRequest>;

export const Observation = z
  .strictObject({
    name: ServerName.describe("One of `servers`."),
    called: z.boolean().optional().describe("Whether one of its tools was called. Leave it out if that is not known."),
    listMs: z.int().min(0).max(3_600_000).optional().describe("How long the runner's own listing took."),
    error: z
      .enum(ERROR_CODES)
      .optional()
      .describe("Why the runner's own listing failed, or `timeout` if it gave up waiting."),
    sign: z
      .enum(SIGNS)
      .optional()
      .describe(
        "The listing is not to be reused: the server gave another list, announced a change, did not know a tool, or answered 401 or 403, or a `check` did not end in time.",
      ),
    checked: z.boolean().optional().describe("The plan said `check`, and the server gave the same listing."),
    digest: z
      .string()
      .max(256)
      .optional()
      .describe("The listing that `sign` or `checked` is about. A different one that has replaced it stays."),
  })
  .meta({ id: "Observation", description: "What a runner saw of one server during a turn." });
export type Observation = z.infer<typeof Observation>;

export const TurnReport = z
  .strictObject({
    ...planFields,
    ticket: z
      .string()
      .min(1)
      .optional()
      .describe("The plan's, if it had one. Without it an `error` is counted, but not kept in the session."),
    observations: z.array(Observation).max(LIMITS.servers).superRefine(refuseRepeatedNames),
  })
  .superRefine(({ servers, observations }, context) => refuseStrays(observations, "observations", servers, context))
  .meta({ id: "TurnReport", description: "The plan's request again, with what the runner saw during the turn." });
export type TurnReport = z.input<typeof TurnReport>;
export type ParsedTurnReport = z.output<typeof TurnReport>;

export const Invalidation = z
  .strictObject({
    session: SessionId.optional(),
    server: ServerName.optional().describe("With `session`: only this server."),
    scope: Scope.refine(
      (scope) => Object.keys(scope).length === 1 && !Object.values(scope).includes(null),
      "must be exactly one key with a value",
    )
      .optional()
      .describe("One pair. Covers every scope that has it."),
    url: Url.optional().describe("A `url` or `connectUrl`, compared after normalising."),
    all: z.literal(true).optional().describe("Everything of the tenant."),
  })
  .refine(({ session, server }) => server === undefined || session !== undefined, {
    path: ["server"],
    error: "needs `session`",
  })
  .refine(
    ({ session, scope, url, all }) => [session, scope, url, all].filter((target) => target !== undefined).length === 1,
    "must have exactly one of `session`, `scope`, `url` and `all`",
  )
  .meta({ id: "Invalidation", description: "Exactly one of `session`, `scope`, `url` and `all`." });
export type Invalidation = z.infer<typeof Invalidation>;

export const TokenRequest = z
  .strictObject({
    session: SessionId,
    scope: Scope.refine((scope) => Object.values(scope).some((value) => value !== null), "must have a value"),
    ttlMs: z.int().min(1).max(86_400_000).default(900_000).describe("How long the token works."),
    share: z
      .literal("scope")
      .optional()
      .describe("What the token lists or uploads is shared as a key's would be, but never beyond its scope."),
  })
  .meta({ id: "TokenRequest", description: "The one session and scope that the token is for." });
export type TokenRequest = z.input<typeof TokenRequest>;
