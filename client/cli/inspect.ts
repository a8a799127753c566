import { sum } from "../../core/api/counts.ts";
import { type Because, because, explainSession } from "../../core/api/explain-session.ts";
import { LIMITS } from "../../core/api/limits.ts";
import type { SessionState } from "../../core/api/replies.ts";
import type { ServerHistory } from "../../core/api/server-history.ts";
import type { Stats } from "../../core/api/stats.ts";
import { visible } from "../../core/text/visible.ts";
import { parse, required, storeFromEnv, UsageError, wholeNumber } from "./arguments.ts";
import { describeChange } from "./describe-change.ts";
import { printJson, table } from "./terminal.ts";

const OPTIONS = {
  session: { type: "string" },
  server: { type: "string" },
  hours: { type: "string" },
  json: { type: "boolean" },
} as const;

const DESCRIPTION_LENGTH = 80;

export async function inspectCommand(args: string[]): Promise<number> {
  const { values, positionals } = parse(args, OPTIONS, 1);
  const [session, hours] = [values.session ?? positionals[0], wholeNumber(values.hours, "--hours", LIMITS.statsHours)];
  if (session !== undefined && hours !== undefined) throw new UsageError("Choose --session or --hours, not both.");
  if (values.server !== undefined && (session ?? hours) !== undefined)
    throw new UsageError("--server goes with neither --session nor --hours.");
  const [store, options] = [storeFromEnv(), { traceparent: process.env.TRACEPARENT }];
  const print = <Found>(found: Found, describe: (found: Found) => string[]): number => {
    if (values.json) printJson(found);
    else console.log(describe(found).join("\n\n"));
    return 0;
  };
  if (values.server !== undefined)
    return print(await store.getServer(required(values.server, "--server"), options), describeServer);
  if (session !== undefined)
    return print(await store.getSession(required(session, "--session"), options), describeSession);
  return print(await store.getStats({ ...options, hours }), (stats) => describeStats(stats, hours ?? 1));
}

function describeServer({ name, listedAt, tools, narrowed, evicted, changes }: ServerHistory): string[] {
  const cut = (text = ""): string =>
    text.length > DESCRIPTION_LENGTH ? `${text.slice(0, DESCRIPTION_LENGTH)}…` : text;
  const rows = tools.map((tool) => [tool.name, String(tool.tokens), cut(tool.description)]);
  const size = evicted
    ? "its listing has left the store"
    : `${tools.length} tool${tools.length === 1 ? "" : "s"}, about ${sum(tools.map(({ tokens }) => tokens))} tokens`;
  const described = changes.map((change) =>
    [`Changed at ${time(change.at)}${change.elsewhere ? ", at another address" : ""}`, ...describeChange(change)].join(
      "\n",
    ),
  );
  return [
    visible(`${name}, as listed at ${time(listedAt)}: ${size}.`),
    ...(narrowed ? ["That is what one caller's tool policy lets through. The server may offer more."] : []),
    ...(rows.length > 0 ? [table(["TOOL", "TOKENS", "DESCRIPTION"], rows)] : []),
    ...(described.length > 0 ? described : ["No change is known."]),
  ];
}

function describeStats({ minutes, servers }: Stats, hours: number): string[] {
  const period = hours === 1 ? "the last hour" : `the last ${hours} hours`;
  const [turns, waited] = [sum(minutes.map((each) => each.turns)), sum(minutes.map((each) => each.waited))];
  if (turns === 0) return [`No turn was planned in ${period}.`];
  const rows = servers.map(({ name, statuses, errors, waited: waits, listMs }) => [
    name,
    ...[sum(Object.values(statuses)) - (statuses.skipped ?? 0), waits, sum(Object.values(errors))].map(String),
    ...[listMs?.p50, listMs?.p95].map((ms) => (ms === undefined ? "-" : `${ms} ms`)),
  ]);
  const advice = servers.flatMap(({ name, advice: all }) =>
    all.map(({ code, message, since, until }) => {
      const labels = [code, since && `since about ${time(since)}`, until && `until about ${time(until)}`];
      return visible(`${name} (${labels.filter(Boolean).join(", ")}): ${message}`);
    }),
  );
  const changed = servers.flatMap(({ name, changed: times, others }) =>
    times > 0 && !others
      ? visible(`${name} changed ${times === 1 ? "once" : `${times} times`}. See "inspect --server".`)
      : [],
  );
  return [
    `${waited} of ${turns} turns (${Math.round((100 * waited) / turns)}%) waited for a listing in ${period}.`,
    table(["SERVER", "TURNS", "WAITED", "FAILED", "TO LIST", "P95"], rows),
    ...advice,
    ...changed,
  ];
}

function describeSession(state: SessionState): string[] {
  const { servers, drops, failures, pending = [], noScope, outageAt } = state;
  const section = (head: string[], rows: string[][]): string[] => (rows.length > 0 ? [table(head, rows)] : []);
  const held = servers.map((each) => [each.name, each.state, each.reason, time(each.listedAt), time(each.expiresAt)]);
  const explained = explainSession(state);
  // A server that has left the session is explained by its last drop alone.
  const gone = explained.drops.filter(
    (drop, i, all) => ![...explained.servers, ...all.slice(0, i)].some(({ name }) => name === drop.name),
  );
  return [
    ...(held.length > 0 ? [] : ["The session holds no listing."]),
    ...section(["SERVER", "STATE", "WHY LISTED", "LISTED AT", "EXPIRES AT"], held),
    ...section(
      ["DROPPED", "REASON", "AT"],
      drops.map(({ name, reason, at, times }) => [name, reason, time(at) + (times ? ` (${times} times)` : "")]),
    ),
    ...section(
      ["FAILING", "ERROR", "SINCE", "LAST"],
      failures.map(({ name, code, at, lastAt = at }) => [name, code, time(at), time(lastAt)]),
    ),
    ...section(
      ["UNFINISHED", "LEFT TO", "SINCE"],
      pending.map(({ name, listBy, at }) => [name, listBy, time(at)]),
    ),
    ...(noScope ? [explain("The session", because("no_scope"))] : []),
    ...(outageAt ? [explain(`Its turn at ${time(outageAt)}`, because("store_unavailable"))] : []),
    ...[...explained.servers, ...gone].map((each) => explain(each.name, each.because)),
  ];
}

function explain(subject: string, why: Because | undefined): string {
  return visible(
    why ? `${subject} (${why.cause}): ${why.text}` : `${subject} is warm: turns do not wait for its listing.`,
  );
}

function time(at: number): string {
  return new Date(at).toISOString().replace(/\.\d+/, "");
}
