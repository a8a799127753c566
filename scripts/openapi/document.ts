import { stringify } from "yaml";
import { z } from "zod";
import { LIMITS } from "../../core/api/limits.ts";
import "../../core/api/server-history.ts";
import "../../core/api/stats.ts";
import { SessionId } from "../../core/api/requests.ts";
import { VERSION } from "../../core/api/version.ts";
import { EXAMPLES } from "./examples.ts";

const PROBLEMS: Record<number, string> = {
  400: "The request is malformed, and nothing was changed. `path` names the field.",
  401: "No key, an unknown one, or an expired token.",
  403: "The key's role, or the token's session or scope, does not cover this, or a web page of another origin has sent it.",
  404: "No such session or server.",
  408: "The body did not arrive in time.",
  409: "`stale_ticket`: the scope changed or an invalidation came since the plan. Nothing was kept. Do not resend.",
  413: "The body is too large.",
  415: "The body is not `application/json`.",
  429: "A session token has made too many requests. `Retry-After` says how long to wait.",
  503: "The store cannot be reached, or for an upload the service is `overloaded`. The call may or may not have taken effect; it is safe to repeat.",
};

const ref = (name: string): object => ({ $ref: `#/components/schemas/${name}` });
const json = (name: string, type = "application/json"): object => ({
  [type]: { schema: ref(name), example: EXAMPLES[name] },
});
const text = (type: string): object => ({ [type]: { schema: { type: "string" } } });

interface Operation {
  id: string;
  summary: string;
  description: string;
  body?: string;
  /** Absent for a 204. */
  gives?: object;
  /** Absent for a route that needs no key. */
  problems?: number[];
  also?: object;
}

function operation({ id, summary, description, body, gives, problems, also }: Operation): object {
  const statuses = problems ? [400, 401, 403, 429, ...problems, ...(body ? [408, 413, 415] : [])] : [];
  return {
    operationId: id,
    summary,
    description,
    security: problems ? undefined : [],
    requestBody: body && { required: true, content: json(body) },
    responses: {
      ...(gives ? { 200: { description: summary, content: gives } } : { 204: { description: "Done." } }),
      ...Object.fromEntries(statuses.map((status) => [status, { $ref: `#/components/responses/Problem${status}` }])),
      ...also,
    },
  };
}

function toDashboard(operationId: string): object {
  const responses = { 302: { description: "To `/dashboard`." } };
  return { get: { operationId, summary: "A way to the dashboard", security: [], responses } };
}

const parameters = [
  {
    name: "sessionId",
    in: "path",
    required: true,
    description: SessionId.description,
    example: "chat-1",
    schema: { type: "string", minLength: 1, maxLength: 256 },
  },
];

