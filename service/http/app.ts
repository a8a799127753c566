import { randomUUID } from "node:crypto";
import type { RequestListener } from "node:http";
import { getRequestListener } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Context, Hono, type MiddlewareHandler } from "hono";
import { routePath } from "hono/route";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { ListingError } from "../../core/api/failure.ts";
import { REQUEST_ID, traceparentOf } from "../../core/api/traceparent.ts";
import { isLoopback } from "../../core/mcp/egress-rules.ts";
import type { Listener, TraceRequest } from "../plan/events.ts";
import { StoreUnavailableError } from "../store/store.ts";
import { authenticate, LATE_REPORT_MS } from "./auth/access.ts";
import type { Key } from "./auth/keys.ts";
import { TokenRate } from "./auth/token-rate.ts";
import { Refusal } from "./problem.ts";
import { commonHeaders, type Env } from "./request.ts";
import { apiRoutes, openRoutes, type RouteParts } from "./routes.ts";

interface AppParts extends RouteParts {
  keys(): Key[];
  /** With no keys, a web page that rebinds its name to 127.0.0.1 must not be able to call the service. */
  loopbackOnly: boolean;
  maxTokenRequests: number;
  emit: Listener;
  traceRequest: TraceRequest | undefined;
}

const UNCACHED = Object.entries({ "x-content-type-options": "nosniff", "cache-control": "no-store" });

const PROBLEM_HEADERS: Record<number, Record<string, string>> = {
  401: { "www-authenticate": "Bearer" },
  408: { connection: "close" },
  503: { "retry-after": "1" },
};

export function createApp(parts: AppParts): Hono<Env> {
  const app = new Hono<Env>();
  const tokenRate = new TokenRate(parts.maxTokenRequests);
  app.use(everyRequest(parts));
  if (parts.traceRequest) app.use("/v1/*", traced(parts.traceRequest));
  // All of /v1 is closed here, so that a new route cannot be left open by mistake.
  app.use("/v1/*", (c, next) => {
    const isReport = c.req.method === "POST" && /^\/v1\/sessions\/[^/]+\/reports$/.test(c.req.path);
    const principal = authenticate(c.env.incoming.headers.authorization, parts.keys(), isReport ? LATE_REPORT_MS : 0);
    c.set("principal", principal);
    const seconds = tokenRate.waitOf(principal);
    if (seconds !== undefined) {
      c.header("retry-after", String(seconds));
      throw new Refusal(429, "too_many_requests", `The token has made too many requests. Wait ${seconds} s.`);
    }
    return next();
  });
  app.route("/v1", apiRoutes(parts));
  app.route("/", openRoutes(parts));
  refuseOtherMethods(app);

  const refuse = (c: Context<Env>, refusal: Refusal): Response => {
    const { status, code, problem } = refusal;
    parts.emit({ type: "refusal", requestId: c.get("requestId"), status, code });
    const headers = { "content-type": "application/problem+json", ...PROBLEM_HEADERS[status] };
    return c.body(JSON.stringify(problem), status as ContentfulStatusCode, headers);
  };
  app.notFound((c) => refuse(c, new Refusal(404, "not_found", "No such route. See /openapi.yaml.")));
  app.onError((error, c) => {
    const refusal = refusalFor(error);
    if (refusal.status === 500) parts.emit({ type: "fault", requestId: c.get("requestId"), error });
    if (!c.env.outgoing.headersSent) return refuse(c, refusal);
    // A stream that fails half way can only be cut off.
    c.env.outgoing.destroy();
    return RESPONSE_ALREADY_SENT;
  });
  return app;
}

export function listenerFor(app: Hono<Env>): RequestListener {
  // Balancers' health checks often send no Host, which the adapter refuses unless it has a name to use.
  const options = { hostname: "service", overrideGlobalObjects: false, autoCleanupIncoming: false };
  return getRequestListener(app.fetch, options);
}

/** Gives the request its ids, checks its Host and Origin, and adds the headers that all replies have. */
function everyRequest({ loopbackOnly, isDraining }: AppParts): MiddlewareHandler<Env> {
  return async (c, next) => {
    const { incoming, outgoing } = c.env;
    const given = incoming.headers["x-request-id"];
    const requestId = typeof given === "string" && REQUEST_ID.test(given) ? given : randomUUID();
    c.set("requestId", requestId);
    c.set("traceparent", traceparentOf(incoming.headers.traceparent));
    try {
      if (loopbackOnly && !isLoopback(incoming.headers.host?.replace(/:\d+$/, "") ?? "")) {
        throw new Refusal(403, "host_not_allowed", "With no keys, the service answers only a loopback Host.");
      }
      // A browser names the page that makes a request. No page but our own has any business here.
      const { origin, host } = incoming.headers;
      if (origin !== undefined && URL.parse(origin)?.host !== String(host).toLowerCase())
        throw new Refusal(403, "origin_not_allowed", "The service answers no web page of another origin.");
      await next();
    } finally {
      // A plan has been written directly by now, with these headers.
      if (!outgoing.headersSent) {
        outgoing.setHeaders(new Map([...commonHeaders(c, isDraining()), ...UNCACHED]));
      }
    }
  };
}

/** A span is named by the route and never by the path, which is the caller's text. */
function traced(traceRequest: TraceRequest): MiddlewareHandler<Env> {
  return (c, next) => {
    const request = { method: c.req.method, requestId: c.get("requestId"), traceparent: c.get("traceparent") };
    return traceRequest(request, async (traceparent) => {
      c.set("traceparent", traceparent);
      await next();
      const { outgoing } = c.env;
      return { route: routePath(c), status: outgoing.headersSent ? outgoing.statusCode : c.res.status };
    });
  };
}

/** As routes, since Hono's own middleware for this would add a step to every plan. */
function refuseOtherMethods(app: Hono<Env>): void {
  const routes = app.routes.filter(({ method }) => method !== "ALL");
  for (const path of new Set(routes.map((route) => route.path))) {
    const methods = routes.filter((route) => route.path === path).map(({ method }) => method);
    app.all(path, (c) => {
      c.header("allow", methods.join(", "));
      throw new Refusal(405, "method_not_allowed", `This route takes ${methods.join(" or ")}.`);
    });
  }
}

function refusalFor(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  if (error instanceof ListingError) return new Refusal(503, error.failure.code, error.message);
  if (error instanceof StoreUnavailableError)
    return new Refusal(503, "store_unavailable", "The store cannot be reached. Try again.");
  return new Refusal(500, "internal_error", "The service failed. Its log has the request id.");
}
