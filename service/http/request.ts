import type { HttpBindings } from "@hono/node-server";
import type { Context } from "hono";
import type { z } from "zod";
import { SessionId } from "../../core/api/requests.ts";
import { isPercentEncoded } from "../../core/text/percent-encoding.ts";
import type { Caller } from "../rules/caller.ts";
import { type Principal, requireSession } from "./auth/access.ts";
import { invalid } from "./problem.ts";
import { parseBody, REQUEST, readBody } from "./read-body.ts";
import { validate } from "./validate.ts";

export interface Env {
  Bindings: HttpBindings;
  Variables: { requestId: string; traceparent: string | undefined; principal: Principal };
}

export function callerOf(c: Context<Env>): Caller {
  const { tenant, grant } = c.get("principal");
  return {
    tenant,
    requestId: c.get("requestId"),
    traceparent: c.get("traceparent"),
    hasToken: grant !== undefined,
    sharesInScope: grant?.shares,
    token: grant && `${tenant} ${grant.sessionHash}`,
  };
}

/** The id in the path, which the caller must have a right to. */
export function sessionIdOf(c: Context<Env>): string {
  const id = paramOf(c, "sessionId", SessionId);
  requireSession(c.get("principal"), id);
  return id;
}

export function paramOf(c: Context<Env>, name: string, schema: z.ZodType<string>): string {
  const text = c.req.param(name) ?? "";
  // Hono leaves a broken escape as it is, which would make `%ff` and `%25ff` one session.
  if (text.includes("%") && !isPercentEncoded(new URL(c.req.url).pathname)) {
    throw invalid(name, "is not percent-encoded UTF-8.");
  }
  const checked = schema.safeParse(text);
  if (!checked.success) throw invalid(name, `${checked.error.issues[0]?.message}.`);
  return text;
}

export async function bodyOf<Schema extends z.ZodType>(c: Context<Env>, schema: Schema): Promise<z.output<Schema>> {
  return validate(schema, parseBody(await readBody(c.env.incoming, REQUEST)));
}

/** The headers of every reply. */
export function commonHeaders(c: Context<Env>, isDraining: boolean): [string, string][] {
  const id: [string, string] = ["x-request-id", c.get("requestId")];
  // Clients then let go of their connections by themselves, and none is cut with a request on its way.
  return isDraining ? [id, ["connection", "close"]] : [id];
}
