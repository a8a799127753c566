import type { Listing } from "../../core/api/replies.ts";
import { META, MODERN_VERSION } from "../../core/api/version.ts";
import type { Greeting } from "../../core/mcp/handshake.ts";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { hasModernOutput } from "../turn/policy-check.ts";
import { answerFromSeed } from "../turn/seeded-answers.ts";
import { asModern, type Client, METHOD_NOT_FOUND, type Message, metaOf, type Request } from "./messages.ts";

const LOG_LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
const LIST = /^(tools|resources|prompts)(\/templates)?\/list$/;

/** What the server would answer, where its listing tells that. Anything else is for the server. */
export function answerFromPlan(listing: Listing, request: Request, { isModern }: Client): Message | undefined {
  const { id, method, params } = request;
  const meta = metaOf(params);
  if (isModern && !(meta[META.version] === MODERN_VERSION && isObject(meta[META.capabilities]))) return undefined;
  const answer = (result: JsonObject | undefined): Message | undefined =>
    result && { id, result: isModern ? asModern(method, result) : result };

  if (method === (isModern ? "server/discover" : "initialize")) return answer(answerFromSeed(listing, method, params));
  if (isModern && method === "subscriptions/listen") return acknowledgement(listing, request);
  if (!isModern && method === "ping") return answer({});
  if (!isModern && method === "logging/setLevel")
    return listing.capabilities.logging && LOG_LEVELS.includes(String(params?.level)) ? answer({}) : undefined;

  const [, list, ofTemplates] = LIST.exec(method) ?? [];
  if (list === undefined || params?.cursor !== undefined) return undefined;
  const warned = (end: string): boolean =>
    !ofTemplates && listing.warnings.some(({ code }) => code === `${list}_${end}`);
  const isAdvertised = listing.capabilities[list] || (list === "tools" && listing.tools.length > 0);
  if (!isAdvertised || warned("unsupported") || (ofTemplates && listing.resourceTemplates === null))
    return { id, error: METHOD_NOT_FOUND };
  if (warned("failed") || (list === "tools" && !fitsEra(listing, isModern))) return undefined;
  return answer(answerFromSeed(listing, method, params));
}

/** For a server that has no listing, and has been connected to. */
export function handshakeOf(greeting: Greeting, { method, params }: Request): JsonObject {
  const result =
    answerFromSeed({ ...greeting, tools: [], resources: [], prompts: [], warnings: [] }, method, params) ?? {};
  return method === "initialize" ? result : asModern(method, result);
}

/** A client may ask at its start to hear of changes to the lists. That needs no server yet. */
function acknowledgement({ capabilities }: Listing, { id, params }: Request): Message | undefined {
  const asked = Object.entries(isObject(params?.notifications) ? params.notifications : {});
  if (!asked.every(([kind]) => kind.endsWith("ListChanged"))) return undefined;
  const announces = ([kind, isWanted]: [string, unknown]): unknown =>
    isWanted && (capabilities[kind.replace("ListChanged", "")] as JsonObject | undefined)?.listChanged;
  const notifications = Object.fromEntries(asked.filter(announces));
  const _meta = { [META.subscription]: id };
  return { method: "notifications/subscriptions/acknowledged", params: { notifications, _meta } };
}

/** For a legacy client, a server of both eras wraps an output that is no object in `result`. */
function fitsEra({ tools, protocolVersion }: Listing, isModern: boolean): boolean {
  if ((protocolVersion === MODERN_VERSION) === isModern) return true;
  const mayBeWrapped = ({ outputSchema }: JsonObject): boolean =>
    isObject(outputSchema) && String(outputSchema.required) === "result";
  return !tools.some(isModern ? mayBeWrapped : hasModernOutput);
}
