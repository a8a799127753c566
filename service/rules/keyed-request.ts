import { LIST_NAMES } from "../../core/api/codes.ts";
import { CREDENTIAL_HEADERS, TRACE_HEADERS } from "../../core/api/headers.ts";
import type { ParsedPlanRequest, ParsedServer } from "../../core/api/requests.ts";
import { hashScope, scopePairs } from "../../core/api/scope.ts";
import { type Policy, policyOf } from "../../core/listing/policy.ts";
import { isCredentialHeader } from "../../core/listing/secrets.ts";
import { shortHash } from "../../core/text/hash.ts";
import { byCodeUnit, canonicalJson } from "../../core/text/json.ts";
import { memoize } from "../../core/text/memoize.ts";
import { ALL_MARK, scopeMark, serverMark, sessionMark, urlMark } from "./marks.ts";
import { unkeyedOf } from "./unkeyed.ts";

/** One requested server, with the hashes under which its listings are stored and invalidated. */
export interface KeyedServer {
  server: ParsedServer;
  policy: Policy;
  /** The server's key. It differs whenever the server could answer differently, credentials aside. */
  key: string;
  /** The credentials and variables that the key leaves out, as `unkeyed.ts` hashes them. */
  unkeyed: string;
  capabilitiesHash: string;
  /** The plan's, since a listing may depend on them. */
  roots: ParsedPlanRequest["roots"];
  /** The hash of the URL that is dialled. */
  endpointHash: string;
  urlMarks: string[];
  /** Every mark that covers this server on this plan. */
  marks: string[];
}

/** A plan request, with the hashes that the rules compare and the store keeps. */
export interface KeyedRequest {
  sessionId: string;
  sessionHash: string;
  /** `null` where the plan has no scope. */
  scopeHash: string | null;
  scopeMarks: string[];
  /** The caller holds a session token, so what is listed for it is stored for its session alone. */
  hasToken: boolean;
  /** Such a token may still offer that to the other sessions of its scope. */
  sharesInScope: boolean;
  body: ParsedPlanRequest;
  servers: KeyedServer[];
  /** The marks of all the servers, each once. */
  marks: string[];
}

const hashOfText = memoize(shortHash);

export function hashSessionId(sessionId: string): string {
  return shortHash(sessionId);
}

export function keyRequest(
  sessionId: string,
  body: ParsedPlanRequest,
  hasToken: boolean,
  sharesInScope = false,
): KeyedRequest {
  const sessionHash = hashSessionId(sessionId);
  const pairs = scopePairs(body.scope);
  const scopeMarks = pairs.map(scopeMark);
  const planMarks = [ALL_MARK, sessionMark(sessionHash), ...scopeMarks];
  const capabilitiesHash = hashOfText(canonicalJson(body.clientCapabilities));
  const marks = [...planMarks];

  const servers = body.servers.map((server): KeyedServer => {
    const { name, url, connectUrl = url } = server;
    const policy = policyOf(server, body.unattended);
    const urlMarks = connectUrl === url ? [urlMark(url)] : [urlMark(url), urlMark(connectUrl)];
    const ownMarks = [serverMark(sessionHash, name), ...urlMarks];
    marks.push(...ownMarks);
    return {
      server,
      policy,
      key: keyOf(server, policy, capabilitiesHash),
      unkeyed: unkeyedOf(server),
      capabilitiesHash,
      roots: body.roots,
      endpointHash: hashOfText(connectUrl),
      urlMarks,
      marks: [...planMarks, ...ownMarks],
    };
  });
  return {
    sessionId,
    sessionHash,
    scopeHash: hashScope(pairs),
    scopeMarks,
    hasToken,
    sharesInScope,
    body,
    servers,
    marks,
  };
}

function keyOf(server: ParsedServer, { allowed, denied, unanswerable }: Policy, capabilitiesHash: string): string {
  const { name, url, type } = server;
  const parts: unknown[] = [name, url, type, allowed, denied, unanswerable, capabilitiesHash, stableHeaders(server)];
  // Added only where there are some, so that the usual key stays the one that is stored.
  const unread = unreadLists(server);
  return hashOfText(JSON.stringify(unread.length > 0 ? [...parts, unread] : parts));
}

export function unreadLists({ lists }: ParsedServer): string[] {
  return lists ? LIST_NAMES.filter((name) => !lists.includes(name)) : [];
}

/** The key under which version 0.1.0 stored a listing. Only these headers were volatile to it by default. */
export function firstKeyOf({ server, policy, capabilitiesHash }: KeyedServer): string {
  const { volatileHeaders = [...CREDENTIAL_HEADERS, ...TRACE_HEADERS] } = server;
  return keyOf({ ...server, volatileHeaders }, policy, capabilitiesHash);
}

/** The key of a listing for which the server asked for the roots. */
export function keyWithRoots({ key, roots }: KeyedServer): string {
  return shortHash(key, roots ?? []);
}

export function stableHeaders({ headers, volatileHeaders }: ParsedServer): [string, string][] {
  const volatile = volatileHeaders?.map((name) => name.toLowerCase());
  const stable: [string, string][] = [];
  for (const name in headers) {
    const [lower, value] = [name.toLowerCase(), headers[name] as string];
    const isVolatile = volatile?.includes(lower) ?? (TRACE_HEADERS.includes(lower) || isCredentialHeader(lower, value));
    if (!isVolatile) stable.push([lower, value]);
  }
  return stable.length < 2 ? stable : stable.sort(([a], [b]) => byCodeUnit(a, b));
}
