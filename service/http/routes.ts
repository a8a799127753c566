import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { z } from "zod";
import { hashSessionId } from "../core/keyed-request.ts";
import type { Health, Stats } from "../core/schemas/replies.ts";
import { Invalidation, PlanRequest, TokenRequest, UploadRequest } from "../core/schemas/requests.ts";
import { hashScope, scopePairs } from "../core/scope.ts";
import { readTicket } from "../core/ticket.ts";
import type { Planner } from "../planning/planner.ts";
import { requireAdmin, requireScope, requireSession } from "./auth/access.ts";
import { mintToken } from "./auth/tokens.ts";
import { dashboardPage } from "./dashboard/page.ts";
import type { Exchange } from "./exchange.ts";
import { invalid, Refusal } from "./problem.ts";
import { UPLOAD } from "./read-body.ts";

export interface RouteParts {
  planner: Planner;
  stats(tenant: string): Promise<Stats>;
  metrics(): Promise<{ type: string; text: string }>;
  health(): Health;
}

export type Handler = (exchange: Exchange) => void | Promise<void>;

/** By path, then by method. A handler that reads `principal`, `caller` or `sessionId()` needs a key. */
export function routes({ planner, stats, metrics, health }: RouteParts): Record<string, Record<string, Handler>> {
  const openapi = readFileSync(createRequire(import.meta.url).resolve("mcp-tool-store/openapi.yaml"), "utf8");
  const page = dashboardPage();
  const compiledPlanRequest = z.compile(PlanRequest);
  // These calls name no scope, so a token is held to the one that the session has now.
  const requireSessionInScope = async ({ principal, caller }: Exchange, sessionId: string): Promise<void> => {
    requireSession(principal, sessionId);
    const scope = principal.grant && (await planner.scopeHashOf(caller, sessionId));
    if (scope && scope !== principal.grant?.scopeHash)
      throw new Refusal(403, "forbidden", "The session has passed to another scope.");
  };
  return {
    "/v1/sessions/:sessionId/plan": {
      async POST(exchange) {
        const sessionId = exchange.sessionId();
        const request = await exchange.body(compiledPlanRequest);
        requireScope(exchange.principal, request.scope);
        exchange.plan(await planner.plan(exchange.caller, sessionId, request));
      },
    },
    "/v1/sessions/:sessionId/listings": {
      async POST(exchange) {
        const sessionId = exchange.sessionId();
        const request = await exchange.body(UploadRequest, UPLOAD);
        requireScope(exchange.principal, request.scope);
        const ticket = readTicket(request.ticket);
        if (!ticket) throw invalid("ticket", "is not one that a plan gave.");
        const reply = await planner.upload(exchange.caller, sessionId, request, ticket);
        if (reply !== "stale_ticket") return exchange.plan(reply);
        const detail = "The session's scope changed, or it was invalidated, since the plan. Plan and list again.";
        throw new Refusal(409, "stale_ticket", detail, "ticket");
      },
    },
    "/v1/sessions/:sessionId": {
      async GET(exchange) {
        requireAdmin(exchange.principal);
        const state = await planner.inspect(exchange.caller, exchange.sessionId());
        if (!state)
          throw new Refusal(
            404,
            "session_not_found",
            "No such session: it is new, was deleted or evicted, or idled out.",
          );
        exchange.json(state);
      },
      async DELETE(exchange) {
        const sessionId = exchange.sessionId();
        await requireSessionInScope(exchange, sessionId);
        await planner.delete(exchange.caller, sessionId);
        exchange.noContent();
      },
    },
    "/v1/invalidations": {
      async POST(exchange) {
        const { principal } = exchange;
        const invalidation = await exchange.body(Invalidation);
        if (invalidation.session === undefined) requireAdmin(principal);
        else await requireSessionInScope(exchange, invalidation.session);
        await planner.invalidate(exchange.caller, invalidation);
        exchange.noContent();
      },
    },
    "/v1/tokens": {
      async POST(exchange) {
        const { key } = exchange.principal;
        requireAdmin(exchange.principal);
        if (!key)
          throw new Refusal(
            400,
            "keys_required",
            "Tokens are signed with a key, and this service has none. Set TOOL_STORE_KEYS.",
          );
        const { session, scope, ttlMs } = await exchange.body(TokenRequest);
        const grant = {
          sessionHash: hashSessionId(session),
          scopeHash: hashScope(scopePairs(scope)) ?? "",
          expiresAt: Date.now() + ttlMs,
        };
        exchange.json({ token: mintToken(key, grant), expiresAt: grant.expiresAt });
      },
    },
    "/v1/stats": {
      async GET(exchange) {
        requireAdmin(exchange.principal);
        exchange.json(await stats(exchange.principal.tenant));
      },
    },
    "/metrics": {
      async GET(exchange) {
        const { type, text } = await metrics();
        exchange.text(type, text);
      },
    },
    "/dashboard": { GET: (exchange) => exchange.text("text/html; charset=utf-8", page.html, 200, page.headers) },
    "/healthz": { GET: (exchange) => exchange.json(health()) },
    "/readyz": { GET: (exchange) => exchange.json(health(), health().status === "ok" ? 200 : 503) },
    "/openapi.yaml": { GET: (exchange) => exchange.text("application/yaml", openapi) },
  };
}
