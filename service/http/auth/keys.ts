import { hash } from "node:crypto";

const SHORTEST = 16;
const FEWEST_DIFFERENT = 5;

export interface Key {
  tenant: string;
  role: "runner" | "admin";
  secret: string;
  digest: Buffer;
}

export function digestOf(secret: string): Buffer {
  return hash("sha256", secret, "buffer");
}

/** Reads `tenant:role:key`, apart by commas or lines, with `#` comments. Its errors give the place, never the text. */
export function parseKeys(text: string): Key[] {
  const lines = text.split(/\r\n|\r|\n/);
  const keys = lines.flatMap((line, i) => {
    const entries = line.replace(/(^|\s)#.*/, "").split(",");
    return entries.flatMap((entry, j) =>
      entry.trim() ? parseKey(entry, lines.length > 1 ? `line ${i + 1}` : `entry ${j + 1}`) : [],
    );
  });
  if (keys.length === 0) throw new Error("holds no key");
  return distinct(keys);
}

/** Throws if one key would stand for two tenants or roles. */
export function distinct(keys: Key[]): Key[] {
  const owners = new Map<string, string>();
  for (const { tenant, role, secret } of keys) {
    const owner = `${tenant}:${role}`;
    const first = owners.get(secret) ?? owner;
    if (first !== owner) throw new Error(`gives one key to both ${first} and ${owner}`);
    owners.set(secret, owner);
  }
  return keys;
}

function parseKey(entry: string, place: string): Key {
  const [tenant = "", role, ...rest] = entry.split(":").map((part) => part.trim());
  const secret = rest.join(":");
  const refuse = (complaint: string): Error => new Error(`${place}: ${complaint}`);
  if (rest.length === 0) throw refuse("must be tenant:role:key");
  if (!/^[\w.-]{1,64}$/.test(tenant)) throw refuse("a tenant is 1 to 64 letters, digits, dots, dashes or underscores");
  if (role !== "runner" && role !== "admin") throw refuse('the role must be "runner" or "admin"');
  if (!/^[\x21-\x7e]*$/.test(secret)) throw refuse("a key is ASCII with no spaces");
  if (secret.length < SHORTEST || new Set(secret).size < FEWEST_DIFFERENT) {
    throw refuse(`the key is too weak: use ${SHORTEST} or more random characters, as from "openssl rand -hex 32"`);
  }
  return { tenant, role, secret, digest: digestOf(secret) };
}
