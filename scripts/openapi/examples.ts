const scope = { speaker: "u1", space: "s1" };
const digest = "4f1c0a9be2d37c5588a6013fd2b79e40";
const times = { listedAt: 1_790_000_000_000, expiresAt: 1_790_000_900_000, cacheScope: "private" };
const tools = [{ name: "find_contact", description: "Finds a contact by name.", inputSchema: { type: "object" } }];
const servers = [
  { name: "crm", url: "https://crm.example/mcp", headers: { Authorization: "Bearer ..." } },
  { name: "files", url: "stdio:9f2c", type: "stdio" },
];
const ticket = "eyJpc3N1ZWRBdCI6MX0.";

/** By schema. The tests check each against its schema. */
export const EXAMPLES: Record<string, unknown> = {
  PlanRequest: { scope, servers },
  UploadRequest: { scope, servers, ticket, listings: [{ name: "files", listing: { tools } }] },
  TurnReport: { scope, servers, observations: [{ name: "crm", called: true, sign: "changed", digest }] },
  PlanUpdate: {
    ticket,
    servers: [{ name: "files", status: "relist", reason: "expired" }],
    pending: [{ name: "crm", reason: "first_seen", queued: false }],
    dropped: [{ name: "files", reason: "expired" }],
    listings: {},
  },
  Invalidation: { scope: { speaker: "u1" } },
  TokenRequest: { session: "chat-1", scope },
  Plan: {
    fingerprint: "439d47e8f64327a703ff081922f578cc2031931f6f4353041a9824d9f09909ac",
    servers: [
      { name: "crm", status: "reused", source: "session", digest, ...times },
      { name: "files", status: "relist", reason: "expired" },
    ],
    dropped: [{ name: "files", reason: "expired" }],
    listings: { [digest]: { tools, resources: [], prompts: [], capabilities: { tools: {} }, warnings: [] } },
    ticket,
  },
  SessionState: {
    sessionId: "chat-1",
    servers: [{ name: "crm", state: "fresh", reason: "scope_changed", digest, ...times }],
    drops: [{ name: "crm", reason: "scope_changed", at: times.listedAt }],
    failures: [],
  },
  Stats: {
    tenant: "default",
    bucketMs: 60_000,
    minutes: [
      {
        at: 1_789_999_980_000,
        turns: 10,
        waited: 1,
        waitMs: { p50: 510, p95: 510 },
        withoutStore: 0,
        statuses: { reused: 9, listed: 1 },
        reasons: { expired: 1 },
        drops: { expired: 1 },
      },
    ],
    servers: [
      {
        name: "crm",
        statuses: { reused: 9, listed: 1 },
        reasons: { expired: 1 },
        errors: {},
        waited: 1,
        waits: [1],
        listMs: { p50: 510, p95: 510 },
        unchanged: 1,
        changed: 0,
        changes: [0],
        advice: [],
      },
    ],
  },
  ServerHistory: {
    name: "crm",
    listedAt: times.listedAt,
    tools: [
      {
        name: "find_contact",
        description: "Finds a contact by name.",
        parameters: [{ name: "name", type: "string", required: true }],
        tokens: 24,
      },
    ],
    changes: [
      {
        at: times.listedAt,
        added: [],
        removed: ["export"],
        places: [
          {
            tool: "find_contact",
            path: ["description"],
            words: [
              { text: "Finds a " },
              { text: "contact.", mark: "removed" },
              { text: "contact by name.", mark: "added" },
            ],
          },
        ],
        changed: [
          {
            name: "find_contact",
            fields: ["description"],
            before: { description: "Finds a contact." },
            after: { description: "Finds a contact by name." },
          },
        ],
      },
    ],
  },
  Token: { token: "mts1...", expiresAt: times.expiresAt },
  Health: { status: "ok", store: "up" },
  Problem: {
    type: "about:blank",
    title: "Bad Request",
    status: 400,
    code: "invalid_request",
    detail: "servers[0].allowedtools is not a known field.",
    path: "servers[0].allowedtools",
  },
};
