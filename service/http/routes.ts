import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { type Context, Hono } from "hono";
import { z } from "zod";
import { CAUSES, type Cause } from "../../core/api/causes.ts";
import { LIMITS } from "../../core/api/limits.ts";
import type { Health } from "../../core/api/replies.ts";
import { Invalidation, PlanRequest, ServerName, TokenRequest, TurnReport } from "../../core/api/requests.ts";
import { hashScope, scopePairs } from "../../core/api/scope.ts";
import type { Stats } from "../../core/api/stats.ts";
import type { ByteBudget } from "../capacity/byte-budget.ts";
import type { Queue } from "../capacity/queue.ts";
import type { UploadReader } from "../plan/listing/clean-upload.ts";
import type { Planner } from "../plan/planner.ts";
import type { Notes } from "../plan/session/notes.ts";
import { hashSessionId } from "../rules/keyed-request.ts";
import { readTicket, type Ticket } from "../rules/ticket.ts";
import { hasExpired, requireAdmin, requireScope, requireSession, tokenExpired } from "./auth/access.ts";
import { mintToken } from "./auth/tokens.ts";
import { dashboardPage } from "./dashboard.ts";
import { invalid, Refusal } from "./problem.ts";
import { readBody, UPLOAD } from "./read-body.ts";
import { readUpload } from "./read-upload.ts";
import { bodyOf, callerOf, commonHeaders, type Env, paramOf, sessionIdOf } from "./request.ts";
import { NDJSON, sendPlan, sendUpdates } from "./send-plan.ts";

/** A smaller upload is read here, since it would wait longer for the other thread than it takes. */
const LARGE_UPLOAD_BYTES = 256 * 1024;

export interface RouteParts {
  planner: Planner;
  queue: Queue;
  budget: ByteBudget;
  readLargeUpload: UploadReader;
  stats(tenant: string, hours: number): Promise<Stats>;
  metrics(): Promise<{ type: string; text: string }>;
  health(): Health;
  isDraining(): boolean;
}

