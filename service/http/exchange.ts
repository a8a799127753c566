import { randomUUID } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { z } from "zod";
import { SessionId } from "../core/schemas/requests.ts";
import type { Caller } from "../planning/events.ts";
import type { Reply } from "../planning/reply.ts";
import { authenticate, type Principal, requireSession } from "./auth/access.ts";
import type { Key } from "./auth/keys.ts";
import { invalid, type Refusal } from "./problem.ts";
import { type BodyLimits, REQUEST, readBody } from "./read-body.ts";
import { sendPlan } from "./send-plan.ts";
import { validate } from "./validate.ts";

/** One request and its answer. */
export class Exchange {
  readonly requestId: string;
  #principal: Principal | undefined;

  constructor(
    private readonly request: IncomingMessage,
    private readonly response: ServerResponse,
    private readonly service: { keys(): Key[]; isDraining(): boolean },
  ) {
    const given = request.headers["x-request-id"];
    this.requestId = typeof given === "string" && /^[\w.:=/+-]{1,128}$/.test(given) ? given : randomUUID();
  }

  /** Refuses the request unless it has a valid key or token. */
  get principal(): Principal {
    this.#principal ??= authenticate(this.request.headers.authorization, this.service.keys());
    return this.#principal;
  }

  get caller(): Caller {
    return { tenant: this.principal.tenant, requestId: this.requestId, confined: this.principal.grant !== undefined };
  }

  /** The id in the path, once the caller is known to have a right to it. Decoded here, strictly and only once. */
  sessionId(): string {
    const { principal } = this;
    let id: string;
    try {
      id = decodeURIComponent(/\/v1\/sessions\/([^/?]*)/.exec(this.request.url ?? "")?.[1] ?? "");
    } catch {
      throw invalid("sessionId", "is not percent-encoded UTF-8.");
    }
    const checked = SessionId.safeParse(id);
    if (!checked.success) throw invalid("sessionId", `${checked.error.issues[0]?.message}.`);
    requireSession(principal, id);
    return id;
  }

  async body<Schema extends z.ZodType>(schema: Schema, limits: BodyLimits = REQUEST): Promise<z.output<Schema>> {
    return validate(schema, await readBody(this.request, limits));
  }

  plan(reply: Reply): void {
    sendPlan(this.response, this.#headers(), reply);
  }

  json(value: unknown, status = 200): void {
    this.text("application/json", JSON.stringify(value), status);
  }

  text(type: string, body: string, status = 200, headers: string[] = []): void {
    const length = String(Buffer.byteLength(body));
    const described = [
      "content-type",
      type,
      "content-length",
      length,
      "x-content-type-options",
      "nosniff",
      "cache-control",
      "no-store",
    ];
    this.response.writeHead(status, [...this.#headers(), ...described, ...headers]).end(body);
  }

  noContent(): void {
    this.response.writeHead(204, this.#headers()).end();
  }

  refuse({ problem, status }: Refusal, headers: string[] = []): void {
    if (status === 401) headers.push("www-authenticate", "Bearer");
    if (status === 408) headers.push("connection", "close");
    if (status === 503) headers.push("retry-after", "1");
    this.text("application/problem+json", JSON.stringify(problem), status, headers);
  }

  #headers(): string[] {
    const headers = ["x-request-id", this.requestId];
    // Clients then let go of their connections by themselves, and none is cut with a request on its way.
    if (this.service.isDraining()) headers.push("connection", "close");
    return headers;
  }
}
