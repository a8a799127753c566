import { parseEnv } from "node:util";
import { LIMITS } from "../../core/api/limits.ts";
import { decodeText } from "../../core/text/decode-text.ts";
import { readUpTo } from "./read-file.ts";

const BLANK = /[^\S\n]*(#.*)?(\n|$)/y;
/** A value in quotes may span lines. A `#` in a bare one is a comment to some readers and not to others. */
const ASSIGNMENT =
  /[^\S\n]*(?:export[^\S\n]+)?([\w.-]+)[^\S\n]*=(?:[^\S\n]*("[^"]*"|'[^']*'|`[^`]*`)[^\S\n]*|(?![^\S\n]*["'`“”‘’])([^\n#]*))(?:(?<=\s)#.*)?(?:\n|$)/y;

/**
 * The variables of an `envFile`. Node's parser passes over a line that it cannot read, and on Node 20 the next line with
 * it, so it is given one whole assignment at a time. The error follows the file's name, and quotes nothing.
 */
export function readEnvFile(file: string): Record<string, string> {
  const text = decodeText(readUpTo(file, LIMITS.smallFileBytes)).replace(/\r\n?/g, "\n");
  const variables = new Map<string, string>();
  for (let at = 0; at < text.length; ) {
    BLANK.lastIndex = ASSIGNMENT.lastIndex = at;
    const [whole, name, quoted, bare = ""] = ASSIGNMENT.exec(text) ?? [BLANK.exec(text)?.[0]];
    if (whole === undefined) {
      const line = text.slice(0, at).split("\n").length;
      throw new Error(`line ${line} is not NAME=value. Put a value that has a # or a quote in straight quotes`);
    }
    if (name) variables.set(name, (parseEnv(`VALUE=${quoted ?? bare.trim()}\n`) as { VALUE?: string }).VALUE ?? "");
    at += whole.length;
  }
  return Object.fromEntries(variables);
}
