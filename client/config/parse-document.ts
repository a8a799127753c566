import type { JSONScanner, JSONVisitor } from "jsonc-parser";
import { LIMITS } from "../../core/api/limits.ts";
import { decodeText } from "../../core/text/decode-text.ts";
import { isObject, type JsonObject, nestsDeeperThan } from "../../core/text/json.ts";
import { JsonMeter } from "../../core/text/json-meter.ts";
import { ConfigError } from "./config-error.ts";

/** An `mcp.json`: its bytes, its text, or the object parsed from it. */
export type ConfigSource = string | Uint8Array | object;

/** Spaces that JSON does not know, as web pages leave them. */
const STRAY_SPACE = /[\u00a0\u2000-\u200b\u202f\u3000\ufeff]/g;

/** A line that gives away another format, in a file that does not begin as JSON does. */
const OTHER_FORMATS = {
  Markdown: /^```/m,
  // A table's header, such as Codex's `[mcp_servers.crm]`, or an assignment.
  TOML: /^[ \t]*(\[[A-Za-z_][\w."' -]*\][ \t]*(#|$)|[\w.-]+[ \t]*=)/m,
  YAML: /^(---|[ \t]*(- )?[\w.-]+:([ \t]|$))/m,
};

interface Parsed<Document> {
  document: Document;
  /** The keys that are given twice, each with the keys that lead to it. */
  repeats: { path: string[]; error: ConfigError }[];
}

/** `shape` is what the document must be, for the message if it is not. */
export async function parseDocument(
  source: ConfigSource,
  shape = 'an object with "mcpServers"',
): Promise<Parsed<JsonObject>> {
  const text = source instanceof Uint8Array ? decoded(source) : source;
  const { document, repeats } = typeof text === "string" ? await parseText(text) : { document: text, repeats: [] };
  if (!isObject(document)) throw new ConfigError("the top level", `must be ${shape}`);
  if (nestsDeeperThan(document, LIMITS.depth)) throw tooMuch();
  return { document, repeats };
}

function decoded(bytes: Uint8Array): string {
  try {
    return decodeText(bytes);
  } catch (error) {
    throw new ConfigError("the file", (error as Error).message);
  }
}

async function parseText(given: string): Promise<Parsed<unknown>> {
  if (new JsonMeter(LIMITS.documentBytes, LIMITS.depth).body()(Buffer.from(given))) throw tooMuch();
  try {
    const document: unknown = JSON.parse(given);
    // A key that is there twice is lost in parsing, and with it a server or its policy.
    if (countKeys(given) === countKeys(JSON.stringify(document))) return { document, repeats: [] };
  } catch {
    // Only a file with comments or a fault pays for loading the lenient parser.
  }
  const { createScanner, parse, printParseErrorCode, visit } = await import("jsonc-parser");
  const text = given.search(STRAY_SPACE) < 0 ? given : withPlainSpaces(given, createScanner(given));
  if (text.trim() === "") throw new ConfigError("line 1, column 1", "the file is empty");

  if (/^[^\n{]*\.jsonc?$/.test(text)) throw new ConfigError("the top level", "is a file's name. Give its contents");
  const [format] = (!/^\s*[{/]/.test(text) && Object.entries(OTHER_FORMATS).find(([, line]) => line.test(text))) || [];
  if (format) throw new ConfigError("the top level", `is ${format}, which is not read. Give it as JSON`);

  const repeats: Parsed<unknown>["repeats"] = [];
  const open: Set<string>[] = [];
  const enter = (): void => {
    if (open.push(new Set()) > LIMITS.depth) throw tooMuch();
  };
  const at = (line: number, column: number): string => `line ${line + 1}, column ${column + 1}`;
  const visitor: JSONVisitor = {
    ...{ onObjectBegin: enter, onArrayBegin: enter, onObjectEnd: () => open.pop(), onArrayEnd: () => open.pop() },
    onObjectProperty(key, _offset, _length, line, column, pathOf) {
      // "//" is how people write comments where JSON has none.
      if (open.at(-1)?.has(key) && key !== "//") {
        const path = [...pathOf(), key].map((step) => String(step).trim());
        repeats.push({ path, error: new ConfigError(at(line, column), `"${key}" is given twice`) });
      }
      open.at(-1)?.add(key);
    },
    onError(code, offset, _length, line, column) {
      const isOddQuote = /[\u2018\u2019\u201c\u201d']/.test(text[offset] ?? "");
      const cause = printParseErrorCode(code)
        .replace(/\B[A-Z]/g, " $&")
        .toLowerCase();
      throw new ConfigError(at(line, column), isOddQuote ? 'JSON needs straight double quotes (")' : cause);
    },
  };
  visit(text, visitor, { allowTrailingComma: true });
  return { document: parse(text, [], { allowTrailingComma: true }), repeats };
}

/** A string keeps its own. */
function withPlainSpaces(text: string, scanner: JSONScanner): string {
  let plain = "";
  while (scanner.getPosition() < text.length) {
    scanner.scan();
    const token = text.slice(scanner.getTokenOffset(), scanner.getPosition());
    plain += token.startsWith('"') ? token : token.replace(STRAY_SPACE, " ");
  }
  return plain;
}

/** In valid JSON. With its escapes gone, every other piece between quotes is outside a string. */
function countKeys(json: string): number {
  const pieces = json.replace(/\\./g, "").split('"');
  return pieces.filter((piece, i) => i % 2 === 0 && piece.includes(":")).length;
}

function tooMuch(): ConfigError {
  const { documentBytes, jsonValues, depth } = LIMITS;
  const limits = `${documentBytes / 2 ** 20} MiB or ${jsonValues} values, or nests deeper than ${depth} levels`;
  return new ConfigError("the top level", `is larger than ${limits}`);
}
