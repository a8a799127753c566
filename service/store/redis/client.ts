import { once } from "node:events";
import { connect, isIP } from "node:net";
import { checkServerIdentity, connect as connectSecurely, type PeerCertificate } from "node:tls";
import { Cluster, Redis, type RedisOptions } from "ioredis";

export interface RedisSettings {
  /** One server, or the Cluster's seeds, or the Sentinels. The first gives the credentials, database and TLS. */
  urls: [URL, ...URL[]];
  mode: "standalone" | "cluster" | "sentinel";
  master: string | undefined;
  prefix: string;
}

const RETRY_MS = 200;
const SEED_MS = 1_000;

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
  const addresses = urls.map((url) => addressOf(url, mode));

  // Hosted services route by server name.
  const servername = isIP(addresses[0]?.host ?? "") ? undefined : first.hostname;
  // A node that is announced by its address has a certificate for the seed's name. One with a name has its own.
  const checkNode = (host: string, certificate: PeerCertificate): Error | undefined => {
    const mismatch = checkServerIdentity(host, certificate);
    return mismatch && servername && isIP(host) ? checkServerIdentity(servername, certificate) : mismatch;
  };

  if (mode === "cluster") {
    return new Cluster(addresses, {
      enableOfflineQueue: false,
      clusterRetryStrategy: () => RETRY_MS,
      slotsRefreshInterval: 2_000,
      redisOptions: {
        ...FAIL_FAST,
        ...access,
        tls: tls && { checkServerIdentity: checkNode },
        enableReadyCheck: false,
      },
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
    // The ready check is an INFO, which some proxies lack. A Redis that is still loading fails the first command anyway.
    return new Redis({ ...single, ...addresses[0], tls: tls && { servername }, enableReadyCheck: false });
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

/** Why a Cluster's first seed takes no connection, if so. ioredis reads the slots over one whose errors it drops. */
export async function errorOfSeed({ urls: [seed], mode }: RedisSettings): Promise<Error | undefined> {
  const isSecure = seed.protocol === "rediss:";
  const socket = isSecure ? connectSecurely(addressOf(seed, mode)) : connect(addressOf(seed, mode));
  socket.on("error", () => {}).setTimeout(SEED_MS, () => socket.destroy(new Error("The seed does not answer.")));
  return once(socket, isSecure ? "secureConnect" : "connect")
    .then(
      () => undefined,
      (error: Error) => error,
    )
    .finally(() => socket.destroy());
}

function addressOf(url: URL, mode: RedisSettings["mode"]): { host: string; port: number } {
  return { host: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port || (mode === "sentinel" ? 26379 : 6379)) };
}
