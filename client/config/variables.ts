import { homedir } from "node:os";
import { basename, sep } from "node:path";
import { ConfigError } from "./config-error.ts";
import type { Dialect } from "./dialect.ts";

/** The spellings of a variable: `${…}`, `$env:X`, `{env:X}` and `$X`. */
const PLACEHOLDER = /\$\{([^{}]{1,1000})\}|\$env:(\w+)|\{env:(\w+)\}|\$([A-Za-z_]\w*)|\$\$/g;

export interface Context {
  env: NodeJS.ProcessEnv;
  cwd: string;
  /** Of the agent that the file is read for. */
  dialect: Dialect;
}

/** A string of an `mcp.json`. */
export interface Value {
  /** With its placeholders filled in. */
  text: string;
  /** With them all spelt `${NAME}`; absent if that cannot say the same. */
  template?: string;
  /** Present where the value is the output of a shell command, written `!command`. */
  command?: string;
}

export function literal(text: string): Value {
  return { text, template: /\$|\{env:/.test(text) ? undefined : text };
}

/** For a header, a token or a variable: these may also be commands, and hold a bare `$NAME`. */
export function expandSecret(given: string, place: string, context: Context): Value {
  if (given.startsWith("!") && !given.startsWith("!!")) return { text: "", command: given.slice(1) };
  return expand(given.replace(/^!!|^\$!/, "!"), place, context, true);
}

export function expand(given: string, place: string, context: Context, withBare = false): Value {
  const parts: Value[] = [];
  let end = 0;
  for (const match of given.matchAll(PLACEHOLDER)) {
    const [whole, braced, afterDollar, afterBrace, bare] = match;
    const name = afterDollar ?? afterBrace;
    let part = literal(whole);
    if (braced !== undefined) part = expandBraced(braced.trim(), place, context) ?? part;
    else if (name !== undefined) part = variable(name, place, context);
    else if (withBare && bare === undefined) part = literal(context.dialect.shellVariables ? "$" : "$$");
    else if (withBare && bare && isVariable(bare, given.slice(0, match.index), context))
      part = variable(bare, place, context);
    parts.push(literal(given.slice(end, match.index)), part);
    end = match.index + whole.length;
  }
  parts.push(literal(given.slice(end)));
  return joined(parts);
}

/** In a password, `$` before letters is likelier to be just that, and an error must not quote the rest. */
function isVariable(name: string, before: string, context: Context): boolean {
  if (/\S$/.test(before)) return context.dialect.shellVariables && isSet(name, context);
  return isSet(name, context) || /^[A-Z][A-Z0-9_]{2,}$/.test(name);
}

export function joined(parts: Value[]): Value {
  const text = parts.map((part) => part.text).join("");
  return parts.every((part) => part.template !== undefined)
    ? { text, template: parts.map((part) => part.template).join("") }
    : { text };
}

export function variable(name: string, place: string, context: Context): Value {
  if (!isSet(name, context)) throw new ConfigError(place, `the variable ${name} is not set`);
  const text = context.env[name] ?? "";
  // Some agents take an empty variable for an unset one.
  return { text, template: text === "" ? "" : `\${${name}}` };
}

function expandBraced(inside: string, place: string, context: Context): Value | undefined {
  const editors = new Map([
    ["workspaceFolder", context.cwd],
    ["workspaceFolderBasename", basename(context.cwd)],
    ["userHome", homedir()],
    ["pathSeparator", sep],
    ["/", sep],
  ]);
  const known = editors.get(inside);
  if (known !== undefined) return literal(known);
  if (/^(input|command|config):[\w.-]+$/.test(inside)) {
    throw new ConfigError(place, `\${${inside}} is filled in by VS Code alone. Use \${env:NAME}`);
  }
  const [, name, fallback] = /^(?:env:)?(\w+)(?::-(.*))?$/s.exec(inside) ?? [];
  if (name === undefined) return undefined;
  return fallback !== undefined && !(isSet(name, context) && context.env[name])
    ? { text: fallback }
    : variable(name, place, context);
}

function isSet(name: string, { env }: Context): boolean {
  return typeof env[name] === "string";
}