/** The routes under `/v1`. The caller has a valid key or token by the time that one of them runs. */
export function apiRoutes({ planner, queue, budget, readLargeUpload, stats, isDraining }: RouteParts): Hono<Env> {
  const api = new Hono<Env>();
  const compiledPlanRequest = z.compile(PlanRequest);
  const headersOf = (c: Context<Env>): string[] => commonHeaders(c, isDraining()).flat();

  /** For a call that names no scope: a token is held to the one that the session has now. */
  const requireSessionInScope = async (c: Context<Env>, sessionId: string): Promise<void> => {
    const principal = c.get("principal");
    requireSession(principal, sessionId);
    const scopeHash = principal.grant && (await planner.scopeHashOf(callerOf(c), sessionId));
    if (scopeHash && scopeHash !== principal.grant?.scopeHash) {
      throw new Refusal(403, "forbidden", "The session has passed to another scope.");
    }
  };

  api.post("/sessions/:sessionId/plan", async (c) => {
    const sessionId = sessionIdOf(c);
    const body = await bodyOf(c, compiledPlanRequest);
    requireScope(c.get("principal"), body.scope);
    const { incoming, outgoing } = c.env;
    const hasHungUp = (): boolean => outgoing.destroyed;
    if (incoming.headers.accept?.toLowerCase().includes(NDJSON)) {
      return sendUpdates(outgoing, headersOf(c), planner.streamPlan(callerOf(c), sessionId, body, hasHungUp));
    }
    const reply = await planner.plan(callerOf(c), sessionId, body, hasHungUp);
    return sendPlan(outgoing, headersOf(c), reply);
  });

  api.post("/sessions/:sessionId/listings", async (c) => {
    const sessionId = sessionIdOf(c);
    const caller = callerOf(c);
    if (queue.isFull(caller)) throw new Refusal(503, "overloaded", "The service has too many cold plans. Try again.");
    const reply = await budget.run(caller.token ?? caller.tenant, async (admits) => {
      const bytes = await readBody(c.env.incoming, { ...UPLOAD, admits });
      const body = await (bytes.length < LARGE_UPLOAD_BYTES ? readUpload : readLargeUpload)(bytes);
      if ("problem" in body) throw Refusal.of(body.problem);
      requireScope(c.get("principal"), body.scope);
      return planner.upload(caller, sessionId, body, ticketOf(body.ticket));
    });
    if (reply !== "stale_ticket") return sendPlan(c.env.outgoing, headersOf(c), reply);
    const detail = "The session's scope changed, or it was invalidated, since the plan. Plan and list again.";
    throw new Refusal(409, "stale_ticket", detail, "ticket");
  });

  api.post("/sessions/:sessionId/reports", async (c) => {
    const sessionId = sessionIdOf(c);
    const body = await bodyOf(c, TurnReport);
    requireScope(c.get("principal"), body.scope);
    if (hasExpired(c.get("principal"))) {
      const observations = body.observations.flatMap(({ name, sign, digest }) => (sign ? { name, sign, digest } : []));
      if (observations.length === 0) throw tokenExpired();
      await planner.report(callerOf(c), sessionId, { ...body, observations, warming: false }, undefined);
    } else
      await planner.report(callerOf(c), sessionId, body, body.ticket === undefined ? undefined : ticketOf(body.ticket));
    return c.body(null, 204);
  });

  api.get("/sessions/:sessionId", async (c) => {
    requireAdmin(c.get("principal"));
    const state = await planner.inspect(callerOf(c), sessionIdOf(c));
    if ("sessionId" in state) return c.json(state);
    throw new Refusal(404, "session_not_found", whyAbsent(state));
  });

  api.get("/servers/:name", async (c) => {
    requireAdmin(c.get("principal"));
    const history = await planner.history(callerOf(c), paramOf(c, "name", ServerName));
    if (history) return c.json(history);
    const detail =
      "No listing is recorded under that name. One that failed, one with no scope and a session token's upload do not count.";
    throw new Refusal(404, "server_not_found", detail);
  });

  api.delete("/sessions/:sessionId", async (c) => {
    const sessionId = sessionIdOf(c);
    await requireSessionInScope(c, sessionId);
    await planner.delete(callerOf(c), sessionId);
    return c.body(null, 204);
  });

  api.post("/invalidations", async (c) => {
    const invalidation = await bodyOf(c, Invalidation);
    if (invalidation.session === undefined) requireAdmin(c.get("principal"));
    else await requireSessionInScope(c, invalidation.session);
    await planner.invalidate(callerOf(c), invalidation);
    return c.body(null, 204);
  });

  api.post("/tokens", async (c) => {
    const principal = c.get("principal");
    requireAdmin(principal);
    if (!principal.key) {
      const detail = "Tokens are signed with a key, and this service has none. Set TOOL_STORE_KEYS.";
      throw new Refusal(400, "keys_required", detail);
    }
    const { session, scope, ttlMs, share } = await bodyOf(c, TokenRequest);
    const grant = {
      sessionHash: hashSessionId(session),
      scopeHash: hashScope(scopePairs(scope)) ?? "",
      expiresAt: Date.now() + ttlMs,
      shares: share === "scope",
    };
    return c.json({ token: mintToken(principal.key, grant), expiresAt: grant.expiresAt });
  });

  api.get("/stats", async (c) => {
    requireAdmin(c.get("principal"));
    const hours = c.req.query("hours") ?? "1";
    if (!/^[1-9]\d*$/.test(hours) || Number(hours) > LIMITS.statsHours)
      throw invalid("hours", `must be a whole number from 1 to ${LIMITS.statsHours}.`);
    return c.json(await stats(c.get("principal").tenant, Number(hours)));
  });

  return api;
}

function whyAbsent({ unscopedAt, outageAt }: Notes): string {
  const keptNothing = (at: number, why: string, cause: Cause): string =>
    `No such session. Its plan at ${new Date(at).toISOString()} ${why}, and kept nothing (${cause}). ${CAUSES[cause].remedy}`;
  if (unscopedAt !== undefined) return keptNothing(unscopedAt, "had no scope", "no_scope");
  if (outageAt !== undefined) return keptNothing(outageAt, "could not reach Redis", "store_unavailable");
  return "No such session: it is new, was deleted or evicted, or idled out. Its next turn is cold.";
}

function ticketOf(text: string): Ticket {
  const ticket = readTicket(text);
  if (!ticket) throw invalid("ticket", "is not one that a plan gave.");
  return ticket;
}

/** The routes that need no key. */
export function openRoutes({ metrics, health }: RouteParts): Hono<Env> {
  const open = new Hono<Env>();
  const openapi = readFileSync(createRequire(import.meta.url).resolve("mcp-tool-store/openapi.yaml"), "utf8");
  const page = dashboardPage();

  open.get("/metrics", async (c) => {
    const { type, text } = await metrics();
    return c.body(text, 200, { "content-type": type });
  });
  open.get("/dashboard", (c) => c.html(page.html, 200, page.headers));
  // Relative, so that they hold behind a gateway's prefix.
  open.get("/", (c) => c.redirect("dashboard"));
  open.get("/dashboard/", (c) => c.redirect("../dashboard"));
  open.get("/healthz", (c) => c.json(health()));
  open.get("/readyz", (c) => c.json(health(), health().status === "ok" ? 200 : 503));
  open.get("/openapi.yaml", (c) => c.body(openapi, 200, { "content-type": "application/yaml" }));
  return open;
}
