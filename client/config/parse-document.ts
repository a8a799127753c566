import type { ParseError } from "jsonc-parser";
import { decodeText } from "../../service/core/decode-text.ts";
import { isObject, type JsonObject, nestsDeeperThan } from "../../service/core/json.ts";
import { JsonMeter } from "../../service/core/json-meter.ts";
import { LIMITS } from "../../service/core/limits.ts";
import { ConfigError } from "./config-error.ts";

/** An `mcp.json`: its bytes, its text, or the object parsed from it. */
export type ConfigSource = string | Uint8Array | object;

/** A string or a comment, which stay as they are, or a space that JSON does not know, as web pages leave them. */
const STRAY_SPACE = /("(?:[^"\\\r\n]|\\.)*"|\/\/.*)|[\u00a0\u2000-\u200b\u202f\u3000\ufeff]/g;

export async function parseDocument(source: ConfigSource): Promise<JsonObject> {
  const text = source instanceof Uint8Array ? decodeText(Buffer.from(source)) : source;
  const document = typeof text === "string" ? await parseText(text) : text;
  if (!isObject(document)) throw new ConfigError("the top level", 'must be an object with "mcpServers"');
  if (nestsDeeperThan(document, LIMITS.depth)) throw tooMuch();
  return document;
}

async function parseText(given: string): Promise<unknown> {
  if (new JsonMeter(LIMITS.uploadBytes, LIMITS.depth).body()(Buffer.from(given))) throw tooMuch();
  try {
    return JSON.parse(given);
  } catch {
    // Only a file with comments or a fault pays for loading the lenient parser.
  }
  const { parse, printParseErrorCode } = await import("jsonc-parser");
  const text = given.replace(STRAY_SPACE, (_, kept?: string) => kept ?? " ");
  if (text.trim() === "") throw new ConfigError("line 1, column 1", "the file is empty");
  const errors: ParseError[] = [];
  const document: unknown = parse(text, errors, { allowTrailingComma: true });
  const [first] = errors;
  if (!first) return document;

  const lines = text.slice(0, first.offset).split(/\r\n|\r|\n/);
  const isCurly = /[\u2018\u2019\u201c\u201d']/.test(text[first.offset] ?? "");
  const cause = isCurly
    ? 'JSON needs straight double quotes (")'
    : printParseErrorCode(first.error)
        .replace(/\B[A-Z]/g, " $&")
        .toLowerCase();
  throw new ConfigError(`line ${lines.length}, column ${(lines.at(-1)?.length ?? 0) + 1}`, cause);
}

function tooMuch(): ConfigError {
  return new ConfigError("the top level", `is too large, or nests deeper than ${LIMITS.depth} levels`);
}
