import { CREDENTIAL_HEADERS, TRACE_HEADERS } from "./headers.ts";
import { isObject } from "./json.ts";

const SHORTEST = 8;
export const REDACTED = "[redacted]";
export const SECRET_NAME = /auth(?!or(?!i))|token|secret|keys?(?![a-z])|passw|credential|signature|cookie|jwt/i;
/** Such as `sequential-thinking` or `create_issue,v2`: a name, which a listing may well use for itself. */
const PLAIN_WORDS = /^(?:[a-z]{1,20}\d?|\d{1,4})(?:[-_.,](?:[a-z]{1,20}\d?|\d{1,4}))*$/;
/** The same, such as `GoogleCalendar_list`. */
const CAMEL_CASE = /^[A-Za-z][a-z]{2,19}(?:(?:[A-Z]|[_,][A-Za-z])[a-z]{1,19})+$/;

/** A name that is the secret's own, such as `API_KEY`, and not that of a setting about it, such as `AUTH_MODE`. */
const ENDS_IN_SECRET =
  /(auth|authorization|tokens?|secrets?|keys?|passw(or)?d|credentials?|signature|cookie|jwt)[\W\d_]*$/i;

/** Whether a value is a setting in plain words, although its name speaks of credentials. */
export function isPlainSetting(name: string, value: string): boolean {
  return !ENDS_IN_SECRET.test(name) && PLAIN_WORDS.test(value === value.toUpperCase() ? value.toLowerCase() : value);
}

/** Whether a value is a credential, to judge by its name. */
export function isNamedSecret(name: string, value: string): boolean {
  return SECRET_NAME.test(name) && !isPlainSetting(name, value);
}

interface Reachable {
  url: string;
  connectUrl?: string;
  headers?: Record<string, string>;
  volatileHeaders?: readonly string[];
}

/** The credentials that a server is sent, in each form in which it might echo them. */
export function secretsOf({ url, connectUrl, headers = {}, volatileHeaders = [] }: Reachable): string[] {
  const volatile = new Set(volatileHeaders.map((name) => name.toLowerCase()));
  const inHeaders = Object.entries(headers).flatMap(([given, value]) => {
    const name = given.toLowerCase();
    const isCredential = CREDENTIAL_HEADERS.includes(name) || volatile.has(name) || isNamedSecret(name, value);
    return isCredential && !TRACE_HEADERS.includes(name) ? secretsInHeader(name, value.trim()) : [];
  });
  const all = [...inHeaders, ...secretsInUrl(url), ...(connectUrl ? secretsInUrl(connectUrl) : [])];
  return [...new Set(all.filter(Boolean))];
}

function secretsInHeader(name: string, value: string): string[] {
  if (name === "cookie") return [value, ...value.split(";").map((pair) => pair.slice(pair.indexOf("=") + 1).trim())];
  const [, scheme, token] = /^(\S+) +(\S.*)$/.exec(value) ?? [];
  if (scheme === undefined || token === undefined) return [value];
  if (scheme.toLowerCase() !== "basic") return [value, token];
  const pair = Buffer.from(token, "base64").toString();
  const [user = "", password = ""] = pair.split(/:(.*)/s);
  // Some APIs take their key as the user's name.
  return [value, token, pair, password, ...(password.length < 2 || looksLikeToken(user) ? [user] : [])];
}

export function secretsInUrl(text: string): string[] {
  const url = URL.parse(text);
  if (!url?.host) return [];
  const found = url.pathname.split("/").filter(looksLikeToken);
  for (const pair of url.search.slice(1).split("&")) {
    const value = pair.slice(pair.indexOf("=") + 1);
    if (isNamedSecret(pair.slice(0, pair.length - value.length), value) || looksLikeToken(value)) found.push(value);
  }
  const basic = basicCredential(url);
  if (basic) found.push(url.password || url.username, ...secretsInHeader("authorization", basic));
  if (looksLikeToken(url.username)) found.push(url.username);
  return found.flatMap((secret) => [secret, percentDecoded(secret)]);
}

function looksLikeToken(text: string): boolean {
  if (text.length < 12 || text.length > 256) return text.length > 256;
  return !PLAIN_WORDS.test(text) && (SECRET_NAME.test(text) || !CAMEL_CASE.test(text));
}

/** The `Authorization` value that a URL's userinfo stands for. */
export function basicCredential({ username, password }: URL): string | undefined {
  if (!username && !password) return undefined;
  return `Basic ${Buffer.from(`${percentDecoded(username)}:${percentDecoded(password)}`).toString("base64")}`;
}

function percentDecoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** A function that replaces the secrets wherever they stand in a JSON value, keys included. */
export function redactor(secrets: readonly string[]): <T>(value: T) => T {
  // Longest first, so that a token goes together with its scheme.
  const sought = [...new Set(secrets.filter((secret) => secret.length >= SHORTEST).flatMap(spellings))];
  sought.sort((a, b) => b.length - a.length);
  const inJson = sought.map((secret) => JSON.stringify(secret).slice(1, -1));

  const scrubText = (text: string): string => sought.reduce((rest, secret) => rest.replaceAll(secret, REDACTED), text);
  const scrub = (value: unknown): unknown => {
    if (typeof value === "string") return scrubText(value);
    if (typeof value === "number") return sought.includes(String(value)) ? REDACTED : value;
    if (Array.isArray(value)) return value.map(scrub);
    if (!isObject(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, member]) => [scrubText(key), scrub(member)]));
  };
  return <T>(value: T): T => {
    if (sought.length === 0) return value;
    const text = JSON.stringify(value) ?? "";
    return inJson.some((secret) => text.includes(secret)) ? (scrub(value) as T) : value;
  };
}

/** As sent, as part of a URL, and inside JSON that is itself quoted. */
function spellings(secret: string): string[] {
  return [secret, encodeURIComponent(Buffer.from(secret).toString()), JSON.stringify(secret).slice(1, -1)];
}
