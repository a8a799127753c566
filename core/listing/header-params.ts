import { HEADER_NAME } from "../api/headers.ts";
import { isObject, type JsonObject } from "../text/json.ts";

const KEYWORD = "x-mcp-header";
const HEADER_TYPES: unknown[] = ["string", "integer", "boolean"];
const MAPS_OF_SCHEMAS = new Set(["$defs", "definitions", "dependentSchemas", "patternProperties"]);
const SCHEMAS_OR_LISTS = new Set([
  ...["allOf", "anyOf", "oneOf", "not", "if", "then", "else"],
  ...["items", "prefixItems", "contains", "unevaluatedItems"],
  ...["additionalProperties", "propertyNames", "unevaluatedProperties"],
]);

/**
 * Protocol 2026-07-28 lets a tool mirror an argument into an HTTP header. The mark must be a header name, unique in
 * the tool, on a string, integer or boolean that is reached through `properties` alone.
 */
export function hasValidHeaderParams(inputSchema: JsonObject): boolean {
  const taken = new Set<string>();

  const isValid = (schema: unknown, place: "root" | "argument" | "elsewhere"): boolean => {
    if (!isObject(schema)) return true;
    if (KEYWORD in schema) {
      const name = schema[KEYWORD];
      if (place !== "argument" || !HEADER_TYPES.includes(schema.type)) return false;
      if (typeof name !== "string" || !HEADER_NAME.test(name) || taken.has(name.toLowerCase())) return false;
      taken.add(name.toLowerCase());
    }
    return Object.entries(schema).every(([keyword, value]) => {
      const inner = keyword === "properties" && place !== "elsewhere" ? "argument" : "elsewhere";
      return subschemas(keyword, value).every((child) => isValid(child, inner));
    });
  };
  return isValid(inputSchema, "root");
}

function subschemas(keyword: string, value: unknown): unknown[] {
  if (keyword === "properties" || MAPS_OF_SCHEMAS.has(keyword)) return isObject(value) ? Object.values(value) : [];
  return SCHEMAS_OR_LISTS.has(keyword) ? [value].flat() : [];
}
