import { isIP } from "node:net";
import { Cluster, Redis, type RedisOptions } from "ioredis";

export interface RedisSettings {
  /** One server, or the Cluster's seeds, or the Sentinels. The first gives the credentials, database and TLS. */
  urls: [URL, ...URL[]];
  mode: "standalone" | "cluster" | "sentinel";
  master: string | undefined;
  prefix: string;
}

const RETRY_MS = 200;

/** ioredis by default queues and resends for ever. Here a command fails at once, or on a Cluster after a few tries. */
const FAIL_FAST = {
  maxRetriesPerRequest: 0,
  autoResendUnfulfilledCommands: false,
  connectTimeout: 2_000,
  // Only to replace a dead socket. A command gives up sooner, by the watchdog.
  socketTimeout: 3_000,
  protocol: 2,
} as const satisfies RedisOptions;

export function createClient({ urls, mode, master }: RedisSettings): Redis | Cluster {
  const [first] = urls;
  const tls = first.protocol === "rediss:" ? {} : undefined;
  const access = {
    username: decodeURIComponent(first.username) || undefined,
    password: decodeURIComponent(first.password) || undefined,
    tls,
  };
  const addresses = urls.map((url) => ({
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port || (mode === "sentinel" ? 26379 : 6379)),
  }));

  if (mode === "cluster") {
    return new Cluster(addresses, {
      enableOfflineQueue: false,
      clusterRetryStrategy: () => RETRY_MS,
      slotsRefreshInterval: 2_000,
      redisOptions: { ...FAIL_FAST, ...access },
      // A certificate is for the name, not for the address behind it.
      dnsLookup: (host, done) => done(null, host),
    });
  }
  const single: RedisOptions = {
    ...FAIL_FAST,
    ...access,
    enableOfflineQueue: false,
    db: Number(first.pathname.slice(1)),
    retryStrategy: () => RETRY_MS,
    // A master that was demoted keeps its connections; the new one is found by connecting again.
    reconnectOnError: (error) => error.message.includes("READONLY"),
  };
  if (mode === "standalone") {
    // Hosted services route by server name.
    const servername = isIP(addresses[0]?.host ?? "") ? undefined : first.hostname;
    return new Redis({ ...single, ...addresses[0], tls: tls && { servername } });
  }
  return new Redis({
    ...single,
    sentinels: addresses,
    name: master,
    sentinelUsername: first.searchParams.get("sentinelUsername") ?? undefined,
    sentinelPassword: first.searchParams.get("sentinelPassword") ?? undefined,
    sentinelTLS: tls,
    enableTLSForSentinelMode: tls !== undefined,
    sentinelRetryStrategy: () => RETRY_MS,
    sentinelCommandTimeout: 1_000,
    failoverDetector: true,
  });
}
