import { Counter, Histogram, type Registry } from "prom-client";
import { ERROR_CODES, STATUSES } from "../../core/api/codes.ts";
import type { Listener } from "../plan/events.ts";
import { tallyEvent } from "./tally-event.ts";

type Named = (name: string, help: string) => { name: string; help: string; registers: Registry[] };

/** `/metrics` is open and names are the callers', so only those that the operator has chosen become labels. */
export function serverMetrics(names: string[], named: Named): Listener {
  if (names.length === 0) return () => {};
  const counter = (name: string, help: string, ...labels: string[]): Counter =>
    new Counter({ ...named(name, help), labelNames: ["server", ...labels] });
  const plans = counter("server_plans_total", "Plans with this server.", "status");
  const waits = counter("server_waits_total", "Turns that waited for this server.");
  const errors = counter("server_errors_total", "Its failures, in plans and on runners.", "code");
  const seconds = new Histogram({
    ...named("server_listing_duration_seconds", "Time to list it, on the service or a runner."),
    labelNames: ["server"],
    buckets: [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30],
  });
  for (const server of names) {
    for (const status of STATUSES) plans.inc({ server, status }, 0);
    for (const code of ERROR_CODES) errors.inc({ server, code }, 0);
    waits.inc({ server }, 0);
    seconds.zero({ server });
  }

  const chosen = new Set(names);
  return (event) =>
    tallyEvent(event, (field, server, ms) => {
      if (server === undefined || !chosen.has(server)) return;
      const [kind, value = ""] = field.split(":");
      if (kind === "status") plans.inc({ server, status: value });
      else if (kind === "waited") waits.inc({ server });
      else if (kind === "error") errors.inc({ server, code: value });
      else if (ms !== undefined) seconds.observe({ server }, ms / 1000);
    });
}
