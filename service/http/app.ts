import type { RequestListener } from "node:http";
import { getRequestListener, type HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { Hono } from "hono";
import type { Listener } from "../planning/events.ts";
import { isLoopback } from "../preflight/egress-rules.ts";
import { StoreUnavailableError } from "../store/store.ts";
import type { Key } from "./auth/keys.ts";
import { Exchange } from "./exchange.ts";
import { Refusal } from "./problem.ts";
import { type Handler, type RouteParts, routes } from "./routes.ts";

interface AppParts extends RouteParts {
  keys(): Key[];
  isDraining(): boolean;
  /** With no keys, a web page that rebinds its name to 127.0.0.1 must not be able to call the service. */
  loopbackOnly: boolean;
  emit: Listener;
}

const PLAN_PATH = /^\/v1\/sessions\/[^/?#]+\/plan$/;

export function createApp(parts: AppParts): RequestListener {
  const serve = async ({ incoming, outgoing }: HttpBindings, methods?: Record<string, Handler>): Promise<Response> => {
    const { method = "", headers } = incoming;
    const exchange = new Exchange(incoming, outgoing, parts);
    try {
      if (parts.loopbackOnly && !isLoopback(headers.host?.replace(/:\d+$/, "") ?? "")) {
        throw new Refusal(403, "host_not_allowed", "With no keys, the service answers only a loopback Host.");
      }
      if (!methods) throw new Refusal(404, "not_found", "No such route. See /openapi.yaml.");
      const handler = methods[method === "HEAD" ? "GET" : method];
      if (!handler)
        throw new Refusal(405, "method_not_allowed", `This route takes ${Object.keys(methods).join(" or ")}.`);
      await handler(exchange);
    } catch (error) {
      const refusal = refusalFor(error);
      const { requestId } = exchange;
      if (refusal.status === 500) parts.emit({ type: "fault", requestId, error });
      parts.emit({ type: "refusal", requestId, status: refusal.status, code: refusal.code });
      exchange.refuse(refusal, refusal.status === 405 ? ["allow", Object.keys(methods ?? {}).join(", ")] : []);
    }
    return RESPONSE_ALREADY_SENT;
  };

  // One handler for each path and no middleware, which keeps Hono on its fast path.
  const app = new Hono<{ Bindings: HttpBindings }>();
  const table = routes(parts);
  for (const [path, methods] of Object.entries(table)) app.all(path, ({ env }) => serve(env, methods));
  app.notFound(({ env }) => serve(env));
  // Balancers' health checks often send no Host, which the adapter refuses unless it has a name to use.
  const options = { hostname: "service", overrideGlobalObjects: false, autoCleanupIncoming: false };
  const routed = getRequestListener(app.fetch, options);

  // A plan goes straight to its handler, since even that fast path is a twentieth of a warm one.
  const plan = table["/v1/sessions/:sessionId/plan"];
  return (incoming, outgoing) =>
    PLAN_PATH.test(incoming.url ?? "") ? serve({ incoming, outgoing }, plan) : routed(incoming, outgoing);
}

function refusalFor(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  if (error instanceof StoreUnavailableError)
    return new Refusal(503, "store_unavailable", "The store cannot be reached. Try again.");
  return new Refusal(500, "internal_error", "The service failed. Its log has the request id.");
}
