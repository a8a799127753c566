import { homedir } from "node:os";
import { basename, sep } from "node:path";
import { ConfigError } from "./config-error.ts";
import type { Dialect } from "./dialect.ts";

/** The spellings of a variable: `${…}`, `$env:X`, `{env:X}` and `$X`; and the two escapes. */
const PLACEHOLDER = /\$\{([^{}]{1,1000})\}|\$env:(\w+)|\{env:(\w+)\}|\$([A-Za-z_]\w*)|\$[$!]|\{file:[^{}]*\}/g;

/** Where a string stands decides what is filled in. A `secret` is a header, a token or a variable of `env`. */
type Kind = "url" | "path" | "argument" | "secret";

export interface Context {
  env: NodeJS.ProcessEnv;
  /** What the turn and the agent add to the environment of the commands that they start. */
  added?: NodeJS.ProcessEnv;
  cwd: string;
  /** A personal turn has no scope to tell accounts apart, so all that a server is given is part of its key. */
  keysEverything?: boolean;
  /** The dialect of the agent that the file is read for. */
  dialect: Dialect;
}

/** A string of an `mcp.json`. */
export interface Value {
  /** With its placeholders filled in. */
  text: string;
  /** With them all spelt `${NAME}`, and `$$` for a plain `$`. */
  template: string;
  /** Present where the value is the output of a shell command, written `!command`. */
  command?: string;
  /** An unset variable in it stands for nothing. */
  hasGap?: boolean;
}

export function literal(text: string): Value {
  return { text, template: text.replaceAll("$", () => "$$") };
}

/** A secret may also be a command's output. */
export function expandSecret(given: string, place: string, context: Context): Value {
  if (context.dialect.dollar === "none") return literal(given);
  const isEscaped = given.startsWith("!!") && context.dialect.dollar !== "shell";
  if (given.startsWith("!") && !isEscaped) return { ...literal(""), command: given.slice(1) };
  return expand(isEscaped ? given.slice(1) : given, "secret", place, context);
}

export function expand(given: string, kind: Kind, place: string, context: Context): Value {
  if (context.dialect.dollar === "none") return literal(given);
  const { dollar, args, unset } = context.dialect;
  const hasVariables = kind !== "argument" || args.variables;
  const hasDollars = kind === "secret" && dollar !== "braces";
  const fill = (name: string): Value =>
    variable(name, place, context, kind === "url" && unset === "empty" ? "error" : unset);

  const partFor = ({
    0: whole,
    1: braced,
    2: afterDollar,
    3: afterBrace,
    4: bare,
    index,
  }: RegExpExecArray): Value | undefined => {
    if (braced !== undefined) return expandBraced(braced.trim(), kind, place, context, fill);
    if (whole.startsWith("{file:") && kind === "secret")
      throw new ConfigError(place, "{file:…} is filled in by OpenCode alone. Use {env:NAME}");
    const name = afterDollar ?? afterBrace;
    if (name !== undefined) return hasVariables ? fill(name) : undefined;
    if (!hasDollars || whole.startsWith("{")) return undefined;
    if (bare === undefined)
      return dollar === "shell" || whole === "$$" || index === 0 ? literal(whole.slice(1)) : undefined;
    if (dollar === "guess") return looksLikeVariable(bare, given.slice(0, index), context) ? fill(bare) : undefined;
    // What follows the `$` may be the rest of a password, which an error must not quote.
    if (context.env[bare] || looksLikeVariable(bare, given.slice(0, index), context)) return fill(bare);
    throw new ConfigError(place, "has a $ before a word that is no variable. Write $$ for a plain $");
  };
  const parts: Value[] = [];
  let end = 0;
  for (const match of given.matchAll(PLACEHOLDER)) {
    parts.push(literal(given.slice(end, match.index)), partFor(match) ?? literal(match[0]));
    end = match.index + match[0].length;
  }
  return joined([...parts, literal(given.slice(end))]);
}

/** In a password, `$` before letters is likelier to be just that. */
function looksLikeVariable(name: string, before: string, context: Context): boolean {
  return isSet(name, context) || (!/\S$/.test(before) && /^[A-Z][A-Z0-9_]{2,}$/.test(name));
}

export function joined(parts: Value[]): Value {
  const text = parts.map((part) => part.text).join("");
  const hasGap = parts.some((part) => part.hasGap) || undefined;
  return { text, hasGap, template: parts.map((part) => part.template).join("") };
}

export function variable(name: string, place: string, context: Context, unset = context.dialect.unset): Value {
  const text = isSet(name, context) ? context.env[name] : undefined;
  if (text) return { text, template: `\${${name}}` };
  if (text === undefined ? unset !== "empty" : unset === "unusable") {
    throw new ConfigError(place, `the variable ${name} is ${text === undefined ? "not set" : "empty"}`);
  }
  return { text: "", template: "", hasGap: text === undefined };
}

function expandBraced(
  inside: string,
  kind: Kind,
  place: string,
  context: Context,
  fill: (name: string) => Value,
): Value | undefined {
  const editors = new Map([
    ["workspaceFolder", context.cwd],
    ["workspaceFolderBasename", basename(context.cwd)],
    ["userHome", homeOf(context)],
    ["pathSeparator", sep],
    ["/", sep],
  ]);
  const known = editors.get(inside);
  if (known !== undefined) return literal(known);
  if (/^(input|command|config):[\w.-]+$/.test(inside)) {
    throw new ConfigError(place, `\${${inside}} is filled in by VS Code alone. Use \${env:NAME}`);
  }
  const [, editor, name, fallback] = /^(env:)?(\w+)(?::-(.*))?$/s.exec(inside) ?? [];
  if (name === undefined) return undefined;
  // An argument may be a script, or be meant for a program that fills it in itself.
  const { dollar, args } = context.dialect;
  const isAgents = args.variables && (fallback === undefined || dollar === "guess");
  if (kind === "argument" && !editor && !isAgents) return undefined;
  return fallback !== undefined && !(isSet(name, context) && context.env[name]) ? literal(fallback) : fill(name);
}

export function homeOf({ env }: Context): string {
  return env.HOME || homedir();
}

function isSet(name: string, { env }: Context): boolean {
  return typeof env[name] === "string";
}
