import ipaddr from "ipaddr.js";

type Address = ipaddr.IPv4 | ipaddr.IPv6;
type Network = [Address, number];

export type EgressRules =
  /** `local` adds loopback and private addresses to the public ones. */
  { allow: "public" | "local" } | { allow: "listed"; names: string[]; suffixes: string[]; networks: Network[] };

const LOCAL_RANGES = ["loopback", "unspecified", "private", "uniqueLocal", "carrierGradeNat"];

/** Link-local, and the cloud metadata services that stand outside it. These hand out the machine's own credentials. */
const GUARDED = ["169.254.0.0/16", "fe80::/10", "100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32"].map((cidr) =>
  ipaddr.parseCIDR(cidr),
);
const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");
const HOST_NAME = /^(?=.*[a-z])[a-z0-9_-]+(\.[a-z0-9_-]+)*$/;

/** Reads names, `*.suffixes`, addresses and CIDRs, and throws on an entry that is none of them. */
export function allowListOf(entries: string[]): EgressRules {
  const rules: EgressRules = { allow: "listed", names: [], suffixes: [], networks: [] };
  for (const [i, entry] of entries.map(bareHost).entries()) {
    if (ipaddr.isValidCIDR(entry)) rules.networks.push(ipaddr.parseCIDR(entry));
    else if (ipaddr.isValid(entry)) rules.networks.push(alone(ipaddr.process(entry)));
    else if (entry.startsWith("*.") && HOST_NAME.test(entry.slice(2))) rules.suffixes.push(entry.slice(1));
    else if (HOST_NAME.test(entry)) rules.names.push(entry);
    else throw new Error(`entry ${i + 1} is not a name, a *.suffix, an address or a CIDR (give no scheme or port)`);
  }
  return rules;
}

/** Whether `host`, once resolved to `dialled`, may be connected to. */
export function mayDial(rules: EgressRules, host: string, dialled: string): boolean {
  if (!ipaddr.isValid(dialled)) return false;
  const address = unwrapped(ipaddr.parse(dialled));
  const guarded = GUARDED.find((network) => isIn(address, network));
  if (rules.allow === "listed") {
    // Only an entry inside a guarded range opens it: `0.0.0.0/0` or a name does not.
    const listed = rules.networks.some((network) => isIn(address, network) && network[1] >= (guarded?.[1] ?? 0));
    return listed || (!guarded && isNamed(rules, host));
  }
  return !guarded && (isPublic(address) || (rules.allow === "local" && LOCAL_RANGES.includes(address.range())));
}

/** Whether a name could be allowed at any address, so that others are not even looked up. */
export function mayResolve(rules: EgressRules, host: string): boolean {
  return rules.allow !== "listed" || rules.networks.length > 0 || isNamed(rules, host);
}

export function isNamed(rules: EgressRules, host: string): boolean {
  const name = bareHost(host);
  return rules.allow === "listed" && (rules.names.includes(name) || rules.suffixes.some((end) => name.endsWith(end)));
}

export function isLoopback(host: string): boolean {
  const name = bareHost(host);
  return name === "localhost" || (ipaddr.isValid(name) && ipaddr.process(name).range() === "loopback");
}

export function bareHost(host: string): string {
  return host.toLowerCase().replace(/^\[|\]$|\.$/g, "");
}

function isPublic(address: Address): boolean {
  return address.range() === "unicast" && (address.kind() === "ipv4" || isIn(address, GLOBAL_IPV6));
}

/** An IPv4 address inside an IPv6 one (mapped, NAT64 or 6to4) is where the packets end up. */
function unwrapped(address: Address): Address {
  const bytes = address.toByteArray();
  if (address.range() === "6to4") return ipaddr.fromByteArray(bytes.slice(2, 6));
  return ["ipv4Mapped", "rfc6052", "rfc6145"].includes(address.range())
    ? ipaddr.fromByteArray(bytes.slice(12))
    : address;
}

function isIn(address: Address, network: Network): boolean {
  return address.kind() === network[0].kind() && address.match(network);
}

function alone(address: Address): Network {
  return [address, address.kind() === "ipv4" ? 32 : 128];
}
