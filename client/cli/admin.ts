import type { SessionState } from "../../service/core/schemas/replies.ts";
import { milliseconds, parse, required, scopeOf, storeFromEnv, UsageError } from "./arguments.ts";
import { printable, printJson, table } from "./terminal.ts";

const SESSION = { session: { type: "string" } } as const;
const SCOPE = { scope: { type: "string", multiple: true } } as const;
const JSON_FLAG = { json: { type: "boolean" } } as const;

export async function inspectCommand(args: string[]): Promise<number> {
  const { values, positionals } = parse(args, { ...SESSION, ...JSON_FLAG }, 1);
  const state = await storeFromEnv().getSession(required(values.session ?? positionals[0], "--session"));
  if (values.json) printJson(state);
  else console.log(tablesOf(state).join("\n\n"));
  return 0;
}

export async function invalidateCommand(args: string[]): Promise<number> {
  const { values } = parse(args, {
    ...SESSION,
    ...SCOPE,
    server: { type: "string" },
    url: { type: "string" },
    all: { type: "boolean" },
  });
  const { session, server, scope, url, all } = values;
  if ([session, scope, url, all].filter((target) => target !== undefined).length !== 1) {
    throw new UsageError("Give exactly one of --session, --scope, --url and --all.");
  }
  if (scope && scope.length > 1) throw new UsageError("--scope takes exactly one pair here.");
  if (server !== undefined && session === undefined) throw new UsageError("--server needs --session.");
  await storeFromEnv().invalidate({ session, server, url, scope: scopeOf(scope), all: all || undefined });
  const ofSession = session && `${server ? `server ${server} of ` : ""}session ${session}`;
  // A URL may hold a secret.
  const target = ofSession ?? (scope ? `every scope with ${scope}` : url ? "that URL" : "everything");
  console.log(`Invalidated ${printable(target)}.`);
  return 0;
}

export async function tokenCommand(args: string[]): Promise<number> {
  const { values } = parse(args, { ...SESSION, ...SCOPE, ...JSON_FLAG, "ttl-ms": { type: "string" } });
  const session = required(values.session, "--session");
  const scope = scopeOf(values.scope);
  if (!scope) throw new UsageError("--scope is required. See --help.");
  const minted = await storeFromEnv().createToken({
    session,
    scope,
    ttlMs: milliseconds(values["ttl-ms"], "--ttl-ms", 86_400_000),
  });
  if (values.json) printJson(minted);
  else console.log(minted.token);
  return 0;
}

function tablesOf({ servers, drops, failures }: SessionState): string[] {
  const time = (at: number): string => new Date(at).toISOString().replace(/\.\d+/, "");
  const held = servers.map(({ name, state, reason, listedAt, expiresAt }) => [
    name,
    state,
    reason,
    time(listedAt),
    time(expiresAt),
  ]);
  return [
    held.length > 0
      ? table(["SERVER", "STATE", "WHY LISTED", "LISTED AT", "EXPIRES AT"], held)
      : "The session holds no listing.",
    ...(drops.length > 0
      ? [
          table(
            ["DROPPED", "REASON", "AT"],
            drops.map(({ name, reason, at }) => [name, reason, time(at)]),
          ),
        ]
      : []),
    ...(failures.length > 0
      ? [
          table(
            ["FAILING", "ERROR", "SINCE"],
            failures.map(({ name, code, at }) => [name, code, time(at)]),
          ),
        ]
      : []),
  ];
}
