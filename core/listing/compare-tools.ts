import { byCodeUnit, canonicalJson, isObject, type JsonObject } from "../text/json.ts";
import { TOOL, withoutNulls } from "./optional-nulls.ts";

// The one answer to "is this the same tool?", for the lock, the history and the check on connecting.

/** The keywords of JSON Schema whose value is a schema or a list of them, and those that hold schemas by name. */
const SUBSCHEMA =
  /^(items|prefixItems|contains|(all|any|one)Of|not|if|then|else|propertyNames|contentSchema|(additional|unevaluated)(Items|Properties))$/;
const NAMED_SCHEMAS = /^(properties|patternProperties|dependentSchemas|\$defs|definitions)$/;

type Named = JsonObject & { name: string };

/** A tool that is on both sides. `before` and `after` have only the `fields` that differ. */
export interface ChangedTool {
  name: string;
  fields: string[];
  before: JsonObject;
  after: JsonObject;
}

export interface Difference {
  added: string[];
  removed: string[];
  changed: ChangedTool[];
}

/**
 * A tool less what says nothing about it. A server that speaks both protocol eras gives `execution` only in the old one,
 * and there wraps an output that is no object.
 */
export function comparable(tool: JsonObject): JsonObject {
  const { execution: _, ...rest } = withoutNulls(tool, TOOL);
  return withSortedSets({ ...rest, outputSchema: unwrapped(rest.outputSchema) });
}

/** The order of `required`, `enum` and a list of types means nothing, and some servers shuffle them on each start. */
export function withSortedSets<Tool extends JsonObject>(tool: Tool): Tool {
  return { ...tool, inputSchema: sorted(tool.inputSchema), outputSchema: sorted(tool.outputSchema) };
}

function sorted(schema: unknown): unknown {
  if (Array.isArray(schema)) return schema.map(sorted);
  if (!isObject(schema)) return schema;
  // A list such as `enumNames` labels the values by their position.
  const isLabelled = Object.keys(schema).some((key) => key !== "enum" && /enum/i.test(key));
  const inner = (key: string, value: unknown): unknown => {
    if (Array.isArray(value) && (key === "required" || key === "type" || (key === "enum" && !isLabelled)))
      return value.toSorted((a, b) => byCodeUnit(canonicalJson(a), canonicalJson(b)));
    if (NAMED_SCHEMAS.test(key) && isObject(value))
      return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, sorted(each)]));
    return SUBSCHEMA.test(key) ? sorted(value) : value;
  };
  return Object.fromEntries(Object.entries(schema).map(([key, value]) => [key, inner(key, value)]));
}

function unwrapped(schema: unknown): unknown {
  if (!isObject(schema) || !isObject(schema.properties)) return schema;
  const { result } = schema.properties;
  const $schema = isObject(result) ? result.$schema : undefined;
  const wrapper = { $schema, type: "object", properties: { result }, required: ["result"] };
  const isWrapper = result && canonicalJson(schema) === canonicalJson(wrapper);
  return isWrapper ? JSON.parse(JSON.stringify(result).replaceAll('"#/properties/result', '"#')) : schema;
}

/** How two lists of tools differ, by name. The order of tools and of keys does not count. */
export function compareTools(before: Named[], after: Named[]): Difference {
  const [old, now] = [byName(before), byName(after)];
  return {
    added: [...now.keys()].filter((name) => !old.has(name)),
    removed: [...old.keys()].filter((name) => !now.has(name)),
    changed: [...now].flatMap(([name, tool]) => compareTool(old.get(name) ?? tool, tool) ?? []),
  };
}

function compareTool(before: Named, after: Named): ChangedTool | undefined {
  if (before === after) return undefined;
  const [old, now] = [new Map(Object.entries(comparable(before))), new Map(Object.entries(comparable(after)))];
  const fields = [...new Set([...old.keys(), ...now.keys()])]
    .filter((field) => canonicalJson({ value: old.get(field) }) !== canonicalJson({ value: now.get(field) }))
    .sort();
  const only = (tool: Map<string, unknown>): JsonObject =>
    Object.fromEntries([...tool].filter(([field, value]) => fields.includes(field) && value !== undefined));
  return fields.length === 0 ? undefined : { name: after.name, fields, before: only(old), after: only(now) };
}

function byName(tools: Named[]): Map<string, Named> {
  return new Map(tools.toSorted((a, b) => byCodeUnit(a.name, b.name)).map((tool) => [tool.name, tool]));
}
