import { withScheme } from "../core/mcp/dialer.ts";
import { allowListOf, bareHost, type EgressRules, isLoopback } from "../core/mcp/egress-rules.ts";
import { isPercentEncoded } from "../core/text/percent-encoding.ts";
import type { WorkLimits } from "./capacity/queue.ts";
import { type Key, parseKeys } from "./http/auth/keys.ts";
import type { ListenSettings } from "./http/listen.ts";
import { markLifeMs } from "./rules/marks.ts";
import type { RedisSettings } from "./store/redis/client.ts";
import type { StoreLimits } from "./store/store.ts";

const YEAR_MS = 365 * 86_400_000;
/** The commands' variables, and those that Kubernetes makes for a Service named tool-store. */
const NOT_SETTINGS = /^TOOL_STORE_(URL$|API_KEY$|CACHE_DIR$|SERVICE_|PORT_\d)/;
const MOST_METRIC_SERVERS = 100;
const LOG_LEVELS = ["info", "trace", "debug", "warn", "error", "fatal", "silent"] as const;

/** The message is the one line that a failed start prints. It never quotes a value, which may be a secret. */
export class SettingError extends Error {
  constructor(setting: string, complaint: string) {
    super(`${setting}: ${complaint}`);
  }
}

export interface Config extends ListenSettings {
  logLevel: (typeof LOG_LEVELS)[number];
  redis: RedisSettings | undefined;
  limits: StoreLimits;
  work: WorkLimits;
  maxBytesInFlight: number;
  /** In ten seconds. */
  maxTokenRequests: number;
  keys: Key[];
  keysFile: string | undefined;
  /** No keys, on loopback: one developer's machine. */
  isLocal: boolean;
  egress: EgressRules;
  drainMs: number;
  /** The server names that `/metrics` may show. */
  metricServers: string[];
  isTracing: boolean;
  hasOtherPropagators: boolean;
  /** The `TOOL_STORE_*` variables that are set and mean nothing. */
  unknown: string[];
}

