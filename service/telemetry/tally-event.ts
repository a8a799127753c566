import { causeOf } from "../../core/api/causes.ts";
import { STATUSES, type Status } from "../../core/api/codes.ts";
import { type Counts, type Field, timeField } from "../../core/api/counts.ts";
import type { PlannedServer } from "../../core/api/replies.ts";
import type { ServiceEvent } from "../plan/events.ts";

/** Where counts go: the tenant's own, or with a name that server's. A time comes with its exact `ms`. */
export type Count = (field: Field, server?: string, ms?: number) => void;

/** Made once, since a warm plan would otherwise make and look up a new string for each server. */
const STATUS_FIELDS = Object.fromEntries(STATUSES.map((status) => [status, `status:${status}`])) as Record<
  Status,
  Field
>;

/** What an event adds to the stats. The metrics by server count the same, so that the two cannot disagree. */
export function tallyEvent(event: ServiceEvent, count: Count): void {
  switch (event.type) {
    case "plan":
      if (event.isWarming) return;
      count("turns");
      if (event.storeFailed) count("withoutStore");
      for (const server of event.servers) tallyAnswer(server, event.waitedFor.includes(server.name), count);
      if (event.waitedFor.length > 0) tallyWait(event, count);
      return;
    case "upload":
      for (const server of event.servers)
        count(server.status === "unavailable" ? `error:${server.error.code}` : "uploads", server.name);
      return;
    case "listing":
      if (!event.error) count(timeField(event.ms), event.server, event.ms);
      return;
    case "relisted":
      count(event.isSame ? "unchanged" : "differed", event.server);
      return;
    case "change":
      count("changed", event.server);
      return;
    case "restless":
      count("restless", event.server);
      return;
    case "report":
      if (event.waitedMs !== undefined) count(timeField(event.waitedMs));
      for (const { name, listMs, error, sign } of event.observations) {
        if (listMs !== undefined) count(timeField(listMs), name, listMs);
        if (error && !event.repeated.includes(name)) count(`error:${error}`, name);
        if (sign && sign !== "refused") count("wrong", name);
      }
  }
}

function tallyWait({ waitedFor, serverMs }: Extract<ServiceEvent, { waitedFor: unknown }>, count: Count): void {
  count("waited");
  // A wait for the runner's own listing is known only from its report.
  const times = waitedFor.flatMap((name) => serverMs.get(name) ?? []);
  if (times.length > 0) count(timeField(Math.max(...times)));
}

function tallyAnswer(server: PlannedServer, hasWaited: boolean, count: Count): void {
  const { name } = server;
  count(STATUS_FIELDS[server.status], name);
  if (hasWaited) count("waited", name);
  if (!("reason" in server)) return;
  count(`reason:${server.reason}`, name);
  if ("error" in server && server.error) count(`error:${server.error.code}`, name);
  else if (hasWaited) count(`wait:${causeOf(server.reason, "ttlMs" in server ? server : undefined)}`, name);
  if ("changedParts" in server) for (const part of server.changedParts ?? []) count(`part:${part}`, name);
}

export function increment(counts: Counts, field: string): void {
  counts[field] = (counts[field] ?? 0) + 1;
}
