import { HEADER_NAME, HEADER_VALUE } from "../../../core/api/headers.ts";
import { LIMITS } from "../../../core/api/limits.ts";
import type { Server } from "../../../core/api/requests.ts";
import { secretsOf } from "../../../core/listing/secrets.ts";
import { isObject } from "../../../core/text/json.ts";
import { settleWithin } from "../../../core/time/settle-within.ts";
import type { ConfiguredServer, Remote } from "../../config/read-server.ts";
import { isSignIn } from "../../config/restrictions.ts";
import { literal, type Value } from "../../config/variables.ts";
import type { Surroundings } from "../opening.ts";

type Headers = Record<string, string>;
type CommandValue = [value: Value, command: string];

/** The headers of a server that come from the caller's `headers` function or from a `!command`, and so can be renewed. */
export class Credentials {
  /** Every secret that the server has been sent during the turn. */
  readonly secrets: string[] = [];
  #latest: Headers = {};
  #renewal: Promise<void> | undefined;

  /** The `first` are those that the plan is asked with. */
  constructor(
    readonly first: Headers,
    private readonly server: Pick<Server, "url" | "connectUrl" | "volatileHeaders">,
    private readonly renew: () => Promise<Headers | undefined>,
  ) {
    this.#use(first);
  }

  /** Sends a request, and after a 401 once more with new headers. Requests that are refused together share those. */
  async authorize<Answer extends { status: number; body: { cancel(): Promise<void> } | null }>(
    send: (headers: Headers) => Promise<Answer>,
    mayRenew = true,
  ): Promise<Answer> {
    const used = this.#latest;
    const answer = await send(used);
    if (answer.status !== 401) return answer;
    if (this.#latest === used && mayRenew) {
      this.#renewal ??= this.renew().then((headers) => {
        this.#renewal = undefined;
        if (headers) this.#use(headers);
      });
      await this.#renewal;
    }
    if (this.#latest === used) return answer;
    await answer.body?.cancel();
    return send(this.#latest);
  }

  #use(headers: Headers): void {
    this.#latest = headers;
    this.secrets.push(...secretsOf({ ...this.server, headers }));
  }
}

const obtained = new WeakMap<ConfiguredServer, Promise<Credentials | undefined>>();

/**
 * Runs a server's `!command` values, and asks the caller for its headers, once a turn. If either fails, the server is
 * left to the agent. Returns undefined for a server whose credentials cannot change.
 */
export function credentialsOf(
  server: ConfiguredServer,
  opening: Surroundings,
  signal: AbortSignal | undefined,
): Promise<Credentials | undefined> {
  if (!obtained.has(server)) obtained.set(server, obtain(server, opening, signal));
  return obtained.get(server) as Promise<Credentials | undefined>;
}

/** For an agent that is to get the commands' output, and not run them again. */
export function fixCommands(server: ConfiguredServer): void {
  for (const [value] of commandsOf(server)) Object.assign(value, literal(value.text), { command: undefined });
}

export function headersOf({ headers, bearerToken }: Remote, more: Headers = {}): Headers {
  const all = [
    ...Object.entries(headers).map(([name, { text }]) => [name, text] as const),
    ...(bearerToken ? [["Authorization", `Bearer ${bearerToken.text}`] as const] : []),
    ...Object.entries(more),
  ];
  // The last of a name counts, in whichever case it is written.
  return Object.fromEntries(new Map(all.map((pair) => [pair[0].toLowerCase(), pair])).values());
}

async function obtain(
  server: ConfiguredServer,
  opening: Surroundings,
  signal: AbortSignal | undefined,
): Promise<Credentials | undefined> {
  const { reach, plan, agentOnly } = server;
  const { headers: ask } = opening.options;
  if (!reach || plan.disabled || (agentOnly && !(ask && isSignIn(agentOnly)))) return undefined;
  const commands = commandsOf(server);
  const limit = { ms: opening.deadline.leftMs() / 2, signal };
  const [ran, given] = await Promise.all([
    run(commands, server, opening, limit),
    asked(server, opening, false, limit.ms),
  ]);
  if (!ran) server.agentOnly = "a !command that failed";
  else if (!given) server.agentOnly = "a headers function that threw, took too long or gave a header that is not valid";
  else if (Object.keys(given).length > 0) server.agentOnly = undefined;
  if (!given || server.agentOnly || reach.type === "stdio" || (!ask && commands.length === 0)) return undefined;

  return new Credentials(headersOf(reach, given), { ...plan, url: reach.url.text }, async () => {
    const ms = LIMITS.deadlineMs;
    const [ranAgain, more] = await Promise.all([
      run(commands, server, opening, { ms, signal }),
      asked(server, opening, true, ms),
    ]);
    return ranAgain && more && commands.length + Object.keys(more).length > 0 ? headersOf(reach, more) : undefined;
  });
}

/** Puts each command's output in its value, and gives whether all of them worked. */
async function run(
  commands: CommandValue[],
  { reach }: ConfiguredServer,
  { context: { env, added, cwd } }: Surroundings,
  { ms, signal }: { ms: number; signal?: AbortSignal },
): Promise<boolean> {
  const worked = commands.map(async ([value, command]) => {
    const { outputOf } = await import("./process-tree.ts");
    value.text = (await outputOf(command, { env: { ...env, ...added }, cwd }, ms, signal)).trim();
    return value.text !== "" && (reach?.type === "stdio" || HEADER_VALUE.test(value.text));
  });
  return (await Promise.all(worked)).every(Boolean);
}

/** Returns undefined where the caller's function fails. Its error is not passed on, since it may quote a token. */
async function asked(
  { name, reach }: ConfiguredServer,
  { options }: Surroundings,
  refused: boolean,
  ms: number,
): Promise<Headers | undefined> {
  if (!options.headers || reach?.type === "stdio") return {};
  const ask = async (): Promise<unknown> => (await options.headers?.(name, { refused })) ?? {};
  const given = await settleWithin(ask(), ms).catch(() => undefined);
  return areHeaders(given) ? given : undefined;
}

export function commandsOf({ reach }: ConfiguredServer): CommandValue[] {
  const values =
    reach?.type === "stdio" ? Object.values(reach.env) : [...Object.values(reach?.headers ?? {}), reach?.bearerToken];
  return values.flatMap((value): CommandValue[] => (value?.command === undefined ? [] : [[value, value.command]]));
}

function areHeaders(given: unknown): given is Headers {
  const isValid = ([name, value]: [string, unknown]): boolean =>
    HEADER_NAME.test(name) && typeof value === "string" && HEADER_VALUE.test(value);
  return isObject(given) && Object.entries(given).every(isValid);
}
