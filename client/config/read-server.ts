import { resolve } from "node:path";
import { HEADER_NAME, HEADER_VALUE } from "../../core/api/headers.ts";
import type { JsonObject } from "../../core/text/json.ts";
import { ConfigError } from "./config-error.ts";
import { readEnvFile } from "./env-file.ts";
import type { Fields } from "./fields.ts";
import { readServerFields, type StoreFields } from "./plan-fields.ts";
import { type Context, expand, expandSecret, homeOf, literal, type Value, variable } from "./variables.ts";

const URL_KEYS = ["url", "serverUrl", "httpUrl"] as const;
const TYPE_KEYS = ["type", "transport", "transportType", "httpTransport"] as const;
const READ_HERE = [
  ...URL_KEYS,
  ...TYPE_KEYS,
  "headers",
  "bearerToken",
  "bearerTokenEnv",
  "command",
  "args",
  "env",
  "envFile",
  "cwd",
  "disabled",
  "enabled",
  "toolStore",
];
const TRANSPORTS = new Map<string, "http" | "sse" | "stdio">([
  ["http", "http"],
  ["streamablehttp", "http"],
  ["httpstream", "http"],
  ["sse", "sse"],
  ["stdio", "stdio"],
  ["local", "stdio"],
]);

export interface Remote {
  type: "http" | "sse";
  url: Value;
  headers: Record<string, Value>;
  bearerToken?: Value;
}

export interface Local {
  type: "stdio";
  command: string;
  args: Value[];
  env: Record<string, Value>;
  cwd?: Value;
}

export interface ConfiguredServer extends StoreFields {
  name: string;
  /** Absent for a disabled server whose variables are unset, and for one on a `socket`. */
  reach: Remote | Local | undefined;
  /** The fault for which it is switched off. */
  invalid?: ConfigError;
  /** The place in another client's file that disables it. */
  disabledBy?: string;
  /** Why only the agent can list it, if so. */
  agentOnly?: string;
  /** The fields that are the agent's own business, such as `directTools`. */
  rest: JsonObject;
}

/** A fault in one entry costs only that server. */
export function readServer(
  name: string,
  read: () => Fields,
  defaults: StoreFields,
  context: Context,
): ConfiguredServer {
  let server: ConfiguredServer = {
    name,
    plan: {},
    volatileEnv: undefined,
    inheritEnv: undefined,
    reach: undefined,
    rest: {},
  };
  try {
    const entry = read();
    const fields = readServerFields(entry, defaults);
    const { plan } = fields;
    if (entry.flag("disabled") || entry.flag("enabled") === false) plan.disabled = true;
    else if (entry.has("disabled") || entry.has("enabled")) plan.disabled ??= false;
    const rest = Object.fromEntries(Object.entries(entry.raw).filter(([key]) => !READ_HERE.includes(key)));
    server = { ...server, ...fields, rest, agentOnly: whyAgentOnly(entry) };

    const reach = entry.has("socket") ? undefined : readReach(entry, context);
    if (plan.connectUrl)
      plan.connectUrl = httpUrl(plan.connectUrl, entry.placeOf("toolStore.connectUrl"), context).text;
    if (reach?.type === "stdio" && plan.listBy === "service") {
      throw entry.error("toolStore.listBy", 'must be "runner" for a command');
    }
    // What the server lists with half a credential must not be kept for the turns that have all of it.
    const credentials =
      reach?.type === "stdio" ? Object.values(reach.env) : [...Object.values(reach?.headers ?? {}), reach?.bearerToken];
    if (credentials.some((value) => value?.hasGap)) server.agentOnly ??= "an unset variable";
    return { ...server, reach };
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    // A server is often switched off just because its token is missing.
    return server.plan.disabled
      ? server
      : { ...server, agentOnly: undefined, plan: { disabled: true }, invalid: error };
  }
}

/** Asked without its real credential, such a server might answer with another user's view. */
function whyAgentOnly(entry: Fields): string | undefined {
  const { auth, oauth } = entry.raw;
  const other = ["socket", "requestHeadersCommand", "bearerTokenStore", "caFile"].find((key) => entry.raw[key]);
  return (
    other ?? (auth === "oauth" || typeof auth === "object" ? "auth" : typeof oauth === "object" ? "oauth" : undefined)
  );
}

