import { LIMITS } from "../core/api/limits.ts";
import { isPlaceholder } from "../core/api/scope.ts";
import { isObject } from "../core/text/json.ts";
import { nearest } from "../core/text/spelling.ts";

/** Each option of a function, with what `typeof` must say of it. `any` is for one that is checked where it is read. */
export type OptionTypes<Options> = Record<
  keyof Options & string,
  "string" | "number" | "boolean" | "function" | "object" | "any"
>;

/** An option that is unknown, or has a value that cannot be used. */
export class OptionError extends TypeError {
  constructor(
    readonly option: string,
    subject: string,
    readonly complaint: string,
  ) {
    super(`${option}: ${subject} ${complaint}`);
  }
}

/** A misspelt option must not pass in silence, since it may be a lock or a key. */
export function checkOptionTypes(options: object, types: Record<string, string>): void {
  for (const [name, value] of Object.entries(options)) {
    const type = Object.hasOwn(types, name) ? types[name] : undefined;
    if (value === undefined || (value === null && type) || type === "any" || type === typeof value) continue;
    if (type) throw new OptionError(name, "This option", `must be ${type === "object" ? "an" : "a"} ${type}.`);
    throw new OptionError(
      name,
      "This option",
      `is not known here. The nearest is "${nearest(name, Object.keys(types))}".`,
    );
  }
}

/** A value that is lost or was never filled in would put all users in one scope, where they get each other's tools. */
export function checkScope(scope: unknown): void {
  const refuse = (complaint: string): OptionError => new OptionError("scope", "A scope", complaint);
  if (scope === undefined || scope === null) return;
  if (!isObject(scope) || Symbol.iterator in scope || Object.keys(scope).length > LIMITS.scopePairs)
    throw refuse(`must be an object with up to ${LIMITS.scopePairs} keys.`);
  for (const [key, value] of Object.entries(scope)) {
    if (value === undefined) throw refuse(`has no value for "${key}". Give one, or null for no such key.`);
    if (typeof value === "string" && isPlaceholder(value))
      throw refuse(`has a placeholder for "${key}" that was not filled in. Give the value itself.`);
    const isSound = typeof value === "number" ? Math.abs(value) <= Number.MAX_SAFE_INTEGER : typeof value === "string";
    if (value !== null && (!key || value === "" || !isSound))
      throw refuse(`must have some text, or a number up to 2^53, for "${key}".`);
  }
}
