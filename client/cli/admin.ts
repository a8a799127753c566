import { visible } from "../../core/text/visible.ts";
import { parse, required, scopeOf, storeFromEnv, UsageError, wholeNumber } from "./arguments.ts";
import { printJson } from "./terminal.ts";

const SESSION = { session: { type: "string" } } as const;
const SCOPE = { scope: { type: "string", multiple: true } } as const;
const JSON_FLAG = { json: { type: "boolean" } } as const;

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
  await storeFromEnv().invalidate(
    { session, server, url, scope: scopeOf(scope), all: all || undefined },
    { traceparent: process.env.TRACEPARENT },
  );
  const ofSession = session && `${server ? `server ${server} of ` : ""}session ${session}`;
  // A URL may hold a secret.
  const target = ofSession ?? (scope ? `every scope with ${scope}` : url ? "that URL" : "everything");
  console.log(`Invalidated ${visible(target)}.`);
  return 0;
}

export async function tokenCommand(args: string[]): Promise<number> {
  const { values } = parse(args, {
    ...SESSION,
    ...SCOPE,
    ...JSON_FLAG,
    "ttl-ms": { type: "string" },
    share: { type: "string" },
  });
  const session = required(values.session, "--session");
  const scope = scopeOf(values.scope);
  if (!scope) throw new UsageError("--scope is required. See --help.");
  if (values.share !== undefined && values.share !== "scope") throw new UsageError('--share must be "scope".');
  const minted = await storeFromEnv().createToken({
    session,
    scope,
    share: values.share,
    ttlMs: wholeNumber(values["ttl-ms"], "--ttl-ms", 86_400_000),
  });
  if (values.json) printJson(minted);
  else console.log(minted.token);
  return 0;
}
