import { randomUUID } from "node:crypto";

// JavaScript rounds a number of more than 15 digits, such as a 64-bit id. So inside this process such a number is a
// string with a tag before its digits, which passes through the MCP SDK unharmed, and is a number again when written.

const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/;
const IS_NUMBER = new RegExp(`^${NUMBER.source}$`);
/** Random, so that no text of a server's or a client's passes for a number. */
const TAG = `number-${randomUUID()}:`;
const TAGGED = new RegExp(`"${TAG}(${NUMBER.source})"(?!:)`, "g");
/** Text with neither pays only for these searches. V8 skips ahead, ten times as fast, where a pattern begins written out. */
const MANY_DIGITS = new RegExp(`${"[\\d.]".repeat(8)}[\\d.]{8}`);
const LARGE_EXPONENT = /\d[eE][+-]?\d{3}\d*\s*(?:[,\]}]|$)/;
const TOKEN = /\\.|"|-?\d[\d.eE+-]*/g;

/** Until a number has been tagged, no value can hold one. */
let hasTagged = false;

export function mayHoldLongNumber(json: string): boolean {
  return MANY_DIGITS.test(json) || LARGE_EXPONENT.test(json);
}

/** JSON, or a line of it, with each number tagged that parsing would change. */
export function tagLongNumbers(json: string): string {
  if (!mayHoldLongNumber(json)) return json;
  let isInString = false;
  return json.replace(TOKEN, (token) => {
    if (token === '"') isInString = !isInString;
    if (isInString || !mayHoldLongNumber(token) || !IS_NUMBER.test(token) || String(Number(token)) === token)
      return token;
    hasTagged = true;
    return `"${TAG}${token}"`;
  });
}

export function untagLongNumbers(json: string): string {
  return hasTagged ? json.replace(TAGGED, "$1") : json;
}

export function parseExactly(json: string): unknown {
  return JSON.parse(tagLongNumbers(json));
}

export function stringifyExactly(value: unknown): string {
  return untagLongNumbers(JSON.stringify(value));
}

/** The value as `JSON.parse` would have given it, for code outside this package. */
export function rounded<T extends object>(value: T): T {
  const json = hasTagged ? JSON.stringify(value) : "";
  return json.includes(TAG) ? JSON.parse(untagLongNumbers(json)) : value;
}

/** A number's own digits, or any other value as text. */
export function textOf(value: unknown): string {
  return String(value).replace(TAG, "");
}
