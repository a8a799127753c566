import { once } from "node:events";
import { connect, isIP } from "node:net";
import {
  type ConnectionOptions,
  checkServerIdentity,
  connect as connectSecurely,
  type PeerCertificate,
} from "node:tls";
import { Cluster, Command, Redis, type RedisOptions, SentinelConnector } from "ioredis";

export interface RedisSettings {
  /** One server, or the Cluster's seeds, or the Sentinels. The first gives the credentials, database and TLS. */
  urls: [URL, ...URL[]];
  mode: "standalone" | "cluster" | "sentinel";
  master: string | undefined;
  prefix: string;
}

const RETRY_MS = 200;
const SEED_MS = 1_000;
const BESIDE_MS = 1_500;

type Address = { host: string; port: number };

/** ioredis by default queues and resends for ever. Here a command fails at once, or on a Cluster after a few tries. */
const FAIL_FAST = {
  maxRetriesPerRequest: 0,
  autoResendUnfulfilledCommands: false,
  connectTimeout: 2_000,
  // Only to replace a dead socket. A command gives up sooner, by the watchdog.
  socketTimeout: 3_000,
  protocol: 2,
} as const satisfies RedisOptions;

/** ioredis 6 has one `sentinelTLS` for all Sentinels. Its types call this method private. */
const NamingConnector = class extends (SentinelConnector as unknown as new (
  options: unknown,
) => { connectToSentinel(endpoint: Address, options?: RedisOptions): Redis }) {
  override connectToSentinel(endpoint: Address, options?: RedisOptions): Redis {
    return super.connectToSentinel(endpoint, { ...options, tls: { servername: serverNameOf(endpoint.host) } });
  }
} as unknown as RedisOptions["Connector"];

export function createClient({ urls, mode, master }: RedisSettings): Redis | Cluster {
  const [first] = urls;
  const tls = first.protocol === "rediss:" ? {} : undefined;
  const access = {
    username: decodeURIComponent(first.username) || undefined,
    password: decodeURIComponent(first.password) || undefined,
    tls,
  };
  const addresses = urls.map((url) => addressOf(url, mode));

  const servername = serverNameOf(addresses[0]?.host ?? "");
  // A node that is announced by its address has a certificate for the seed's name. One with a name has its own.
  const checkNode = (host: string, certificate: PeerCertificate): Error | undefined => {
    const mismatch = checkServerIdentity(host, certificate);
    return mismatch && servername && isIP(host) ? checkServerIdentity(servername, certificate) : mismatch;
  };

  if (mode === "cluster") {
    const node = ({ host, port }: Address): Address & { tls?: ConnectionOptions } => ({
      ...{ host, port },
      tls: tls && { checkServerIdentity: checkNode, servername: serverNameOf(host) },
    });
    return new Cluster(addresses.map(node), {
      // This and the seeds are the only ways to give a node options of its own.
      natMap: (key) => node(addressIn(key)),
      enableOfflineQueue: false,
      clusterRetryStrategy: () => RETRY_MS,
      slotsRefreshInterval: 2_000,
      redisOptions: { ...FAIL_FAST, ...access, enableReadyCheck: false },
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
    ...(tls && {
      Connector: NamingConnector,
      natMap: (key) => ({ ...addressIn(key), servername: serverNameOf(addressIn(key).host) }),
    }),
    enableTLSForSentinelMode: tls !== undefined,
    sentinelRetryStrategy: () => RETRY_MS,
    sentinelCommandTimeout: 1_000,
    failoverDetector: true,
  });
}

/** Another connection to where `node` would connect now. It is not made again once it is lost. */
export function openBeside(node: Redis): Redis {
  const once = { retryStrategy: null, sentinelRetryStrategy: () => null, reconnectOnError: null };
  const quick = {
    commandTimeout: BESIDE_MS,
    socketTimeout: BESIDE_MS,
    connectTimeout: BESIDE_MS,
    disconnectTimeout: 0,
  };
  const options = { ...once, ...quick, enableOfflineQueue: true, lazyConnect: false, failoverDetector: false };
  return node.duplicate(options).on("error", () => {});
}

/** The connection that serves a key, if there is one. */
export function primaryOf(client: Redis | Cluster, key: string): Redis | undefined {
  if (!("slots" in client)) return client;
  const [primary] = client.slots[new Command("get", [key]).getSlot()] ?? [];
  return client.nodes("master").find(({ options }) => `${options.host}:${options.port}` === primary);
}

/** Why a Cluster's first seed takes no connection, if so. ioredis reads the slots over one whose errors it drops. */
export async function errorOfSeed({ urls: [seed], mode }: RedisSettings): Promise<Error | undefined> {
  const isSecure = seed.protocol === "rediss:";
  const address = addressOf(seed, mode);
  const socket = isSecure ? connectSecurely({ ...address, servername: serverNameOf(address.host) }) : connect(address);
  socket.on("error", () => {}).setTimeout(SEED_MS, () => socket.destroy(new Error("The seed does not answer.")));
  return once(socket, isSecure ? "secureConnect" : "connect")
    .then(
      () => undefined,
      (error: Error) => error,
    )
    .finally(() => socket.destroy());
}

/** Hosted services and proxies route by server name, which cannot be an address. */
function serverNameOf(host: string): string | undefined {
  return isIP(host) ? undefined : host;
}

function addressIn(hostAndPort: string): Address {
  const colon = hostAndPort.lastIndexOf(":");
  return { host: hostAndPort.slice(0, colon), port: Number(hostAndPort.slice(colon + 1)) };
}

function addressOf(url: URL, mode: RedisSettings["mode"]): Address {
  return { host: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port || (mode === "sentinel" ? 26379 : 6379)) };
}