function readReach(entry: Fields, context: Context): Remote | Local {
  const [urlKey, typeKey] = [entry.which(...URL_KEYS), entry.which(...TYPE_KEYS)];
  const [url, command, spelt] = [entry.text(urlKey), entry.text("command"), entry.text(typeKey)];
  if (!spelt && url && command)
    throw new ConfigError(entry.place, 'has both "url" and "command". Keep one, or set "type"');
  const type = spelt ? TRANSPORTS.get(spelt.toLowerCase().replace(/[-_ ]/g, "")) : command ? "stdio" : "http";
  if (!type) throw entry.error(typeKey, "must be http, streamable-http, sse or stdio");
  if (type === "stdio" && command) return readLocal(entry, command, context);
  if (type !== "stdio" && url)
    return { type, url: httpUrl(url, `${entry.place}.${urlKey}`, context), ...readCredentials(entry, context) };
  throw new ConfigError(
    entry.place,
    spelt ? `needs "${type === "stdio" ? "command" : "url"}"` : 'needs "url" or "command"',
  );
}

function httpUrl(given: string, place: string, context: Context): Value {
  const url = expand(given, "url", place, context);
  if (!/^https?:\/\//i.test(url.text) || !URL.canParse(url.text))
    throw new ConfigError(place, "must be an http or https URL");
  return url;
}

function readCredentials(entry: Fields, context: Context): Pick<Remote, "headers" | "bearerToken"> {
  const headers = readValues(entry, "headers", context);
  const names = Object.keys(headers).map((name) => name.toLowerCase());
  if (!names.every((name) => HEADER_NAME.test(name)))
    throw entry.error("headers", "has a key that is not a header name");
  if (new Set(names).size < names.length) throw entry.error("headers", "has one header twice, in different case");

  const [token, tokenEnv] = [entry.text("bearerToken"), entry.text("bearerTokenEnv")];
  const tokenKey = token ? "bearerToken" : "bearerTokenEnv";
  if (!token && tokenEnv && !/^\w+$/.test(tokenEnv)) throw entry.error(tokenKey, "must be the bare name of a variable");
  const place = `${entry.place}.${tokenKey}`;
  const bearerToken = token
    ? expandSecret(token, place, context)
    : tokenEnv
      ? variable(tokenEnv, place, context)
      : undefined;

  const sent = [
    ...Object.entries(headers).map(([name, value]) => [`headers.${name}`, value] as const),
    [tokenKey, bearerToken] as const,
  ];
  for (const [key, value] of sent) {
    // A token read from a file often ends in a line break.
    if (value && value.text !== value.text.trim()) Object.assign(value, literal(value.text.trim()));
    if (value && !HEADER_VALUE.test(value.text))
      throw entry.error(key, "has a line break, or a character that a header cannot carry");
  }
  return { headers, bearerToken };
}

function readLocal(entry: Fields, command: string, context: Context): Local {
  const atHome = (value: Value): Value =>
    /^~($|[/\\])/.test(value.text) ? literal(homeOf(context) + value.text.slice(1)) : value;
  const path = (given: string, key: string): Value => atHome(expand(given, "path", entry.placeOf(key), context));
  const [cwd, envFile] = [entry.text("cwd"), entry.text("envFile")];
  const fromFile = envFile ? valuesIn(resolve(context.cwd, path(envFile, "envFile").text), entry) : {};
  const env = { ...fromFile, ...readValues(entry, "env", context, entry.raw.literalEnv === true) };

  // A variable that only the entry's own `env` sets is one that the program is to fill in, as `mcp-remote` does.
  const ownOnly =
    context.dialect.unset === "error" ? Object.keys(env).filter((name) => context.env[name] === undefined) : [];
  const argument = (given: string, i: number): Value => {
    if (ownOnly.some((name) => given.includes(`\${${name}}`))) return literal(given);
    const value = expand(given, "argument", entry.placeOf(`args[${i}]`), context);
    return context.dialect.args.home ? atHome(value) : value;
  };
  return {
    type: "stdio",
    command: path(command, "command").text,
    args: (entry.list("args") ?? []).map(argument),
    env,
    cwd: cwd ? path(cwd, "cwd") : undefined,
  };
}

function readValues(entry: Fields, key: string, context: Context, isLiteral = false): Record<string, Value> {
  const read = (name: string, given: string): Value =>
    isLiteral
      ? literal(given)
      : expandSecret(key === "headers" ? given.trim() : given, `${entry.place}.${key}.${name}`, context);
  return Object.fromEntries(Object.entries(entry.map(key)).map(([name, given]) => [name, read(name, given)]));
}

function valuesIn(envFile: string, entry: Fields): Record<string, Value> {
  try {
    return Object.fromEntries(Object.entries(readEnvFile(envFile)).map(([name, text]) => [name, literal(text)]));
  } catch (error) {
    throw entry.error("envFile", (error as Error).message);
  }
}
