import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { DROP_REASONS, ERROR_CODES, REASONS, SIGNS, STATUSES, WARNING_CODES } from "../../core/api/codes.ts";
import type { Warning } from "../../core/api/replies.ts";
import type { Listener } from "../plan/events.ts";
import type { Store, StoreLimits } from "../store/store.ts";
import { serverMetrics } from "./server-metrics.ts";

const PREFIX = "mcp_tool_store_";

/** These three are gauges with a counter's suffix, which `promtool` rejects. */
const MISNAMED = ["nodejs_active_handles_total", "nodejs_active_requests_total", "nodejs_active_resources_total"];

interface Watched {
  store: Store;
  limits: StoreLimits;
  tenants: string[];
  load: { running: number; queued: number; plans: number };
  bytesInFlight: number;
  keysAreStale: boolean;
}

/** No label holds a session, scope, tenant or URL: all come from the fixed lists of codes, or from a setting. */
export class Metrics {
  readonly #registry = new Registry();
  readonly #drops = this.#labelledCounter("drops_total", "Listings that sessions lost.", "reason", DROP_REASONS);
  readonly #turns = this.#labelledCounter(
    "turns_total",
    "Plans, by whether their turn waited for a listing.",
    "waited",
    ["true", "false"],
  );
  readonly #statuses = this.#labelledCounter("plan_servers_total", "Servers in plans.", "status", STATUSES);
  readonly #reasons = this.#labelledCounter(
    "plan_reasons_total",
    "Servers in plans that were not reused.",
    "reason",
    REASONS,
  );
  readonly #sources = this.#labelledCounter("reuses_total", "Reused listings.", "source", [
    "session",
    "scope",
    "public",
  ]);
  readonly #errors = this.#labelledCounter(
    "plan_errors_total",
    "Errors in plans, with deadlines and backoff.",
    "code",
    ERROR_CODES,
  );
  readonly #preflights = this.#labelledCounter("preflights_total", "Listings that the service took.", "outcome", [
    "ok",
    ...ERROR_CODES,
  ]);
  readonly #warnings = this.#labelledCounter(
    "listing_warnings_total",
    "Things left out of new listings.",
    "code",
    WARNING_CODES,
  );
  readonly #uploads = this.#labelledCounter("uploaded_servers_total", "Servers in runners' uploads.", "status", [
    "listed",
    "unavailable",
  ]);
  readonly #signs = this.#labelledCounter("reported_signs_total", "Listings that runners found wrong.", "sign", SIGNS);
  readonly #runnerErrors = this.#labelledCounter(
    "reported_errors_total",
    "Failures that runners reported.",
    "code",
    ERROR_CODES,
  );
  readonly #invalidations = this.#labelledCounter("invalidations_total", "Invalidations.", "target", [
    "session",
    "server",
    "scope",
    "url",
    "all",
  ]);
  readonly #refusals = this.#labelledCounter("refusals_total", "Requests answered with a problem.", "status", [
    "400",
    "401",
    "403",
    "429",
    "500",
    "503",
  ]);
  readonly #saved = this.#counter(
    "listing_seconds_saved_total",
    "For each reuse, the time that its listing once took.",
  );
  readonly #changes = this.#counter(
    "tool_changes_total",
    "Changes to servers' tools or instructions, each counted once.",
  );
  readonly #outages = this.#counter("store_outages_total", "Times that this replica lost the store.");
  readonly #faults = this.#counter("faults_total", "Unforeseen errors in the service itself.");
  readonly #planSeconds = new Histogram({
    ...this.#named("plan_duration_seconds", "Time to make a plan. A warm one waited for no listing."),
    labelNames: ["kind"],
    buckets: [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60],
  });
  readonly #preflightSeconds = new Histogram({
    ...this.#named("preflight_duration_seconds", "Time to list one server."),
    buckets: [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30],
  });
  readonly #gauges = {
    up: new Gauge(this.#named("store_up", "1 while this replica can use the store.")),
    sessions: new Gauge(this.#named("store_sessions", "Sessions of all tenants. The same on each replica.")),
    bytes: new Gauge(this.#named("store_bytes", "Content of all tenants. The same on each replica.")),
    fill: new Gauge({
      ...this.#named("store_fill_ratio", "How full the fullest tenant's budget is."),
      labelNames: ["budget"],
    }),
    staleKeys: new Gauge(
      this.#named("keys_file_broken", "1 while the key file cannot be used and its last good keys stand."),
    ),
    waiting: new Gauge(this.#named("cold_plans_waiting", "Plans that wait for the event loop to have room.")),
    reading: new Gauge(this.#named("bytes_in_flight", "Of the large listings and uploads that are being read.")),
    listings: new Gauge({
      ...this.#named("preflights_in_flight", "Listings under way or queued."),
      labelNames: ["state"],
    }),
  };

  readonly #byServer: Listener;

  constructor(servers: string[]) {
    this.#byServer = serverMetrics(servers, (name, help) => this.#named(name, help));
    collectDefaultMetrics({ register: this.#registry });
    for (const name of MISNAMED) this.#registry.removeSingleMetric(name);
    for (const kind of ["warm", "cold"]) this.#planSeconds.zero({ kind });
  }

  readonly listener: Listener = (event) => {
    this.#byServer(event);
    if ("dropped" in event) for (const { reason } of event.dropped) this.#drops(reason);
    switch (event.type) {
      case "plan": {
        let kind = "warm";
        for (const server of event.servers) {
          this.#statuses(server.status);
          if (server.status === "reused") this.#sources(server.source);
          else if (server.status !== "skipped") this.#reasons(server.reason);
          if ("error" in server && server.error) this.#errors(server.error.code);
          if (server.status === "listed" || ("error" in server && server.error)) kind = "cold";
        }
        if (!event.isWarming) this.#turns(event.waitedFor.length > 0 ? "true" : "false");
        this.#saved.inc(event.savedMs / 1000);
        return this.#planSeconds.observe({ kind }, event.ms / 1000);
      }
      case "upload":
        for (const { status } of event.servers) this.#uploads(status);
        return this.#countWarnings(event.warnings.flatMap(([, warnings]) => warnings));
      case "listing":
        this.#preflights(event.error ?? "ok");
        this.#preflightSeconds.observe(event.ms / 1000);
        return this.#countWarnings(event.warnings);
      case "report":
        for (const { sign, error } of event.observations) {
          if (sign) this.#signs(sign);
          if (error) this.#runnerErrors(error);
        }
        return;
      case "change":
        return this.#changes.inc();
      case "invalidation":
        return this.#invalidations(event.target);
      case "refusal":
        return this.#refusals(String(event.status));
      case "store":
        return this.#outages.inc(event.up ? 0 : 1);
      case "fault":
        return this.#faults.inc();
    }
  };

  async render({
    store,
    limits,
    tenants,
    load,
    bytesInFlight,
    keysAreStale,
  }: Watched): Promise<{ type: string; text: string }> {
    const { up, sessions, bytes, fill, listings, waiting, reading, staleKeys } = this.#gauges;
    // While the store is down, the sizes keep their last values.
    const usages = await Promise.all(tenants.map((name) => store.tenant(name).usage())).catch(() => undefined);
    if (usages) {
      sessions.set(usages.reduce((sum, usage) => sum + usage.sessions, 0));
      bytes.set(usages.reduce((sum, usage) => sum + usage.bytes, 0));
      fill.set({ budget: "sessions" }, Math.max(0, ...usages.map((usage) => usage.sessions / limits.maxSessions)));
      fill.set({ budget: "bytes" }, Math.max(0, ...usages.map((usage) => usage.bytes / limits.maxBytes)));
    }
    waiting.set(load.plans);
    reading.set(bytesInFlight);
    staleKeys.set(Number(keysAreStale));
    up.set(Number(store.isUp()));
    for (const state of ["running", "queued"] as const) listings.set({ state }, load[state]);
    return { type: this.#registry.contentType, text: await this.#registry.metrics() };
  }

  #countWarnings(warnings: Warning[]): void {
    for (const { code } of warnings) this.#warnings(code);
  }

  /** Counted in a plain map and copied out at a scrape: prom-client would hash the labels on every plan. */
  #labelledCounter(name: string, help: string, label: string, values: readonly string[]): (value: string) => void {
    const counts = new Map(values.map((value) => [value, 0]));
    const counter: Counter = new Counter({
      ...this.#named(name, help),
      labelNames: [label],
      collect: () => {
        counter.reset();
        for (const [value, count] of counts) counter.inc({ [label]: value }, count);
      },
    });
    return (value) => void counts.set(value, (counts.get(value) ?? 0) + 1);
  }

  #counter(name: string, help: string): Counter {
    return new Counter(this.#named(name, help));
  }

  #named(name: string, help: string): { name: string; help: string; registers: Registry[] } {
    return { name: PREFIX + name, help, registers: [this.#registry] };
  }
}
