import { nameOf } from "./hash.ts";
import { DEFAULT_VOLATILE_HEADERS } from "./headers.ts";
import { byCodeUnit, canonicalJson } from "./json.ts";
import { ALL_MARK, scopeMark, serverMark, sessionMark, urlMark } from "./marks.ts";
import { memoize } from "./memoize.ts";
import { type Policy, policyOf } from "./policy.ts";
import type { ParsedPlanRequest, ParsedServer } from "./schemas/requests.ts";
import { scopeKey, scopePairs } from "./scope.ts";

/** One requested server, with the names under which its listings are stored and invalidated. */
export interface Wanted {
  server: ParsedServer;
  policy: Policy;
  /** Differs whenever the server could answer differently, credentials aside. */
  key: string;
  /** Names the URL that is dialled. */
  endpoint: string;
  urlMarks: string[];
  /** Every mark that covers this server on this plan. */
  marks: string[];
}

/** A plan request as the rules see it. */
export interface Ask {
  sessionId: string;
  /** The session's name in the store. */
  session: string;
  scope: string | null;
  scopeMarks: string[];
  /** Asked with a session token: what is listed for it must not leave the session. */
  confined: boolean;
  request: ParsedPlanRequest;
  wanted: Wanted[];
  /** The marks of all wanted servers, each once. */
  marks: string[];
}

const nameOfText = memoize(nameOf);

export function sessionName(sessionId: string): string {
  return nameOf(sessionId);
}

export function askOf(sessionId: string, request: ParsedPlanRequest, confined: boolean): Ask {
  const session = sessionName(sessionId);
  const pairs = scopePairs(request.scope);
  const scopeMarks = pairs.map(scopeMark);
  const planMarks = [ALL_MARK, sessionMark(session), ...scopeMarks];
  const capabilities = nameOfText(canonicalJson(request.clientCapabilities));
  const marks = [...planMarks];

  const wanted = request.servers.map((server): Wanted => {
    const { name, url, connectUrl = url } = server;
    const policy = policyOf(server, request.unattended);
    const urlMarks = connectUrl === url ? [urlMark(url)] : [urlMark(url), urlMark(connectUrl)];
    const ownMarks = [serverMark(session, name), ...urlMarks];
    marks.push(...ownMarks);
    return {
      server,
      policy,
      key: keyOf(server, policy, capabilities),
      endpoint: nameOfText(connectUrl),
      urlMarks,
      marks: [...planMarks, ...ownMarks],
    };
  });
  return { sessionId, session, scope: scopeKey(pairs), scopeMarks, confined, request, wanted, marks };
}

function keyOf(server: ParsedServer, { allowed, denied, unanswerable }: Policy, capabilities: string): string {
  const { name, url, type } = server;
  return nameOfText(
    JSON.stringify([name, url, type, allowed, denied, unanswerable, capabilities, stableHeaders(server)]),
  );
}

function stableHeaders({ headers, volatileHeaders }: ParsedServer): [string, string][] {
  const volatile = volatileHeaders?.map((name) => name.toLowerCase()) ?? DEFAULT_VOLATILE_HEADERS;
  const stable: [string, string][] = [];
  for (const name in headers) {
    const lower = name.toLowerCase();
    if (!volatile.includes(lower)) stable.push([lower, headers[name] as string]);
  }
  return stable.length < 2 ? stable : stable.sort(([a], [b]) => byCodeUnit(a, b));
}
