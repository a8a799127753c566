import { CREDENTIAL_HEADERS, TRACE_HEADERS } from "../api/headers.ts";
import { isObject } from "../text/json.ts";

// The one rule for what a credential is. It is a guess, so a doubt goes to the side that costs only a cold turn.

/**
 * A `credential` may change without a relist, and a listing that echoes it is not kept. An `unsure` value is not kept
 * either, but a change of it relists. A `setting` is kept, and a change of it relists.
 */
export type Kind = "credential" | "unsure" | "setting";

export interface Secret {
  text: string;
  kind: Exclude<Kind, "setting">;
}

export const REDACTED = "[redacted]";
/** A shorter value would be found in any listing by chance. */
const SHORTEST_ECHO = 8;

/** A name that is the secret's own, such as `API_TOKEN`. */
const IS_SECRET =
  /(token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie|jwt|(api|access|private|secret)_?key|_pwd|(^|_)(auth|pat|pass|bearer|basic))$/;
/** A name that may as well be a setting's, such as `SORT_KEY` or `AUTH_MODE`. */
const MENTIONS_SECRET = /token|secret|passw|credential|signature|(^|_)(auth|keys?|jwt|sig)(_|$)/;
/** Such as `east`, `OPS`, `v2`, `4o` or `GoogleCalendar`. */
const WORD = /^(\d*[a-zA-Z]{0,2}|([a-z]{1,20}|[A-Z]{1,20}|[A-Za-z][a-z]{2,19}([A-Z][a-z]{1,19})*)\d{0,2})$/;
const PATH = /^(~|\.{1,2}|[A-Za-z]:)?[/\\]/;
const URLS = /[a-z][\w+.-]{0,30}:\/\/[^\s"'<>]+/gi;

export function kindOf(name: string, value: string): Kind {
  const words = wordsOf(name);
  // Such as the `postgres` of `POSTGRES_PASSWORD`, which the name gives away.
  if (words.includes(value)) return "setting";
  if (/^(Bearer|Basic) +\S{8,}$|^eyJ[\w-]+\.[\w-]+\./.test(value) && !isPlain(value)) return "credential";
  // Such as `USE_AUTH=true`, `BASE_TOKEN=ETH`, or the path of a file of credentials.
  if (IS_SECRET.test(words)) return /^[a-z]{1,7}$/i.test(value) || PATH.test(value) ? "unsure" : "credential";
  if (PATH.test(value) || /\s|:\/\//.test(value)) return "setting";
  if (isPlain(value)) return /secret|token|passw/i.test(value) ? "unsure" : "setting";
  return MENTIONS_SECRET.test(words) && value.length >= 16 && /[a-z\d]{8}/i.test(value) ? "credential" : "unsure";
}

/** Whether a value is made of words and numbers, as one that a person has chosen is. */
export function isPlain(value: string): boolean {
  return value.split(/[^A-Za-z\d]+/).every((piece) => piece.length <= 64 && WORD.test(piece));
}

export function isCredentialHeader(name: string, value: string): boolean {
  return CREDENTIAL_HEADERS.includes(name) || (!TRACE_HEADERS.includes(name) && kindOf(name, value) === "credential");
}

/** The secrets in a named value: itself, and those within it where it is a URL, a cookie, JSON or a line of a script. */
export function secretsIn(name: string, value: string): Secret[] {
  const parts = value
    .replace(URLS, " ")
    .split(/[\s"',;=:{}]+/)
    .filter(Boolean);
  const whole = judged(name, value);
  if (parts[0] === value) return whole;
  // A doubt about a text of several parts is a doubt about one of those.
  const sure = whole.filter(({ kind }) => kind === "credential");
  const values = sure.flatMap(({ text }) => [...text.matchAll(/[= ]([^\s=;,]+)(?=[;,]|$)/g)]);
  return [
    ...sure,
    ...values.map(([, text = ""]): Secret => ({ text, kind: "unsure" })),
    ...parts.flatMap((part, i) => (part.startsWith("-") ? [] : judged(parts[i - 1] ?? name, part))),
    ...[...value.matchAll(URLS)].flatMap(([url]) => secretsInUrl(url)),
    ...[...value.matchAll(/\bBasic +(\S+)/gi)].flatMap(([, pair = ""]) =>
      secretsInLogin(Buffer.from(pair, "base64").toString()),
    ),
  ];
}

interface Reachable {
  url: string;
  connectUrl?: string;
  headers?: Record<string, string>;
  volatileHeaders?: readonly string[];
}

/** All that an HTTP server is sent and that must not be kept. */
export function secretsOf({ url, connectUrl = "", headers = {}, volatileHeaders = [] }: Reachable): string[] {
  const volatile = volatileHeaders.map((name) => name.toLowerCase());
  const inHeaders = Object.entries(headers).flatMap(([given, value]) => {
    const name = given.toLowerCase();
    return TRACE_HEADERS.includes(name) ? [] : secretsIn(volatile.includes(name) ? "secret" : name, value.trim());
  });
  return [...new Set([...inHeaders, ...secretsInUrl(url), ...secretsInUrl(connectUrl)].map(({ text }) => text))];
}

function secretsInUrl(text: string): Secret[] {
  const url = URL.parse(text);
  if (!url?.host) return [];
  const pairs = `${url.search.slice(1)}&${url.hash.slice(1)}`.split("&").map((pair) => pair.split(/=(.*)/s));
  const basic = basicCredential(url);
  return [
    ...url.pathname.split("/").flatMap((segment) => judged("", percentDecoded(segment))),
    ...pairs.flatMap(([name = "", value = name]) => judged(name, percentDecoded(value).replace(/^\/+|\s/g, ""))),
    ...(basic ? [{ text: basic.slice("Basic ".length), kind: "credential" } as const] : []),
    ...secretsInLogin(`${percentDecoded(url.username)}:${percentDecoded(url.password)}`),
  ];
}

function secretsInLogin(pair: string): Secret[] {
  const [user = "", password = ""] = pair.split(/:(.*)/s);
  // Some APIs take their key as the user's name.
  return [...judged(`${user}_password`, password), ...judged(password.length < 2 ? "token" : "", user)];
}

function judged(name: string, text: string): Secret[] {
  const kind = kindOf(name, text);
  return kind === "setting" ? [] : [{ text, kind }];
}

/** `--apiKey2` gives `api_key`. */
function wordsOf(name: string): string {
  return (
    name
      .replace(/([a-z])([A-Z])/g, "$1_$2")
      .toLowerCase()
      .match(/[a-z]+/g)
      ?.join("_") ?? ""
  );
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

/** Whether some JSON holds one of the secrets. */
export function echoesAny(json: string | Buffer, secrets: readonly string[]): boolean {
  return spellingsOf(secrets).some((secret) => json.includes(JSON.stringify(secret).slice(1, -1)));
}

/** For a lock or a log, never for an agent: a function that replaces the secrets in a JSON value, keys included. */
export function redactor(secrets: readonly string[]): <T>(value: T) => T {
  const sought = spellingsOf(secrets);
  const scrubText = (text: string): string => sought.reduce((rest, secret) => rest.replaceAll(secret, REDACTED), text);
  const scrub = (value: unknown): unknown => {
    if (typeof value === "string") return scrubText(value);
    if (typeof value === "number") return sought.includes(String(value)) ? REDACTED : value;
    if (Array.isArray(value)) return value.map(scrub);
    if (!isObject(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, member]) => [scrubText(key), scrub(member)]));
  };
  return <T>(value: T): T => (sought.length === 0 ? value : (scrub(value) as T));
}

/** As sent, in a URL, inside JSON that is itself quoted, and in base64. Longest first, so a token goes with its scheme. */
function spellingsOf(secrets: readonly string[]): string[] {
  const spellings = secrets
    .filter((secret) => secret.length >= SHORTEST_ECHO)
    .flatMap((secret) => {
      const bytes = Buffer.from(secret);
      const inBase64 = bytes.toString("base64").replace(/=+$/, "");
      return [secret, encodeURIComponent(bytes.toString()), JSON.stringify(secret).slice(1, -1), inBase64];
    });
  return [...new Set(spellings)].sort((a, b) => b.length - a.length);
}
