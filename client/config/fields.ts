import { isObject, type JsonObject } from "../../core/text/json.ts";
import { ConfigError } from "./config-error.ts";

/** Typed reads from one object of an `mcp.json`. Written out, since loading zod would cost a warm turn more than all else. */
export class Fields {
  readonly raw: JsonObject;

  constructor(
    given: unknown,
    readonly place: string,
  ) {
    if (!isObject(given)) throw new ConfigError(place, "must be an object");
    const members = Object.entries(given).filter(
      ([key, value]) => key !== "//" && value !== null && value !== undefined,
    );
    this.raw = Object.fromEntries(members.map(([key, value]) => [key.trim(), value]));
    if (Object.keys(this.raw).length < members.length)
      throw new ConfigError(place || "the top level", "has two keys that differ only in spaces");
  }

  get keys(): string[] {
    return Object.keys(this.raw);
  }

  /** The first of several spellings that is there. */
  which(...keys: [string, ...string[]]): string {
    return keys.find((key) => this.has(key)) ?? keys[0];
  }

  has(key: string): boolean {
    return Object.hasOwn(this.raw, key);
  }

  /** The top level's own place is empty. */
  placeOf(key: string): string {
    return this.place === "" ? key : `${this.place}.${key}`;
  }

  error(key: string, complaint: string): ConfigError {
    return new ConfigError(this.placeOf(key), complaint);
  }

  object(key: string): Fields {
    return new Fields(this.raw[key] ?? {}, this.placeOf(key));
  }

  /** Trimmed; an empty one counts as absent. */
  text(key: string): string | undefined {
    return (
      this.#read(key, "must be a string", (value) => (typeof value === "string" ? value.trim() : undefined)) ||
      undefined
    );
  }

  flag(key: string): boolean | undefined {
    return this.#read(key, "must be true or false", (value) => (typeof value === "boolean" ? value : undefined));
  }

  whole(key: string, most: number): number | undefined {
    const isValid = (value: unknown): value is number =>
      Number.isInteger(value) && Number(value) >= 0 && Number(value) <= most;
    return this.#read(key, `must be a whole number from 0 to ${most}`, (value) => (isValid(value) ? value : undefined));
  }

  choice<const Choice extends string>(key: string, choices: Choice[]): Choice | undefined {
    return this.#read(key, `must be one of ${choices.join(", ")}`, (value) =>
      choices.find((choice) => typeof value === "string" && choice === value.trim()),
    );
  }

  /** A list of strings, as they are. Whole numbers count, since people write ports bare. */
  list(key: string): string[] | undefined {
    return this.#read(key, "must be a list of strings, each in quotes", (value) =>
      Array.isArray(value) && value.every(isScalar) ? value.map(String) : undefined,
    );
  }

  names(key: string): string[] | undefined {
    const names = this.list(key)?.map((name) => name.trim());
    if (names?.includes("")) throw this.error(key, "has an empty name");
    return names;
  }

  /** An object of strings, as they are. */
  map(key: string): Record<string, string> {
    const inner = this.object(key);
    const wrong = inner.keys.find((name) => !isScalar(inner.raw[name]));
    if (wrong !== undefined) throw inner.error(wrong, "must be a string, in quotes");
    return Object.fromEntries(inner.keys.map((name) => [name, String(inner.raw[name])]));
  }

  #read<T>(key: string, complaint: string, convert: (value: unknown) => T | undefined): T | undefined {
    if (!this.has(key)) return undefined;
    const value = convert(this.raw[key]);
    if (value === undefined) throw this.error(key, complaint);
    return value;
  }
}

/** Any other number may have lost digits in parsing, as a 64-bit id and `3.10` do. */
function isScalar(value: unknown): boolean {
  return typeof value === "string" || Number.isSafeInteger(value) || typeof value === "boolean";
}