const paths = {
  "/v1/sessions/{sessionId}/plan": {
    parameters,
    post: operation({
      id: "plan",
      summary: "Plan a turn",
      description:
        "Reuses what the session holds, lists the rest, and answers by the deadline. A server that fails costs only its own entry. With `Accept: application/x-ndjson` the answer streams: at once what is ready, then each server as it ends.",
      body: "PlanRequest",
      gives: { ...json("Plan"), ...json("PlanUpdate", "application/x-ndjson") },
      problems: [],
    }),
  },
  "/v1/sessions/{sessionId}/listings": {
    parameters,
    post: operation({
      id: "upload",
      summary: "Upload what the runner listed",
      description:
        "Checked and filtered like the service's own listings, and aged from the ticket. The answer covers the uploaded servers. With no scope or no store it is answered and not kept.",
      body: "UploadRequest",
      gives: json("Plan"),
      problems: [409, 503],
    }),
  },
  "/v1/sessions/{sessionId}/reports": {
    parameters,
    post: operation({
      id: "report",
      summary: "Report what a turn saw",
      description:
        "The session's next plan lists again what was found wrong, and knows which servers were called and which hung. An unknown session is no error.",
      body: "TurnReport",
      problems: [503],
    }),
  },
  "/v1/sessions/{sessionId}": {
    parameters,
    get: operation({
      id: "getSession",
      summary: "Inspect a session",
      description: "What it holds, its latest drops, and its failing and unfinished servers. For an admin.",
      gives: json("SessionState"),
      problems: [404, 503],
    }),
    delete: operation({
      id: "deleteSession",
      summary: "Forget a session",
      description: "Its listings are counted as `invalidated`. An unknown session is no error.",
      problems: [503],
    }),
  },
  "/v1/invalidations": {
    post: operation({
      id: "invalidate",
      summary: "Invalidate listings",
      description:
        "A covered plan that starts after the 204 gets only listings begun after it, on every replica. It also clears backoff. A runner may invalidate only by session.",
      body: "Invalidation",
      problems: [503],
    }),
  },
  "/v1/tokens": {
    post: operation({
      id: "createToken",
      summary: "Mint a session token",
      description: "For an admin. The token works on any replica, and dies with the key that minted it.",
      body: "TokenRequest",
      gives: json("Token"),
      problems: [],
    }),
  },
  "/v1/servers/{name}": {
    parameters: [
      {
        name: "name",
        in: "path",
        required: true,
        example: "crm",
        schema: { type: "string", minLength: 1, maxLength: 256 },
      },
    ],
    get: operation({
      id: "getServer",
      summary: "A server's tools, and what has changed in them",
      description: "For an admin. What a session token uploaded does not show here.",
      gives: json("ServerHistory"),
      problems: [404, 503],
    }),
  },
  "/v1/stats": {
    parameters: [
      { name: "hours", in: "query", schema: { type: "integer", minimum: 1, maximum: LIMITS.statsHours, default: 1 } },
    ],
    get: operation({
      id: "getStats",
      summary: "Turns and servers, over an hour or up to a week",
      description: "For an admin. Seconds behind at most.",
      gives: json("Stats"),
      problems: [503],
    }),
  },
  "/dashboard": {
    get: operation({
      id: "dashboard",
      summary: "The dashboard",
      description: "A read-only page over the stats and a session's state. It asks for a key.",
      gives: text("text/html"),
    }),
  },
  "/": toDashboard("root"),
  "/dashboard/": toDashboard("dashboardWithSlash"),
  "/metrics": {
    get: operation({
      id: "metrics",
      summary: "Prometheus metrics",
      description: "No label holds a session, scope, tenant or URL.",
      gives: text("text/plain"),
    }),
  },
  "/healthz": {
    get: operation({
      id: "health",
      summary: "Liveness",
      description: "200 while the process serves.",
      gives: json("Health"),
    }),
  },
  "/readyz": {
    get: operation({
      id: "readiness",
      summary: "Readiness",
      description: "Fails only while draining. With the store down the service still lists, and says so.",
      gives: json("Health"),
      also: { 503: { description: "Draining.", content: { "application/json": { schema: ref("Health") } } } },
    }),
  },
  "/openapi.yaml": {
    get: operation({
      id: "openapi",
      summary: "This document",
      description: "Generated from the service's own schemas.",
      gives: text("application/yaml"),
    }),
  },
};

export function openApiYaml(): string {
  // As input, replies stay open to new fields, and a request's defaults stay optional.
  const registered = z.toJSONSchema(z.globalRegistry, { io: "input", uri: (id) => `#/components/schemas/${id}` });
  // The registry's own order is that in which the modules happened to load.
  const schemas = Object.fromEntries(Object.entries(registered.schemas).sort(([a], [b]) => (a < b ? -1 : 1)));
  const problems = Object.entries(PROBLEMS).map(([status, description]) => {
    const content =
      status === "400"
        ? json("Problem", "application/problem+json")
        : { "application/problem+json": { schema: ref("Problem") } };
    return [`Problem${status}`, { description, content }];
  });
  const document = {
    openapi: "3.1.0",
    info: {
      title: "mcp-tool-store",
      version: VERSION,
      description:
        "Keeps each agent session's MCP listings, so that a turn starts without MCP handshakes. Any call may carry `traceparent` and `X-Request-Id`. Callers must tolerate new codes and new reply fields.",
      license: { name: "MIT", identifier: "MIT" },
    },
    servers: [{ url: "http://127.0.0.1:7420" }],
    security: [{ bearer: [] }, {}],
    paths,
    components: {
      securitySchemes: {
        bearer: {
          type: "http",
          scheme: "bearer",
          description: "A key or a session token. Not needed where the service has no keys.",
        },
      },
      responses: Object.fromEntries(problems),
      schemas: Object.fromEntries(
        Object.entries(schemas).map(([name, { $schema, $id, id, ...schema }]) => [name, schema]),
      ),
    },
  };
  const isNoise = (key: string, value: unknown): boolean =>
    /^m..imum$/.test(key) && Math.abs(Number(value)) === Number.MAX_SAFE_INTEGER;
  const plain: unknown = JSON.parse(
    JSON.stringify(document, (key, value) => (isNoise(key, value) ? undefined : value)),
  );
  return `# Generated by "npm run docs" from core/api.\n${stringify(plain, { lineWidth: 120 })}`;
}
