// A pure table: nothing here is dialled.
import { expect, test } from "vitest";
import { allowListOf, bareHost, mayDial, mayResolve } from "../../core/mcp/egress-rules.ts";
import { readConfig } from "../../service/config.ts";

/** As the dialer sees a URL's host: the URL parser has already undone any odd spelling. */
const addressIn = (host) => bareHost(new URL(`http://${host}/`).hostname);
const verdicts = (host) => ["public", "local"].map((allow) => mayDial({ allow }, "any.example", addressIn(host)));

test.each(["8.8.8.8", "134744072", "172.32.0.1", "[2606:4700::1111]", "[::ffff:8.8.8.8]", "[64:ff9b::808:808]"])(
  "%s is public",
  (host) => {
    expect(verdicts(host)).toEqual([true, true]);
  },
);

test.each([
  ...[
    "127.0.0.1",
    "127.1",
    "2130706433",
    "0x7f.0.0.1",
    "0177.0.0.1",
    "127.0.0.1.",
    "①②⑦.0.0.1",
    "0",
    "0.0.0.0",
    "[::1]",
    "[::]",
  ],
  ...[
    "10.0.0.1",
    "172.16.0.1",
    "192.168.1.1",
    "100.64.0.1",
    "[fc00::1]",
    "[::ffff:127.0.0.1]",
    "[::ffff:a00:1]",
    "[64:ff9b::7f00:1]",
    "[2002:7f00:1::]",
  ],
])("%s is local", (host) => {
  expect(verdicts(host)).toEqual([false, true]);
});

test.each([
  ...[
    "169.254.169.254",
    "0xa9fea9fe",
    "[fe80::1]",
    "[::ffff:169.254.169.254]",
    "[64:ff9b::a9fe:a9fe]",
    "[2002:a9fe:a9fe::]",
    "[fd00:ec2::254]",
  ],
  ...[
    "100.100.100.200",
    "168.63.129.16",
    "224.0.0.1",
    "255.255.255.255",
    "240.0.0.1",
    "192.0.2.1",
    "[ff02::1]",
    "[::7f00:1]",
    "[fec0::1]",
    "[2001::1]",
  ],
])("%s is never allowed by default", (host) => {
  expect(verdicts(host)).toEqual([false, false]);
});

test.each([
  ["crm.example", "CRM.example.", "10.0.0.5", true],
  ["crm.example", "crm.example.evil.example", "8.8.8.8", false],
  ["crm.example", "crm.example", "169.254.169.254", false],
  ["*.corp.example", "a.b.corp.example", "10.0.0.5", true],
  ["*.corp.example", "corp.example", "10.0.0.5", false],
  ["*.corp.example", "evilcorp.example", "10.0.0.5", false],
  ["10.0.0.0/8", "any.example", "10.9.9.9", true],
  ["10.0.0.0/8", "any.example", "::ffff:10.9.9.9", true],
  ["10.0.0.0/8", "any.example", "8.8.8.8", false],
  ["[::1]", "localhost", "::1", true],
  ["0.0.0.0/0", "any.example", "169.254.169.254", false],
  ["169.254.10.0/24", "any.example", "169.254.10.1", true],
])("with the list %s, %s at %s is %s", (entry, host, address, verdict) => {
  expect(mayDial(allowListOf([entry]), host, address)).toBe(verdict);
});

test("a name that no entry could allow is not even looked up", () => {
  expect(["crm.example", "other.example"].map((host) => mayResolve(allowListOf(["crm.example"]), host))).toEqual([
    true,
    false,
  ]);
});

test.each([
  [{}, "local"],
  [{ TOOL_STORE_KEYS: "t:admin:0123456789abcdef" }, "public"],
  [{ HOST: "0.0.0.0", TOOL_STORE_AUTH: "none" }, "public"],
  [{ TOOL_STORE_ALLOW_HOSTS: "crm.example, *.corp.example" }, "listed"],
])("the settings %j allow %s", (env, allow) => {
  expect(readConfig(env).egress.allow).toBe(allow);
});
