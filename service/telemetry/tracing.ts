import { type Attributes, context, ROOT_CONTEXT, type Span, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { ListingError } from "../../core/api/failure.ts";
import { traceparentOf } from "../../core/api/traceparent.ts";
import { VERSION } from "../../core/api/version.ts";
import { settleWithin } from "../../core/time/settle-within.ts";
import type { Listener, TraceRequest } from "../plan/events.ts";
import type { Lister } from "../plan/listing/lister.ts";
import { type Store, StoreUnavailableError, type TenantStore } from "../store/store.ts";
import { core, NodeSDK, resources } from "./tracing-sdk.ts";

const NAME = "mcp-tool-store";
const LAST_SPANS_MS = 2_000;
/** OpenTelemetry defines these values in any letter case, and its SDK knows them only in lower case. */
const CHOICE = /^OTEL_(TRACES_(EXPORTER|SAMPLER)|EXPORTER_OTLP_(TRACES_)?(PROTOCOL|COMPRESSION))$/;

/**
 * Spans, by wrapping the parts that make them. Only a service that traces loads this module, so the others pay nothing.
 * A span holds what a log line does: codes, ids and server names, and no URL, header or error message.
 */
export class Tracing {
  readonly #sdk = new NodeSDK({
    resource: resources
      .defaultResource()
      .merge(resources.resourceFromAttributes({ "service.name": NAME, "service.version": VERSION })),
    // The SDK would otherwise export these two as well.
    metricReaders: [],
    logRecordProcessors: [],
  });
  readonly #tracer = trace.getTracer(NAME, VERSION);

  constructor() {
    for (const [name, value = ""] of Object.entries(process.env))
      if (CHOICE.test(name)) process.env[name] = value.toLowerCase();
    this.#sdk.start();
  }

  readonly request: TraceRequest = ({ method, traceparent, requestId }, handle) => {
    const remote = traceparent === undefined ? null : core.parseTraceParent(traceparent);
    const parent = remote ? trace.setSpanContext(ROOT_CONTEXT, { ...remote, isRemote: true }) : ROOT_CONTEXT;
    const attributes = { "http.request.method": method, "tool_store.request_id": requestId };
    return context.with(parent, () =>
      this.#span(method, SpanKind.SERVER, attributes, async (span) => {
        const { route, status } = await handle(traceparent ?? headerOf(span));
        span
          .updateName(`${method} ${route}`)
          .setAttributes({ "http.route": route, "http.response.status_code": status });
        if (status >= 500) span.setStatus({ code: SpanStatusCode.ERROR });
      }),
    );
  };

  readonly listener: Listener = (event) => {
    if (event.type !== "plan" && event.type !== "upload") return;
    trace.getActiveSpan()?.setAttributes({
      "tool_store.tenant": event.caller.tenant,
      "tool_store.session_id": event.sessionId,
      "tool_store.waited_for": event.waitedFor,
      "tool_store.servers": event.servers.map((server) => {
        const why = "error" in server && server.error ? server.error.code : "reason" in server && server.reason;
        return `${server.name}: ${server.status}${why ? ` (${why})` : ""}`;
      }),
    });
  };

  /** The MCP server is sent the listing's own span as its parent. */
  lister(list: Lister): Lister {
    return (order) => {
      const { name } = order.keyed.server;
      return this.#span(`list ${name}`, SpanKind.CLIENT, { "tool_store.server": name }, (span) =>
        list({ ...order, caller: { ...order.caller, traceparent: headerOf(span) } }),
      );
    };
  }

  /** Each of a tenant's calls is one step, such as `redis readSession`. */
  store(store: Store, system: "redis" | "memory"): Store {
    const traced = (tenant: TenantStore): TenantStore =>
      new Proxy(tenant, {
        get:
          (_, step: keyof TenantStore) =>
          (...args: unknown[]) => {
            const attributes = { "db.system.name": system, "db.operation.name": step };
            return this.#span(`${system} ${step}`, SpanKind.CLIENT, attributes, () =>
              Reflect.apply(tenant[step], tenant, args),
            );
          },
      });
    return { tenant: (name) => traced(store.tenant(name)), isUp: () => store.isUp(), close: () => store.close() };
  }

  /** A collector that is down does not hold up an exit. */
  async close(): Promise<void> {
    await settleWithin(Promise.allSettled([this.#sdk.shutdown()]), LAST_SPANS_MS);
  }

  #span<T>(name: string, kind: SpanKind, attributes: Attributes, work: (span: Span) => Promise<T>): Promise<T> {
    return this.#tracer.startActiveSpan(name, { kind, attributes }, async (span) => {
      try {
        return await work(span);
      } catch (error) {
        span.setStatus({ code: SpanStatusCode.ERROR }).setAttribute("error.type", codeOf(error));
        throw error;
      } finally {
        span.end();
      }
    });
  }
}

/** Returns undefined where the SDK makes no spans, and their ids are all zeros. */
function headerOf(span: Span): string | undefined {
  const { traceId, spanId, traceFlags } = span.spanContext();
  return traceparentOf(`00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, "0")}`);
}

function codeOf(error: unknown): string {
  if (error instanceof ListingError) return error.failure.code;
  return error instanceof StoreUnavailableError ? "store_unavailable" : "internal_error";
}
