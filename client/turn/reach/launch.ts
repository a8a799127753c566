import { resolve } from "node:path";
import { LIMITS } from "../../../core/api/limits.ts";
import { isPlain, kindOf, REDACTED, type Secret, secretsIn } from "../../../core/listing/secrets.ts";
import { sha256, shortHash } from "../../../core/text/hash.ts";
import { canonicalJson } from "../../../core/text/json.ts";
import type { ConfiguredServer, Local } from "../../config/read-server.ts";
import type { Context } from "../../config/variables.ts";
import { programOf } from "./program.ts";

type Variable = [name: string, value: string];

/** What the MCP SDK passes on to a command. Loading the SDK for this would take as long as many a command's start. */
const BASIC_VARIABLES =
  process.platform === "win32"
    ? /^((LOCAL)?APPDATA|HOME(DRIVE|PATH)|PATH|PROCESSOR_ARCHITECTURE|SYSTEM(DRIVE|ROOT)|TEMP|USER(NAME|PROFILE)|PROGRAMFILES)$/i
    : /^(HOME|LOGNAME|PATH|SHELL|TERM|USER)$/;
/** These variables are for us, and say nothing to a server about its tools. */
const OUR_VARIABLES = /^(TOOL_STORE_|TRACEPARENT$)/;

/** These variables differ from one terminal to the next. They are checked like any inherited one, so a miss costs one cold turn. */
const OF_THE_TERMINAL =
  /^(_|SHLVL|OLDPWD|WINDOWID|(ITERM|TERM|XDG)_SESSION_ID|TMUX(_PANE)?|(SSH|GPG)_TTY|SSH_(CLIENT|CONNECTION))$/;

/** How a stdio server is started. Its identity and its process both come from this, so they cannot drift apart. */
export interface Launch {
  /** `stdio:` and a hash of the command, its program, its folder and its own variables, less their credentials. */
  url: string;
  /** The hash of the folder, or empty where the folder is no part of `url`. */
  cwdHash: string;
  /** Hashes of all that `url` leaves out. The listing is checked when one of them differs. */
  unkeyed: Record<string, string>;
  command: string;
  args: string[];
  cwd: string;
  env: Record<string, string>;
  /** What its entry says, which holds whoever starts it. */
  own: { cwd: string | undefined; env: Record<string, string>; decidesEnv: boolean };
  /** A warm turn has no need of them. */
  secrets(): Secret[];
}

export function launchOf(server: ConfiguredServer, local: Local, context: Context): Launch {
  const { command } = local;
  const args = local.args.map(({ text }) => text);
  const cwd = resolve(context.cwd, local.cwd?.text ?? ".");
  const declared = Object.entries(local.env).map(([name, { text }]): Variable => [name, text]);
  const inherited = passedOn(context.env, server, context).filter(
    ([name]) => !Object.hasOwn(local.env, name) && !OUR_VARIABLES.test(name),
  );
  const env = Object.fromEntries([...passedOn({ ...context.env, ...context.added }, server, context), ...declared]);

  const { volatileEnv } = server;
  const { keysEverything } = context;
  const inVariable = ([name, value]: Variable): Secret[] =>
    secretsIn(volatileEnv?.includes(name) ? "secret" : name, value);
  const inArgument = (arg: string, i: number): Secret[] =>
    secretsIn(/^--?[\w-]+$/.test(args[i - 1] ?? "") && !arg.startsWith("-") ? (args[i - 1] as string) : "", arg);

  const credentials: Variable[] = [];
  const leftOut = (place: string, text: string, parts: string[]): string => {
    if (keysEverything && !volatileEnv) return text;
    if (parts.length > 0) credentials.push([place, text]);
    return parts.reduce((rest, part) => rest.replaceAll(part, REDACTED), text);
  };
  const sure = (secrets: Secret[]): string[] =>
    secrets.flatMap(({ text, kind }) => (kind === "credential" ? text : []));
  const volatileIn = ([name, value]: Variable): string[] =>
    volatileEnv ? [value].filter(() => value !== "" && volatileEnv.includes(name)) : sure(inVariable([name, value]));
  const { code, data } = programOf(command, args, cwd, env.PATH);
  const keyed = {
    command,
    code,
    args: args.map((arg, i) => leftOut(`args[${i}]`, arg, sure(inArgument(arg, i)))),
    cwd: server.volatileCwd ? undefined : cwd,
    inherited: keysEverything ? inherited.filter(([name]) => !OF_THE_TERMINAL.test(name)).sort() : undefined,
    env: Object.fromEntries(declared.map((each) => [each[0], leftOut(...each, volatileIn(each))])),
  };

  let secrets: Secret[] | undefined;
  return {
    url: `stdio:${sha256(canonicalJson(keyed))}`,
    cwdHash: server.volatileCwd ? "" : shortHash(cwd),
    unkeyed: unkeyedOf(credentials, inherited, data),
    command,
    args,
    cwd,
    env,
    own: { cwd: local.cwd && cwd, env: Object.fromEntries(declared), decidesEnv: server.inheritEnv !== undefined },
    secrets: () => (secrets ??= [...[...declared, ...inherited].flatMap(inVariable), ...args.flatMap(inArgument)]),
  };
}

function passedOn(env: NodeJS.ProcessEnv, { inheritEnv }: ConfiguredServer, { dialect }: Context): Variable[] {
  const inherits = dialect.inheritsEnv === "always" || (inheritEnv ?? dialect.inheritsEnv === "unless_declined");
  return Object.entries(env).filter(
    (each): each is Variable =>
      each[1] !== undefined &&
      (inherits || ((dialect.basicVariables ?? BASIC_VARIABLES).test(each[0]) && !each[1].startsWith("()"))),
  );
}

/**
 * The service stops checking a name whose value is new on every turn. That is right for a token, a process id or a
 * temporary folder, and wrong for a word that someone has chosen. So words and files go into a name, and not a value.
 */
function unkeyedOf(credentials: Variable[], inherited: Variable[], files: string[]): Record<string, string> {
  const isChosen = ([name, value]: Variable): boolean =>
    isPlain(value) && !/^[/\\]|^[\d\W]+$/.test(value) && kindOf(name, value) !== "credential";
  const others = [...credentials, ...inherited.filter((each) => !isChosen(each))];
  const chosen = [...inherited.filter(isChosen), ...others.splice(LIMITS.unkeyed - 1)].sort();
  return Object.fromEntries([
    [shortHash(chosen, files), ""],
    ...others.map(([name, value]) => [shortHash(name).slice(0, 8), shortHash(value).slice(0, 8)]),
  ]);
}
