// What is left out of a comparison with a direct connection. docs/other-agents.md lists the same differences.
import { canonicalJson } from "../../core/text/json.ts";

const CHANCE = /[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+Z/g;
const isListing = ({ method = "" }) => /^(?!tasks).*\/list$/.test(method);
const isHandshake = ({ method }) => ["initialize", "notifications/initialized", "server/discover"].includes(method);
const distinct = (items) => [...new Set(items.map(canonicalJson))].sort();

/** Without random ids and times, nor the numbers by which requests are told apart. */
function steady(value) {
  const numbers = /^(id|requestId|progressToken|.*\/subscriptionId)$/;
  return JSON.parse(JSON.stringify(value, (key, each) => (numbers.test(key) ? "id" : each)).replace(CHANCE, "*"));
}

export function clientSaw({ greeting, results, heard }) {
  // A modern server names itself in each result, and the plan's lists do not.
  const plain = results.map((result) => (result?.ttlMs === undefined ? result : { ...result, _meta: undefined }));
  // What server-everything says as it starts goes to whichever connection started it.
  const unasked = heard.filter(({ params }) => !/^Roots updated|^Received (Un)?subscribe/i.test(params?.data ?? ""));
  return { greeting, results: steady(plain), heard: distinct(steady(unasked)) };
}

/** The lists, and a ping before the first call, are what the plan answers. */
export function serverGot(messages) {
  const all = steady(messages.filter((message) => !isListing(message) && !isHandshake(message)));
  const requests = all.filter(({ id, method }) => id && method);
  return {
    requests: requests.slice(requests.findIndex(({ method }) => method !== "ping")),
    // A listing's connection has no client behind it, and tells the server of no roots.
    others: distinct(all.filter(({ id, method, result }) => !(id && method) && result?.roots?.length !== 0)),
  };
}

/** How each connection that was not opened to list has introduced itself. */
export function introductions(messages) {
  const hellos = messages.filter(({ method }) => method === "initialize").map(({ params }) => params);
  return distinct(hellos.filter(({ clientInfo }) => clientInfo.name !== "mcp-tool-store"));
}
