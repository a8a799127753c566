import type { z } from "zod";
import { LIMITS } from "../../core/api/limits.ts";
import { isObject } from "../../core/text/json.ts";
import { invalid, type Refusal } from "./problem.ts";

/** The turn's functions say `sessionId`, and the API `session`. */
const HINTS = new Map([
  ["sessionId", 'A token or an invalidation takes "session", and the other routes have the id in their path.'],
  ["session", "This route has the session's id in its path."],
]);

/** The body as the schema types it, or a refusal that names the first field at fault and never quotes a value. */
export function validate<Schema extends z.ZodType>(schema: Schema, body: unknown): z.output<Schema> {
  screen(body, [], LIMITS.requestItems);
  const result = schema.safeParse(body);
  if (result.success) return result.data;
  // A misspelt field is often also the cause of a missing one.
  const { issues } = result.error;
  throw refusalFor(issues.find(({ code }) => code === "unrecognized_keys") ?? (issues[0] as z.core.$ZodIssue));
}

/**
 * Two things that zod does badly. It skips a `__proto__` key in silence, which would make two scopes one. And it
 * reports on every item of a list before it looks at the length, which for long ones exhausts the heap.
 * Returns how many more items the request may have.
 */
function screen(value: unknown, path: PropertyKey[], room: number): number {
  if (!isObject(value)) return room;
  if (Object.hasOwn(value, "__proto__")) throw invalid(pathOf([...path, "__proto__"]), "is not allowed as a key.");
  let left = room;
  for (const field in value) {
    const member = value[field];
    if (typeof member !== "object" || member === null || field === "clientCapabilities") continue;
    // An uploaded listing is judged by itself, so that one too long costs only its server.
    if (path.at(-1) === "listing" && field !== "warnings") continue;
    const here = [...path, field];
    const isOfServers = path.length === 0 && ["servers", "listings", "observations"].includes(field);
    const most = isOfServers ? LIMITS.servers : LIMITS.listItems;
    const size = Array.isArray(member) ? member.length : Object.keys(member).length;
    if (size > most) throw invalid(pathOf(here), `has more than ${most} items.`);
    left -= size;
    if (left < 0) throw invalid(pathOf(here), `takes the request past ${LIMITS.requestItems} items in all.`);
    if (!Array.isArray(member)) left = screen(member, here, left);
    else if (isOfServers) for (const [i, item] of member.entries()) left = screen(item, [...here, i], left);
  }
  return left;
}

function refusalFor(issue: z.core.$ZodIssue): Refusal {
  if (issue.code === "unrecognized_keys") {
    const path = pathOf([...issue.path, ...issue.keys.slice(0, 1)]);
    return invalid(path, `is not a known field. ${HINTS.get(path ?? "") ?? ""}`.trim());
  }
  // The key is left out: what stands there may be a whole header line, with its secret.
  if (issue.code === "invalid_key")
    return invalid(pathOf(issue.path.slice(0, -1)), `has a key that ${phrase(issue.issues[0]?.message)}`);
  return invalid(pathOf(issue.path), phrase(issue.message));
}

/** Our own messages follow the field's name as they are; zod's are sentences of their own. */
function phrase(message = ""): string {
  if (message.endsWith("received undefined")) return "is required.";
  return /^[a-z]/.test(message) ? `${message}.` : `is not valid. ${message}.`;
}

function pathOf(path: PropertyKey[]): string | undefined {
  const steps = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step).slice(0, 100)}`));
  return steps.length === 0 ? undefined : steps.join("").replace(/^\./, "");
}
