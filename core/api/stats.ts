import { z } from "zod";
import { EpochMs } from "./replies.ts";

const Counts = z.record(z.string(), z.int());
const Quantiles = z.object({ p50: z.int(), p95: z.int() });

export const Advice = z
  .object({
    code: z.string().describe("A reason, an error code, or a finding such as `never_changes` or `slow`."),
    message: z.string().describe("The evidence, and the remedy."),
    since: EpochMs.optional().describe(
      "The start of the bucket in which it began. Absent if it was so from the first.",
    ),
    until: EpochMs.optional().describe("The end of the last bucket that showed it. Absent while it goes on."),
  })
  .meta({
    id: "Advice",
    description: "One thing that is wrong with a server, or was. It is the latest episode of its cause.",
  });
export type Advice = z.infer<typeof Advice>;

export const ServerStats = z
  .object({
    name: z.string(),
    others: z.literal(true).optional().describe("This row is the sum of the servers beyond the worst 50."),
    statuses: Counts,
    reasons: Counts.describe("Why it was not reused."),
    errors: Counts.describe("Of plans' answers, and the runners' own."),
    waited: z.int().describe("Turns that waited for it."),
    waits: z.array(z.int()).describe("The same, for each of `minutes`."),
    listMs: Quantiles.optional().describe("Of the listings that succeeded."),
    unchanged: z.int().describe("Relists that found the same digest."),
    changed: z.int().describe("Changes to its tools or instructions, each counted once however many sessions met it."),
    changes: z.array(z.int()).describe("The same, for each of `minutes`."),
    advice: z.array(Advice),
  })
  .meta({ id: "ServerStats", description: "One server name, over all the tenant's sessions." });
export type ServerStats = z.infer<typeof ServerStats>;

export const Stats = z
  .object({
    tenant: z.string(),
    bucketMs: z.int().describe("A minute for one hour, an hour for up to 24, and six hours beyond."),
    countedSince: EpochMs.optional().describe("The store has no counts from before then, or has lost them."),
    minutes: z
      .array(
        z.object({
          at: EpochMs,
          turns: z.int(),
          waited: z.int().describe("Turns that waited for any listing."),
          waitMs: Quantiles.optional().describe(
            "How long those waited: for the service, or as their runners reported.",
          ),
          withoutStore: z.int().describe("Turns that were planned while Redis was down."),
          statuses: Counts,
          reasons: Counts,
          drops: Counts,
        }),
      )
      .describe("The buckets, oldest first. The last is still filling."),
    servers: z.array(ServerStats).describe("Worst first."),
  })
  .meta({ id: "Stats", description: "The tenant's turns and servers, over all replicas." });
export type Stats = z.infer<typeof Stats>;
