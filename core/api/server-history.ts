import { z } from "zod";
import { EpochMs } from "./replies.ts";

const Fields = z.record(z.string(), z.unknown());
const cut = z
  .literal(true)
  .optional()
  .describe(
    "A long value is given as the part of its text where the two begin to differ, or not at all. See `places`.",
  );

export const Place = z
  .object({
    tool: z.string().optional().describe("Absent for the server's instructions."),
    path: z.array(z.string()).describe("The keys and positions that lead to the value."),
    words: z
      .array(z.object({ text: z.string(), mark: z.enum(["removed", "added"]).optional() }))
      .describe("The value before and after, as one text. `…` stands for what is left out."),
    omitted: z.int().optional().describe("How many marked characters did not fit."),
    times: z.int().optional().describe("It differs on every listing, and has so many times. This is the latest."),
  })
  .meta({ id: "Place", description: "One value that differs, with the words that were removed and added." });
export type Place = z.infer<typeof Place>;

export const ServerTool = z
  .object({
    name: z.string(),
    description: z.string().optional(),
    parameters: z
      .array(
        z.object({ name: z.string(), type: z.string(), required: z.boolean(), description: z.string().optional() }),
      )
      .describe("The properties of its input schema."),
    tokens: z.int().describe("An estimate: a quarter of the bytes of its name, description and input schema."),
  })
  .meta({ id: "ServerTool", description: "One tool, and what it costs in a prompt." });
export type ServerTool = z.infer<typeof ServerTool>;

export const ServerChange = z
  .object({
    at: EpochMs.describe("When it was first noticed."),
    added: z.array(z.string()),
    removed: z.array(z.string()),
    changed: z
      .array(z.object({ name: z.string(), fields: z.array(z.string()), before: Fields, after: Fields, cut }))
      .describe("`before` and `after` have only the `fields` that differ."),
    instructions: z.object({ before: z.string(), after: z.string(), cut }).optional(),
    omitted: z.int().optional().describe("How many more tools and fields differed than fit."),
    places: z.array(Place).describe("Each value that differs in a tool that stayed, or in the instructions."),
    omittedPlaces: z.int().optional().describe("How many more places differed than fit."),
    elsewhere: z.literal(true).optional().describe("It was seen at another address than the latest listing's."),
  })
  .meta({ id: "ServerChange", description: "How two listings of one scope and server key differed." });
export type ServerChange = z.infer<typeof ServerChange>;

export const ServerHistory = z
  .object({
    name: z.string(),
    listedAt: EpochMs,
    tools: z.array(ServerTool).describe("Of the latest listing under this name, in whichever scope. Largest first."),
    narrowed: z.literal(true).optional().describe("Its caller had a tool policy, so the server may offer more."),
    evicted: z.literal(true).optional().describe("That listing has left the store, so `tools` is empty."),
    changes: z.array(ServerChange).describe("Newest first, and 20 at most."),
  })
  .meta({ id: "ServerHistory", description: "What a server offers, and what has changed in it." });
export type ServerHistory = z.infer<typeof ServerHistory>;
