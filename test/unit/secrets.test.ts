import { expect, test } from "vitest";
import { echoesAny, kindOf, secretsIn, secretsOf } from "../../core/listing/secrets.ts";
import { afterCheck, afterReuse, hasSameNames, needsCheck, unkeyedOf } from "../../service/rules/unkeyed.ts";

const UUID = "0b7e6f0c-59a1-4f6e-9f0e-3c1d2b7a8e44";

test.each([
  ["GITHUB_PAT", "ghp_16C7e42F292c6912E7710c838347Ae178B4a", "credential"],
  ["DB_PASSWORD", "correct-horse", "credential"],
  ["--api-key", "plain_words", "credential"],
  ["STRIPE_KEY", "sk_live_4eC39HqLyjWDarjtT1zdp7dc", "credential"],
  ["X-Anything", "Bearer 4eC39HqLyjWDarjt", "credential"],
  ["SESSION", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln", "credential"],
  ["WORKSPACE", UUID, "unsure"],
  ["BASE_TOKEN", "ETH", "unsure"],
  ["GOOGLE_APPLICATION_CREDENTIALS", "/keys/a.json", "unsure"],
  ["JIRA_PROJECT_KEY", "OPS", "setting"],
  ["PARTITION_KEY", "customer_id", "setting"],
  ["SORT_KEY", "created_at", "setting"],
  ["AUTH_MODE", "service_account", "setting"],
  ["POSTGRES_PASSWORD", "postgres", "setting"],
  ["X-Workspace", "acme-eu", "setting"],
])("%s=%s is a %s", (name, value, kind) => {
  expect(kindOf(name, value)).toBe(kind);
});

test.each([
  ["DATABASE_URL", "postgres://app:s3cr3t-Pw9@db/shop", "s3cr3t-Pw9"],
  ["HEADERS", '{"Authorization": "Bearer ntn_4eC39HqLyjWD"}', "ntn_4eC39HqLyjWD"],
  ["", "--token=correct-horse", "correct-horse"],
  ["", "exec server --api-key correct-horse --verbose", "correct-horse"],
])("a credential is found within %s=%s", (name, value, text) => {
  expect(secretsIn(name, value)).toContainEqual({ text, kind: "credential" });
});

const BEARER = { url: "https://h/", headers: { Authorization: "Bearer tok/en+123", Cookie: "a=1; sid=c00kie-v4lue" } };
test.each([
  [BEARER, "tok/en+123", true],
  [BEARER, "tok%2Fen%2B123", true],
  [BEARER, btoa("tok/en+123"), true],
  [BEARER, "c00kie-v4lue", true],
  [{ url: "https://h/", headers: { Cookie: "sid=plain-words" } }, "plain-words", true],
  [{ url: "https://h/", headers: { "x-api-key": "short" } }, "short", false],
  [{ url: "https://h/sequential-thinking/mcp?tools=create_issue" }, "sequential-thinking create_issue", false],
  [{ url: "https://h/mcp?tools=GoogleCalendar_list,search" }, "GoogleCalendar_list,search", false],
  [{ url: "https://h/modelcontextprotocol/servers" }, "io.modelcontextprotocol/ui", false],
  [{ url: "https://h/", headers: { "X-Keyspace": "production", "X-Author": "production" } }, "production", false],
  [{ url: "https://h/SuperSecretToken/mcp" }, "SuperSecretToken", true],
  [{ url: "https://h/aZ3kQ9xLm2Pw/mcp" }, "aZ3kQ9xLm2Pw", true],
  [{ url: "https://h/?apiKey=lowercase" }, "lowercase", true],
  [{ url: "https://h/", headers: { Authorization: `Basic ${btoa("sk_live_key:")}` } }, "sk_live_key", true],
])("asked with %j, a listing with %s echoes a credential: %s", (server, text, echoes) => {
  expect(echoesAny(JSON.stringify({ instructions: text }), secretsOf(server))).toBe(echoes);
});

/** Which turns check, given each turn's token, and that every check finds the same listing. */
function checksOf(tokens) {
  const [first, ...later] = [...tokens].map((token) => unkeyedOf({ headers: { Authorization: token } }));
  let listed = { unkeyed: first };
  const checks = later.map((now) => {
    const isChecked = needsCheck(listed, now);
    listed = isChecked ? afterCheck(afterCheck(listed, now), now) : afterReuse(listed, now);
    return isChecked ? "x" : ".";
  });
  return checks.join("");
}

test.each([
  ["aaaa", "..."],
  ["abcde", "x..."],
  ["abbcc", "x.x."],
])("the tokens %s are checked as %s", (tokens, expected) => {
  expect(checksOf(tokens)).toBe(expected);
});

test("a credential that appears or goes is a change, and a listing of version 0.1.0 has none to compare", () => {
  const [none, one, other] = [{}, { Authorization: "a" }, { authorization: "b" }].map((headers) =>
    unkeyedOf({ headers }),
  );
  expect([one, other, none].map((now) => hasSameNames({ unkeyed: one }, now))).toEqual([true, true, false]);
  expect([hasSameNames({ unkeyed: none }, one), hasSameNames({}, one)]).toEqual([false, true]);
});