export function readConfig(env: NodeJS.ProcessEnv): Config {
  const settings = new Settings(env);
  const host = bareHost(settings.text("HOST") ?? "127.0.0.1");
  const keys = settings.parsed("TOOL_STORE_KEYS", parseKeys) ?? [];
  const keysFile = settings.text("TOOL_STORE_KEYS_FILE");
  const hasKeys = keys.length > 0 || keysFile !== undefined;
  const isOpen = settings.choice("TOOL_STORE_AUTH", ["keys", "none"]) === "none";
  if (isOpen && hasKeys)
    throw new SettingError("TOOL_STORE_AUTH", 'is "none", yet keys are set. Remove one or the other');
  if (!hasKeys && !isOpen && !isLoopback(host)) {
    throw new SettingError(
      "HOST",
      "is not loopback, so set TOOL_STORE_KEYS or TOOL_STORE_KEYS_FILE, or TOOL_STORE_AUTH=none",
    );
  }
  for (const proxy of ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"]) settings.parsed(proxy, checkProxy);
  const isLocal = !hasKeys && isLoopback(host);
  const allowList = settings.parsed("TOOL_STORE_ALLOW_HOSTS", (text) =>
    allowListOf(text.split(/[\s,]+/).filter(Boolean)),
  );
  const maxAgeMs = settings.whole("TOOL_STORE_MAX_AGE_MS", 15 * 60_000, 1, YEAR_MS);

  return {
    host,
    port: settings.whole("PORT", 7420, 0, 65_535),
    keepAliveMs: settings.whole("TOOL_STORE_KEEP_ALIVE_MS", 75_000, 1, 86_400_000),
    logLevel: settings.choice("LOG_LEVEL", LOG_LEVELS),
    redis: readRedis(settings),
    limits: {
      maxAgeMs,
      markLifeMs: markLifeMs(maxAgeMs),
      idleMs: settings.whole("TOOL_STORE_IDLE_MS", 24 * 3_600_000, 1, YEAR_MS),
      maxSessions: settings.whole("TOOL_STORE_MAX_SESSIONS", 100_000, 1),
      maxBytes: settings.whole("TOOL_STORE_MAX_BYTES", 256 * 2 ** 20, 1),
    },
    work: {
      maxListings: settings.whole("TOOL_STORE_MAX_LISTINGS", 256, 1),
      maxListingsPerOrigin: settings.whole("TOOL_STORE_MAX_LISTINGS_PER_ORIGIN", 64, 1),
      maxQueue: settings.whole("TOOL_STORE_MAX_QUEUE", 1024, 0),
    },
    maxBytesInFlight: settings.whole("TOOL_STORE_MAX_BYTES_IN_FLIGHT", 112 * 2 ** 20, 1),
    maxTokenRequests: settings.whole("TOOL_STORE_MAX_TOKEN_REQUESTS", 600, 1),
    keys,
    keysFile,
    isLocal,
    egress: allowList ?? { allow: isLocal ? "local" : "public" },
    drainMs: settings.whole("TOOL_STORE_DRAIN_MS", isLocal ? 0 : 2_000, 0, 600_000),
    metricServers: settings.parsed("TOOL_STORE_METRIC_SERVERS", serverNames) ?? [],
    isTracing: isTracing(settings),
    hasOtherPropagators: !/^tracecontext$/i.test(settings.text("OTEL_PROPAGATORS") ?? "tracecontext"),
    unknown: settings.unread().filter((name) => !NOT_SETTINGS.test(name)),
  };
}

function readRedis(settings: Settings): RedisSettings | undefined {
  const mode = settings.choice("TOOL_STORE_REDIS_MODE", ["standalone", "cluster", "sentinel"]);
  const master = settings.text("TOOL_STORE_REDIS_MASTER");
  const prefix = settings.text("TOOL_STORE_REDIS_PREFIX") ?? "mts";
  const [first, ...others] =
    settings.parsed("REDIS_URL", (text) => text.split(/\s*,\s*(?=\w+:\/\/)/).map(redisUrl)) ?? [];
  if (!/^[\w.:-]{1,64}$/.test(prefix))
    throw new SettingError("TOOL_STORE_REDIS_PREFIX", "must be 1 to 64 letters, digits or . : - _");
  if (!first && mode !== "standalone") throw new SettingError("TOOL_STORE_REDIS_MODE", "needs REDIS_URL");
  if (others.length > 0 && mode === "standalone")
    throw new SettingError("REDIS_URL", "has several URLs, so set TOOL_STORE_REDIS_MODE");
  if (mode === "sentinel" && !master) throw new SettingError("TOOL_STORE_REDIS_MASTER", "is needed in sentinel mode");
  return first && { urls: [first, ...others], mode, master, prefix };
}

function redisUrl(text: string): URL {
  const url = URL.parse(text);
  const isRedis = url && /^rediss?:$/.test(url.protocol) && url.hostname && /^(\/\d*)?$/.test(url.pathname);
  if (!isRedis || !isPercentEncoded(`${url.username}:${url.password}`)) {
    throw new Error("must be redis[s]://[user:password@]host[:port][/database], with the password percent-encoded");
  }
  return url;
}

function serverNames(text: string): string[] {
  const names = new Set(text.split(",").map((name) => name.trim()));
  names.delete("");
  if (names.size > MOST_METRIC_SERVERS) throw new Error(`has more than ${MOST_METRIC_SERVERS} names`);
  return [...names];
}

/** By OpenTelemetry's own variables. With none of them its SDK would export to localhost, which nobody asked for. */
function isTracing(settings: Settings): boolean {
  const exporter = settings.text("OTEL_TRACES_EXPORTER")?.toLowerCase();
  if (exporter === "none" || settings.text("OTEL_SDK_DISABLED")?.toLowerCase() === "true") return false;
  const endpoints = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
  return exporter !== undefined || endpoints.some((name) => settings.text(name) !== undefined);
}

function checkProxy(text: string): void {
  const url = URL.parse(withScheme(text));
  if (!url || !/^https?:$/.test(url.protocol)) throw new Error("must be an http or https URL");
}

class Settings {
  readonly #read = new Set<string>();

  constructor(private readonly env: NodeJS.ProcessEnv) {}

  /** An empty value counts as unset, as Compose and Kubernetes often leave one. */
  text(name: string): string | undefined {
    this.#read.add(name);
    return this.env[name]?.trim() || undefined;
  }

  unread(): string[] {
    return Object.keys(this.env).filter((name) => /^TOOL_?STORE_/i.test(name) && !this.#read.has(name));
  }

  parsed<T>(name: string, parse: (text: string) => T): T | undefined {
    const text = this.text(name);
    try {
      return text === undefined ? undefined : parse(text);
    } catch (error) {
      throw new SettingError(name, (error as Error).message);
    }
  }

  whole(name: string, fallback: number, least: number, most: number = Number.MAX_SAFE_INTEGER): number {
    const text = this.text(name) ?? String(fallback);
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new SettingError(
      name,
      `must be a whole number from ${least}${most < Number.MAX_SAFE_INTEGER ? ` to ${most}` : ""}`,
    );
  }

  /** The first choice is the default. */
  choice<const Choices extends readonly [string, ...string[]]>(name: string, choices: Choices): Choices[number] {
    const text = this.text(name)?.toLowerCase() ?? choices[0];
    if (choices.includes(text)) return text;
    throw new SettingError(name, `must be one of ${choices.join(", ")}`);
  }
}
